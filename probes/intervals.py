"""How sure a probe set's held-out scores are."""

from typing import Any

from scipy.stats import beta

from probes.probe_set import ProbeSet

_SCORES = (
    *("reader", "best_site", "top_sites", "all_sites", "nonlinear"),
    *("shuffled_labels", "nonlinear_shuffled", "pixels", "wording_alone", "answer"),
)


def independent_samples(probes: ProbeSet) -> float:
    """How many samples the test is worth, at a cautious count.

    A balanced accuracy is only as sure as its rarer class, and the samples of one family are too
    alike to count apart.
    """
    true, total = probes.scores["test_true"], probes.scores["test_samples"]
    return float(min(len(probes.source["families"]["test"]), 4 * true * (total - true) / total))


def intervals(probes: ProbeSet) -> dict[str, dict[str, Any]]:
    """Each accuracy among the scores, with its exact binomial 95% interval at that count."""
    count = independent_samples(probes)

    def estimate(value: float) -> dict[str, Any]:
        right, wrong = value * count, (1 - value) * count
        low = float(beta.ppf(0.025, right, wrong + 1)) if right > 1e-9 else 0.0
        high = float(beta.ppf(0.975, right + 1, wrong)) if wrong > 1e-9 else 1.0
        ends = {"low": low, "high": high} if count > 1 else {"low": None, "high": None}
        return {"value": value, **ends, "n": max(1, round(count))}

    return {name: estimate(probes.scores[name]) for name in _SCORES if name in probes.scores}


def chance(probes: ProbeSet) -> float:
    """What can be scored without reading the label: by guessing, or from the prompt's wording."""
    guessing = 1 / len(probes.source.get("classes", (False, True)))
    return float(max(guessing, probes.scores.get("wording_alone", 0)))
