"""Intervals and tests. The unit of resampling is the layout family, never the row."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

RESAMPLES = 2000
_PICKS_AT_ONCE = 2**16
_ENUMERATED = 13  # up to so many differences, scipy too tries every choice of signs
Floats = NDArray[np.float64]


class Estimate(TypedDict):
    """A value with its 95% interval. None stands for what the rows cannot give."""

    value: float | None
    low: float | None
    high: float | None
    n: int


def _number(value: Any) -> float | None:
    return round(float(value), 9) + 0.0 if np.isfinite(value) else None


def _estimate(value: Any, low: Any, high: Any, n: int) -> Estimate:
    return Estimate(value=_number(value), low=_number(low), high=_number(high), n=n)


def bootstrap(
    columns: ArrayLike, families: Sequence[Any], statistic: Callable[..., Floats]
) -> Estimate:
    """A percentile interval for `statistic` of the columns' means, all resampled together.

    `columns` is (columns, rows). A NaN leaves a row out of that column's mean.
    """
    values = np.asarray(columns, np.float64)
    names, index = np.unique(np.asarray(families), return_inverse=True)
    count = len(names)
    if count == 0:
        return Estimate(value=None, low=None, high=None, n=0)
    sums = np.array([np.bincount(index, np.nan_to_num(one), count) for one in values])
    sizes = np.array([np.bincount(index, ~np.isnan(one), count) for one in values])
    rng = np.random.default_rng(0)
    with np.errstate(divide="ignore", invalid="ignore"):
        value = statistic(*(sums.sum(axis=1) / sizes.sum(axis=1)))
        draws = []
        at_once = max(1, _PICKS_AT_ONCE // count)
        for done in range(0, RESAMPLES, at_once):
            picks = rng.integers(count, size=(min(at_once, RESAMPLES - done), count))
            draws.append(statistic(*(sums[:, picks].sum(axis=2) / sizes[:, picks].sum(axis=2))))
    usable = np.concatenate(draws)[np.isfinite(np.concatenate(draws))]
    low, high = (
        np.percentile(usable, (2.5, 97.5)) if count > 1 and len(usable) else (np.nan, np.nan)
    )
    return _estimate(value, low, high, values.shape[1])


def mean(values: Sequence[float | None], families: Sequence[Any]) -> Estimate:
    """Rows whose value is None are left out."""
    kept = [i for i, value in enumerate(values) if value is not None]
    return bootstrap(
        np.array([[values[i] for i in kept]]), [families[i] for i in kept], lambda one: one
    )


def rate(flags: Sequence[bool], families: Sequence[Any]) -> Estimate:
    """A share. With one row a family, or at 0 or 1, the interval is the exact one over families.

    A bootstrap's would be empty at 0 and at 1.
    """
    by_family = set(zip(families, map(bool, flags), strict=True))
    count = len(set(families))
    if not flags or (count < len(flags) and len(set(flags)) > 1):
        return mean(flags, families)
    low, high = _exact_interval(sum(flag for _, flag in by_family), count)
    return _estimate(np.mean(flags), low, high, len(flags))


@lru_cache(1024)
def _exact_interval(successes: int, count: int) -> tuple[float, float]:
    return tuple(stats.binomtest(successes, count).proportion_ci())


def across_seeds(values: Sequence[float], shares: bool = False) -> Estimate:
    """The mean with Student's t interval. From a few seeds, a bootstrap's would be too narrow.

    The mean of `shares` cannot lie outside 0 to 1, so their interval is cut there.
    """
    centre, count = np.mean(values), len(values)
    half = stats.t.ppf(0.975, count - 1) * stats.sem(values) if count > 1 else np.nan
    ends = np.array([centre - half, centre + half])
    low, high = ends.clip(0, 1) if shares else ends
    return _estimate(centre, low, high, count)


def paired_tests(differences: Sequence[float], families: Sequence[Any]) -> dict[str, float]:
    """Two-sided Wilcoxon and sign tests on each family's mean difference."""
    index = np.unique(np.asarray(families), return_inverse=True)[1]
    means = np.round(np.bincount(index, differences) / np.bincount(index), 9)
    moved = means[means != 0]
    if len(moved) == 0:
        return {"wilcoxon_p": 1.0, "sign_p": 1.0}
    return {
        "wilcoxon_p": _wilcoxon(moved),
        "sign_p": float(stats.binomtest(int((moved > 0).sum()), len(moved)).pvalue),
    }


def _wilcoxon(differences: Floats) -> float:
    """With ties, scipy's enumeration takes up to a second for each test."""
    if (count := len(differences)) > _ENUMERATED:
        return float(stats.wilcoxon(differences).pvalue)
    ranks = stats.rankdata(abs(differences))
    sums = (np.arange(2**count)[:, None] >> np.arange(count) & 1) @ ranks
    found = ranks[differences > 0].sum()
    return float(min(1, 2 * np.mean(sums <= found), 2 * np.mean(sums >= found)))


def mcnemar(before: ArrayLike, after: ArrayLike) -> float:
    """The exact two-sided p-value, for one pass or fail of each family under two conditions."""
    changes = np.subtract(after, before, dtype=float).tolist()
    return paired_tests(changes, range(len(changes)))["sign_p"] if changes else 1.0


def cochran(passed: NDArray[Any]) -> dict[str, float | None]:
    """Cochran's Q for (families, conditions) of 0 and 1. None if no family ever changes."""
    count, by_condition, by_family = passed.shape[1], passed.sum(axis=0), passed.sum(axis=1)
    if not (changing := (by_family * (count - by_family)).sum()):
        return {"cochran_q": None, "cochran_p": None}
    q = float(count**2 * (count - 1) * by_condition.var() / changing)
    return {"cochran_q": q, "cochran_p": float(stats.chi2.sf(q, count - 1))}


def holm(p_values: Mapping[Any, float]) -> dict[Any, float]:
    adjusted, floor = {}, 0.0
    for rank, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        adjusted[name] = floor = max(floor, min(1.0, (len(p_values) - rank) * p_values[name]))
    return adjusted
