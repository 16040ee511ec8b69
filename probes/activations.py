"""Labelled activations: what a probe is fitted on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_env.errors import InputError
from relay_runs.arrays import load_arrays, save_arrays

_KIND, _VERSION = "activations", 2  # version 2 added classes; files without them are still 1


@dataclass(frozen=True, eq=False)
class Activations:
    """Labelled samples of an agent's sites: what `fit` takes.

    Attributes:
        values: For each site, an array (samples, width).
        labels: Booleans, or indices into `classes`.
        families: Each sample's family. Samples of one family are never split apart.
        layers: Each site's layer; 0 where it is not given.
        source: Where the samples came from. It is passed on to the probe set.
        extras: Further arrays by sample. `pixels`, `earlier_pixels`, `said` and `margin` serve as
            controls. `shown` is equal where the agent was shown the same, and keeps such samples
            out of the test.
        classes: The names of the classes, unless the label is simply true or false.
    """

    values: Mapping[str, NDArray[np.float32]]
    labels: NDArray[Any]
    families: NDArray[np.int64]
    layers: Mapping[str, int] = field(default_factory=dict)
    source: Mapping[str, Any] = field(default_factory=dict)
    extras: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    classes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.values:
            raise InputError("there are no sites to probe")
        if len(self.classes) == 1:
            raise InputError(f"a probe needs two classes or more, not only {self.classes[0]}")
        if not np.isin(self.labels, range(len(self.classes) or 2)).all():
            raise InputError("labels must be booleans, or indices into `classes`")
        kind = np.int64 if self.classes else np.bool_
        object.__setattr__(self, "labels", np.asarray(self.labels, kind))
        object.__setattr__(self, "families", np.asarray(self.families))
        for name, array in {**self.values, **self.extras, "families": self.families}.items():
            if len(array) != len(self):
                raise InputError(
                    f"{name} has {len(array)} samples, and there are {len(self)} labels"
                )
        for site, array in self.values.items():
            if array.ndim != 2 or not np.isfinite(array).all():
                raise InputError(f"the activations of {site} must be finite and (samples, width)")

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, which: NDArray[Any]) -> "Activations":
        values = {site: array[which] for site, array in self.values.items()}
        extras = {name: array[which] for name, array in self.extras.items()}
        labels, families = self.labels[which], self.families[which]
        return replace(self, values=values, labels=labels, families=families, extras=extras)

    @classmethod
    def join(cls, parts: Sequence["Activations"]) -> "Activations":
        """One after another. Only the extras that all of them have are kept."""
        parts = [part for part in parts if len(part)] or parts[:1]
        first = parts[0]
        shared = [name for name in first.extras if all(name in part.extras for part in parts)]
        return cls(
            {site: np.concatenate([part.values[site] for part in parts]) for site in first.values},
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.families for part in parts]),
            first.layers,
            first.source,
            {name: _stacked([part.extras[name] for part in parts]) for name in shared},
            first.classes,
        )

    def save(self, path: str | Path) -> None:
        arrays = {
            "values": np.hstack(list(self.values.values())),
            "labels": self.labels,
            "families": self.families,
            **{f"extras/{name}": array for name, array in self.extras.items()},
        }
        widths = {site: array.shape[1] for site, array in self.values.items()}
        header = {"widths": widths, "layers": dict(self.layers), "source": dict(self.source)}
        classes = {"classes": self.classes} if self.classes else {}
        save_arrays(Path(path), _KIND, _VERSION if classes else 1, arrays, {**header, **classes})

    @classmethod
    def load(cls, path: str | Path) -> "Activations":
        arrays, header = load_arrays(Path(path), _KIND, _VERSION)
        columns = np.hsplit(arrays["values"], np.cumsum(list(header["widths"].values()))[:-1])
        return cls(
            dict(zip(header["widths"], columns, strict=True)),
            arrays["labels"],
            arrays["families"],
            header["layers"],
            header["source"],
            {name[7:]: array for name, array in arrays.items() if name.startswith("extras/")},
            tuple(header.get("classes", ())),
        )


def _stacked(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Narrower tables gain columns of zeros, as when some prompts had fewer frames."""
    if arrays[0].ndim == 2:
        width = max(array.shape[1] for array in arrays)
        arrays = [np.pad(array, ((0, 0), (0, width - array.shape[1]))) for array in arrays]
    return np.concatenate(arrays)
