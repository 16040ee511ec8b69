"""How often each kind of 95% interval covers the truth, on samples drawn from a known truth.

Run `python -m benchmarks.coverage`. docs/trust.md has the result.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from eval.core import contrasts, scores, statistics
from probes import Activations
from probes.intervals import accuracy_interval, worth

Rng = np.random.Generator


@dataclass(frozen=True)
class Case:
    """`estimate` draws so many families and estimates `truth`. `fewest` is the least allowed."""

    truth: float
    fewest: int
    estimate: Callable[[Rng, int], Mapping[str, Any]]


def _mean(truth: float, draw: Callable[[Rng, int], Any]) -> Case:
    return Case(truth, 8, lambda rng, n: statistics.mean(draw(rng, n).tolist(), range(n)))


def _returns(share: float) -> Case:
    """So many of the episodes win 1, and each has small gains or costs besides."""

    def estimate(rng: Rng, n: int) -> Mapping[str, Any]:
        wins = rng.random(n) < share
        rows = {"return": wins + rng.normal(0, 0.05, n), "outcome": wins, "family": range(n)}
        return contrasts.mean(pd.DataFrame(rows), "return")

    return Case(share, 8, estimate)


def _uneven(rng: Rng, n: int) -> Mapping[str, Any]:
    families = np.repeat(range(n), rng.choice([1, 2, 12], n))
    values = rng.normal(size=n)[families] + rng.normal(0, 0.3, len(families))
    return statistics.mean(values.tolist(), families.tolist())


def _rate(share: float) -> Case:
    return Case(
        share, 2, lambda rng, n: statistics.rate((rng.random(n) < share).tolist(), range(n))
    )


def _clustered_rate(rng: Rng, n: int) -> Mapping[str, Any]:
    flags = (rng.random((n, 1)) < 0.85) & (rng.random((n, 10)) < 0.95)
    return statistics.rate(flags.ravel().tolist(), np.repeat(range(n), 10).tolist())


def _ratio(rng: Rng, n: int) -> Mapping[str, Any]:
    bottom = rng.exponential(size=n) + 0.5
    return statistics.ratio(0.6 * bottom + rng.normal(0, 0.3, n) * bottom, bottom, range(n))


def _difference(rng: Rng, n: int) -> Mapping[str, Any]:
    left, right, gaps = rng.exponential(size=n), rng.exponential(2, n), np.full(n, np.nan)
    columns = np.array([[*left, *gaps], [*gaps, *right]])
    return statistics.jackknife(columns, range(2 * n), lambda left, right: right - left)


def _score(name: str, truth: float) -> Case:
    """The agent's chance of Yes is uniform, and perfectly calibrated."""

    def estimate(rng: Rng, n: int) -> Mapping[str, Any]:
        chance = rng.random(n)
        answers = {"first_choice": chance > 0.5, "first_label": rng.random(n) < chance}
        rows = pd.DataFrame(answers | {"first_chance": chance, "family": range(n), "copy": 0})
        return scores.score(rows, name)

    return Case(truth, 2, estimate)


def _uneven_rate(share: float) -> Case:
    """Some items are drawn often, as the short histories of `witness` are."""

    def estimate(rng: Rng, n: int) -> Mapping[str, Any]:
        families = np.repeat(range(n), rng.choice([1, 2, 12], n))
        return statistics.rate((rng.random(n) < share)[families].tolist(), families.tolist())

    return Case(share, 2, estimate)


def _probe(truth: float, classes: int, sizes: tuple[int, ...]) -> Case:
    """Each family has one class, and is read rightly or wrongly as a whole."""

    def estimate(rng: Rng, n: int) -> Mapping[str, Any]:
        families = np.repeat(range(n), rng.choice(sizes, n))
        # Each class occurs, and the first is the commonest.
        labels = np.r_[range(classes), rng.integers(-2, classes, n - classes).clip(0)][families]
        right = (rng.random(n) < truth)[families]
        accuracy = np.mean([right[labels == label].mean() for label in range(classes)])
        values, names = {"site": np.zeros((len(labels), 1), np.float32)}, ("a", "b", "c")
        test = Activations(values, labels, families, classes=names[:classes])
        return accuracy_interval(float(accuracy), worth(test))

    return Case(truth, classes, estimate)


def _seeds(truth: float, draw: Callable[[Rng, int], Any]) -> Case:
    return Case(truth, 2, lambda rng, n: statistics.across_seeds(draw(rng, n).tolist()))


CASES = {
    "mean: normal": _mean(0, lambda rng, n: rng.normal(size=n)),
    "mean: exponential": _mean(1, lambda rng, n: rng.exponential(size=n)),
    "mean: a win in 3 of 10": _mean(0.3, lambda r, n: (r.random(n) < 0.3) + r.normal(0, 0.05, n)),
    "mean: rare changes": _mean(0.1, lambda r, n: r.choice([-1, 0, 1], n, p=[0.05, 0.8, 0.15])),
    "mean: uneven families": Case(0, 8, _uneven),
    "return: a win in 1 of 10": _returns(0.1),
    "ratio": Case(0.6, 8, _ratio),
    "difference of groups": Case(1, 8, _difference),
    "rate: 50%": _rate(0.5),
    "rate: 90%": _rate(0.9),
    "rate: whole families fail": Case(0.85 * 0.95, 2, _clustered_rate),
    "rate: 85%, uneven families": _uneven_rate(0.85),
    "rate: 95%, uneven families": _uneven_rate(0.95),
    "F1": _score("f1", 0.75),
    "Brier score": _score("brier", 1 / 6),
    "calibration error": _score("calibration", 0),
    "probe accuracy": _probe(0.8, 2, (1,)),
    "probe accuracy: three classes, uneven families": _probe(1 / 3, 3, (1, 2, 12)),
    "seeds: normal": _seeds(0, lambda rng, n: rng.normal(size=n)),
    "seeds: shares of 40 episodes": _seeds(0.8, lambda rng, n: rng.binomial(40, 0.8, n) / 40),
}
BEYOND = {
    "mean: log-normal": _mean(np.exp(0.5), lambda rng, n: rng.lognormal(size=n)),
    "paired change: a win in 1 of 10": _mean(
        0.1, lambda rng, n: (rng.random(n) < 0.1) + rng.normal(0, 0.05, n)
    ),
    "seeds: exponential": _seeds(1, lambda rng, n: rng.exponential(size=n)),
}
"""Truths that hang on outcomes which a small sample often lacks. No interval can know of those."""


def coverage(case: Case, families: int, draws: int) -> float:
    """The share of the intervals given that cover the truth. One of width 0 counts as a miss."""
    rng = np.random.default_rng(0)
    estimates = [case.estimate(rng, families) for _ in range(draws)]
    ends = np.array([(e["low"], e["high"]) for e in estimates if e["low"] is not None]).T
    return float(np.mean((ends[0] <= case.truth) & (case.truth <= ends[1]) & (ends[0] < ends[1])))


if __name__ == "__main__":
    for name, case in (CASES | BEYOND).items():
        sizes = dict.fromkeys([case.fewest, 6 if case.fewest < 6 else 8, 12, 30])
        print(name, *(f"n={n}: {coverage(case, n, 2000):.1%}" for n in sizes), sep="  ")
