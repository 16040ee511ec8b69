"""Three sets of families that never mix: one to fit, one to choose sites, and one to test."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from probes.activations import Activations
from probes.linear import Labels
from relay_env.errors import InputError


@dataclass(frozen=True)
class Split:
    """Three masks over the samples, and how many test samples were repeats, and are left out."""

    fit: Labels
    selection: Labels
    test: Labels
    repeats: int = 0
    left_out: int = 0

    @property
    def parts(self) -> dict[str, Labels]:
        return {"fit": self.fit, "selection": self.selection, "test": self.test}

    @property
    def train(self) -> Labels:
        return self.fit | self.selection


def scored(repeated: Sequence[bool] | Labels) -> Labels:
    """Which test items count, given which of them `repeated` what fitting showed.

    Repeats are left out, unless under a quarter would remain. The world is then too small to hold
    anything out in the form that the agent gets: all count, and the caller must say so.
    """
    fresh = ~np.asarray(repeated, np.bool_)
    return fresh if 4 * fresh.sum() >= len(fresh) else np.ones_like(fresh)


def split_families(
    activations: Activations, test_families: Collection[int] | None, rng: np.random.Generator
) -> Split:
    """Families are grouped by the highest class in them, and each group is dealt out evenly.

    Test samples that are `shown` as one of the others is are then left out, as `scored` says, and
    as long as every class remains.
    """
    families, labels = activations.families, activations.labels
    classes = activations.classes or ("False", "True")

    def quarter(among: Labels) -> Labels:
        drawn, left = np.zeros_like(among), among.copy()
        for k in reversed(range(len(classes))):
            stratum = np.unique(families[left & (labels == k)])
            drawn |= np.isin(families, rng.permutation(stratum)[: (len(stratum) + 2) // 4])
            left &= ~np.isin(families, stratum)
        return drawn

    everything = np.ones(len(labels), np.bool_)
    test = quarter(everything) if test_families is None else np.isin(families, list(test_families))
    selection = quarter(~test)
    split = Split(~test & ~selection, selection, test)
    for name, part in split.parts.items():
        counts = np.bincount(labels[part], minlength=len(classes))
        if not counts.all():
            held = " and ".join(f"{counts[k]} {classes[k]}" for k in reversed(range(len(classes))))
            raise InputError(
                f"the {name} set has {held} samples, and a probe needs "
                f"{'both' if len(classes) == 2 else 'them all'}; record more than "
                f"{len(np.unique(families))} layout families, or choose a label that varies"
            )
    if (shown := activations.extras.get("shown")) is None:
        return split
    repeated, kept = np.isin(shown[test], shown[~test]), test.copy()
    kept[test] = scored(repeated)
    if len(np.unique(labels[kept])) < len(classes):
        kept = test
    return replace(
        split, test=kept, repeats=int(repeated.sum()), left_out=int((test & ~kept).sum())
    )
