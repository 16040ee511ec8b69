"""How sure a probe set's held-out scores are."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from probes.activations import Activations
from probes.probe_set import ProbeSet

_SCORES = (
    *("reader", "best_site", "top_sites", "all_sites", "nonlinear"),
    *("shuffled_labels", "nonlinear_shuffled", "pixels", "wording_alone", "answer"),
)


def worth(test: Activations) -> float:
    """How many independent samples a test is worth, at a cautious count.

    The samples of one family are too alike to count apart, and so are those that are shown alike.
    A balanced accuracy is only as sure as its rarest class.
    """
    shown = test.extras.get("shown", test.families)

    def count(among: NDArray[np.bool_]) -> float:
        """Families of uneven size are worth fewer, by Kish's formula."""
        sizes = np.unique(test.families[among], return_counts=True)[1]
        return float(min(sizes.sum() ** 2 / (sizes**2).sum(), len(np.unique(shown[among]))))

    counts = np.array([count(test.labels == label) for label in np.unique(test.labels)])
    return float(min(len(np.unique(test.families)), len(counts) ** 2 / (1 / counts).sum()))


def independent_samples(probes: ProbeSet) -> float:
    """The test's `worth`. A probe set that was stored without it gives only its totals."""
    true, total = probes.scores["test_true"], probes.scores["test_samples"]
    rough = min(len(probes.source["families"]["test"]), 4 * true * (total - true) / total)
    return float(probes.scores.get("test_worth", rough))


def accuracy_interval(accuracy: float, count: float) -> dict[str, Any]:
    """The accuracy with its exact binomial 95% interval, as if from `count` independent samples."""
    from statsmodels.stats.proportion import proportion_confint  # slow to import

    ends = proportion_confint(round(accuracy, 9) * count, count, method="beta")
    low, high = map(float, ends) if count > 1 else (None, None)
    return {"value": accuracy, "low": low, "high": high, "n": max(1, round(count))}


def intervals(probes: ProbeSet) -> dict[str, dict[str, Any]]:
    """Each accuracy among the scores, with its interval at that cautious count."""
    count, scores = independent_samples(probes), probes.scores
    return {name: accuracy_interval(scores[name], count) for name in _SCORES if name in scores}


def chance(probes: ProbeSet) -> float:
    """What can be scored without reading the label: by guessing, or from the prompt's wording."""
    guessing = 1 / len(probes.source.get("classes", (False, True)))
    return float(max(guessing, probes.scores.get("wording_alone", 0)))
