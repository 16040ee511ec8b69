"""A ProbeSet: a direction for each site, with its scores and its origin."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probes.subspace import Subspace
from relay_env.errors import InputError
from relay_runs.arrays import load_arrays, save_arrays
from relay_runs.columns import side_by_side
from relay_runs.files import user_path

FILE_NAME = "probes.safetensors"
LEARNED = "das"
"""The `method` in the source of a probe set whose subspaces were learned by interchange."""
OUTSIDE = "vectors"
"""The `method` of one that holds a user's own vectors. It has no scores, and reads nothing."""

_KIND, _VERSION = "probe set", 4  # a file has the lowest version that can hold it
_NUMBERS = ("layer", "scale", "threshold", "selection", "test", "shuffled")
_UNSCORED: dict[str, Any] = dict.fromkeys(("selection", "test", "shuffled"), math.nan)

Vector = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Probe:
    """One site's probe. It says True where `direction . (z - centre) > threshold`.

    `direction` has unit length, or is zero at a constant site. `scale` is the standard deviation
    along it. Scores are balanced accuracies: `selection` ranks the sites and so is biased, `test`
    is held out, and `shuffled` is the test score of the same fit to shuffled labels.

    With named classes only `subspace` decodes, and `direction` is its first. Files of the first
    release have no subspace. A learned subspace has NaN for these scores, and its own in the set's.
    """

    direction: Vector
    centre: Vector
    layer: int
    scale: float
    threshold: float
    selection: float
    test: float
    shuffled: float
    subspace: Subspace | None = None
    token_means: Vector | None = None
    """For a subspace that was learned at several tokens: (classes, tokens, width)."""


@dataclass(frozen=True, eq=False)
class Reader:
    """One linear probe over many sites. Its reading aims at 0 for False and 1 for True.

    With named classes, True is the first.
    """

    sites: tuple[str, ...]
    weights: Vector
    bias: float

    def read(self, values: Mapping[str, Vector]) -> Vector:
        return side_by_side(values, self.sites) @ self.weights + self.bias


@dataclass(frozen=True, eq=False)
class ProbeSet:
    """`top` lists the sites to steer, best first. `scores` holds held-out figures and controls."""

    probes: Mapping[str, Probe]
    top: tuple[str, ...]
    reader: Reader
    scores: Mapping[str, Any]
    source: Mapping[str, Any]

    def __getitem__(self, site: str) -> Probe:
        return self.probes[site]

    @property
    def learned(self) -> bool:
        """Whether its subspaces were learned by interchange, at the tokens `source["token"]`."""
        return self.source.get("method") == LEARNED

    @property
    def traced(self) -> bool:
        """Whether it is the write of a trace: one direction at each of several sites."""
        return "strength" in self.source

    @property
    def outside(self) -> bool:
        """Whether it holds a user's own vectors, each as a direction and its `scale`."""
        return self.source.get("method") == OUTSIDE

    @property
    def strength(self) -> float:
        """The share of the way to a class's mean that a write goes. A trace chooses it."""
        return float(self.source.get("strength", 1))

    def transferred(self, agent: Any) -> "ProbeSet":
        """The same probes, accepted by an agent with the same sites and other weights."""
        source = {
            **self.source,
            "weights": _weights(agent),
            "tensors": _weights(agent, "tensors"),
            "transferred_from": self.source.get("weights"),
        }
        moved = replace(self, source=source)
        moved.check(agent)
        return moved

    def check(self, agent: Any) -> None:
        """Refuse an agent with other sites or other weights."""
        for site, probe in self.probes.items():
            if site not in agent.sites or agent.sites[site].width != len(probe.direction):
                raise InputError(
                    f"the probe set needs a site {site} of width {len(probe.direction)}, which "
                    "this "
                    f"agent lacks; it was fitted on {self.source.get('name', 'another agent')}"
                )
        ours, theirs = self.source.get("weights"), _weights(agent)
        # An adapter's merged weights may round otherwise on another machine. Its tensors do not.
        tensors = _weights(agent, "tensors")
        if ours != theirs and not (tensors and tensors == self.source.get("tensors")):
            raise InputError(
                f"the probe set was fitted on other weights ({self.source.get('name')}, {ours}) "
                f"than this agent's ({theirs}); fit a new one, or opt in with --transfer or "
                "ProbeSet.transferred"
            )

    def save(self, path: str | Path) -> None:
        arrays = {"reader": self.reader.weights}
        sites = {}
        for site, probe in self.probes.items():
            arrays |= {f"direction/{site}": probe.direction, f"centre/{site}": probe.centre}
            numbers = {name: getattr(probe, name) for name in _NUMBERS}
            sites[site] = {name: value for name, value in numbers.items() if not math.isnan(value)}
            if probe.token_means is not None:
                arrays[f"token_means/{site}"] = probe.token_means
            if probe.subspace:
                arrays |= {f"{name}/{site}": one for name, one in probe.subspace._asdict().items()}
        header = {
            "sites": sites,
            "top": self.top,
            "reader": {"sites": self.reader.sites, "bias": self.reader.bias},
            "scores": dict(self.scores),
            "source": dict(self.source),
        }
        version = 3 if self.learned else 2 if "classes" in self.source else 1
        version = 4 if self.traced or self.outside else version
        save_arrays(Path(path), _KIND, version, arrays, header)

    @classmethod
    def load(cls, path: str | Path) -> "ProbeSet":
        """`path` is a probe set's file, or a run folder that holds one."""
        path = user_path(path)
        file = path / FILE_NAME if path.is_dir() else path
        arrays, header = load_arrays(file, _KIND, _VERSION)
        try:
            probes = {
                site: Probe(
                    arrays[f"direction/{site}"],
                    arrays[f"centre/{site}"],
                    **{**_UNSCORED, **numbers},
                    subspace=_subspace(arrays, site),
                    token_means=arrays.get(f"token_means/{site}"),
                )
                for site, numbers in header["sites"].items()
            }
            reader = Reader(
                tuple(header["reader"]["sites"]), arrays["reader"], header["reader"]["bias"]
            )
            return cls(probes, tuple(header["top"]), reader, header["scores"], header["source"])
        except (KeyError, TypeError) as error:
            raise InputError(f"{file} is a damaged probe set: {error!r}") from None


def _subspace(arrays: Mapping[str, Vector], site: str) -> Subspace | None:
    if f"basis/{site}" not in arrays:
        return None
    return Subspace(*(arrays[f"{name}/{site}"] for name in Subspace._fields))


def _weights(agent: Any, checksum: str = "weights") -> object:
    return getattr(agent, "identity", {}).get(checksum)
