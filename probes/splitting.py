"""Three sets of families that never mix: one to fit, one to choose sites, and one to test."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from probes.activations import Activations
from probes.linear import Labels
from relay_env.errors import InputError


@dataclass(frozen=True)
class Split:
    """Three masks over the samples."""

    fit: Labels
    selection: Labels
    test: Labels


def split_families(
    activations: Activations, test_families: Collection[int] | None, rng: np.random.Generator
) -> Split:
    """Families are grouped by the highest class in them, and each group is dealt out evenly."""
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
    for name, part in vars(split).items():
        counts = np.bincount(labels[part], minlength=len(classes))
        if not counts.all():
            held = " and ".join(f"{counts[k]} {classes[k]}" for k in reversed(range(len(classes))))
            raise InputError(
                f"the {name} set has {held} samples, and a probe needs "
                f"{'both' if len(classes) == 2 else 'them all'}; record more than "
                f"{len(np.unique(families))} layout families, or choose a label that varies"
            )
    return split
