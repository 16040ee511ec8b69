"""Intervals and tests. The unit is the family, never the row.

docs/trust.md gives each interval's coverage in simulation. statsmodels is imported where it is
used, since a command that only plays or trains needs none of it.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NotRequired, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

MIN_FAMILIES = 8
"""With fewer, the interval of a skewed quantity that has no bounds misses it too often."""

MIN_FAMILIES_OF_ONE_ENDING = 30
"""With fewer, an ending that comes one time in ten is too often missing from the sample."""

TOO_FEW = f"under {MIN_FAMILIES} independent samples"
ALIKE = "all alike"
UNSTABLE = "its divisor may be 0"

_ENUMERATED = 13  # up to so many differences, scipy too tries every choice of signs
_DIGITS = 9
Floats = NDArray[np.float64]
Bounds = tuple[float, float]


class Estimate(TypedDict):
    """A value from `n` rows, with its 95% interval, or else with `why` it has none."""

    value: float | None
    low: float | None
    high: float | None
    n: int
    why: NotRequired[str]


def _number(value: Any) -> float | None:
    return round(float(value), _DIGITS) + 0.0 if np.isfinite(value) else None


def _estimate(value: Any, low: Any, high: Any, n: int) -> Estimate:
    return Estimate(value=_number(value), low=_number(low), high=_number(high), n=n)


def _without_interval(value: Any, n: int, why: str) -> Estimate:
    estimate = _estimate(value, np.nan, np.nan, n)
    if n > 1 and estimate["value"] is not None:
        estimate["why"] = why
    return estimate


def direction(estimate: Mapping[str, Any], level: float = 0) -> int:
    """+1 if the estimate is shown to lie above `level`, -1 if below, and otherwise 0.

    It is shown by its whole interval, or, where all of at least `MIN_FAMILIES` families give the
    same value, by the sign test (p < 0.01).
    """
    low, high = estimate["low"], estimate["high"]
    if estimate.get("why") == ALIKE and estimate["n"] >= MIN_FAMILIES:
        low = high = estimate["value"]
    return 0 if low is None or high is None else int(low > level) - int(high < level)


@lru_cache(1024)
def _student(count: int) -> float:
    return float(stats.t.ppf(0.975, count - 1))


def _worth(families: ArrayLike) -> float:
    """How many families of equal size these are worth, by Kish's formula."""
    sizes = np.unique(families, return_counts=True)[1]
    return float(sizes.sum() ** 2 / (sizes**2).sum())


def jackknife(
    columns: ArrayLike,
    families: Sequence[Any],
    statistic: Callable[..., Floats],
    bounds: Bounds | None = None,
) -> Estimate:
    """A smooth function of some columns' means, with an interval over families.

    This is Student's interval on the jackknife's pseudo-values, with one more family imagined at
    the extreme toward each end. That family stands for a tail which a small sample tends to miss.

    Args:
        columns: (columns, rows). A NaN leaves a row out of that column's mean.
        families: One for each row.
        statistic: Takes one array of means for each column.
        bounds: The least and the most that a row can give. The imagined families then lie there,
            so that two families are enough, and they may be alike.
    """
    values = np.asarray(columns, np.float64)
    if not len(families):
        return _estimate(np.nan, np.nan, np.nan, 0)
    index = np.unique(np.asarray(families), return_inverse=True)[1]
    sums = np.array([np.bincount(index, np.nan_to_num(column)) for column in values])
    sizes = np.array([np.bincount(index, ~np.isnan(column)) for column in values])
    total, size = sums.sum(axis=1), sizes.sum(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        value = statistic(*(total / size))
        left_out = statistic(*((total[:, None] - sums) / (size[:, None] - sizes)))
    count, rows = len(left_out), len(index)
    fewest = int((sizes > 0).sum(axis=1).min())
    if fewest < (2 if bounds else MIN_FAMILIES):
        return _without_interval(value, rows, TOO_FEW)
    if not np.isfinite([value, *left_out]).all():
        return _without_interval(value, rows, UNSTABLE)
    pseudo = value + (count - 1) * (left_out.mean() - left_out)
    if not bounds and np.ptp(pseudo) < 10**-_DIGITS * count:
        return _without_interval(value, rows, ALIKE)
    weight = count / _worth(index)  # an imagined family is as large as the average row's
    extremes = np.append(pseudo, value + weight * (np.array(bounds or ()) - value))
    ends = []
    for side, extreme in ((-1, extremes.min()), (1, extremes.max())):
        widened = np.append(pseudo, extreme)
        error = max(widened.std(ddof=1), pseudo.std(ddof=1)) / np.sqrt(count)
        ends.append(widened.mean() + side * _student(fewest) * error)
    low, high = np.clip(ends, *bounds) if bounds else ends
    return _estimate(value, low, high, rows)


def mean(
    values: Sequence[float | None], families: Sequence[Any], bounds: Bounds | None = None
) -> Estimate:
    """The mean of the values that are not None. `bounds` are as for `jackknife`."""
    known = [row for row, value in enumerate(values) if value is not None]
    column = [[values[row] for row in known]]
    return jackknife(np.array(column), [families[row] for row in known], lambda m: m, bounds)


def mean_return(returns: Sequence[float], families: Sequence[Any], endings: int) -> Estimate:
    """The mean return of episodes that ended in so many different ways.

    A few episodes that all end alike say nothing of what another ending pays, and get no interval.
    """
    estimate = mean(returns, families)
    if endings > 1 or estimate["low"] is None or len(set(families)) >= MIN_FAMILIES_OF_ONE_ENDING:
        return estimate
    why = f"under {MIN_FAMILIES_OF_ONE_ENDING} independent samples, all with one ending"
    return _without_interval(estimate["value"], estimate["n"], why)


def ratio(top: ArrayLike, bottom: ArrayLike, families: Sequence[Any]) -> Estimate:
    """One mean over another. No interval is finite while the lower one may be 0."""
    estimate = jackknife(np.array([top, bottom]), families, np.divide)
    divisor = mean(np.asarray(bottom).tolist(), families)
    if direction(divisor) or divisor.get("why") == TOO_FEW or estimate["value"] is None:
        return estimate
    return _without_interval(estimate["value"], estimate["n"], UNSTABLE)


def rate(flags: Sequence[bool], families: Sequence[Any]) -> Estimate:
    """The share of true flags.

    Where families have one row each, or all flags agree, the interval is the exact binomial one
    over families, of which uneven ones count for fewer. Otherwise it is that of a mean between
    0 and 1.
    """
    if not flags or (len(set(families)) < len(flags) and len(set(flags)) > 1):
        return mean(flags, families, (0, 1))
    share, count = float(np.mean(flags)), round(_worth(families))
    return _estimate(share, *_exact_interval(round(share * count), count), len(flags))


@lru_cache(1024)
def _exact_interval(successes: int, count: int) -> tuple[float, float]:
    from statsmodels.stats.proportion import proportion_confint

    return tuple(proportion_confint(successes, count, method="beta"))


def across_seeds(values: Sequence[float], shares: bool = False) -> Estimate:
    """The mean of one figure from each seed, with Student's t interval.

    The mean of `shares` cannot lie outside 0 to 1, so their interval is cut there.
    """
    if not (count := len(values)):
        return mean([], [])
    centre = np.mean(values)
    if np.ptp(values) < 10**-_DIGITS:
        return _without_interval(centre, count, ALIKE)
    ends = centre + np.array([-1, 1]) * _student(count) * stats.sem(values)
    low, high = ends.clip(0, 1) if shares else ends
    return _estimate(centre, low, high, count)


def paired_tests(differences: Sequence[float], families: Sequence[Any]) -> dict[str, float]:
    """Two-sided Wilcoxon and sign tests on each family's mean difference."""
    index = np.unique(np.asarray(families), return_inverse=True)[1]
    means = np.round(np.bincount(index, differences) / np.bincount(index), _DIGITS)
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
    observed = ranks[differences > 0].sum()
    return float(min(1, 2 * np.mean(sums <= observed), 2 * np.mean(sums >= observed)))


def mcnemar(before: ArrayLike, after: ArrayLike) -> float:
    """The exact two-sided p-value, for one pass or fail of each family under two conditions."""
    from statsmodels.stats import contingency_tables

    cells = np.bincount(2 * np.asarray(before, int) + np.asarray(after, int), minlength=4)
    return float(contingency_tables.mcnemar(cells.reshape(2, 2)).pvalue)


def cochran(passed: NDArray[Any]) -> dict[str, float | None]:
    """Cochran's Q for (families, conditions) of 0 and 1. None if no family ever changes."""
    from statsmodels.stats.contingency_tables import cochrans_q

    if (passed == passed[:, :1]).all():
        return {"cochran_q": None, "cochran_p": None}
    test = cochrans_q(passed.astype(int))
    return {"cochran_q": float(test.statistic), "cochran_p": float(test.pvalue)}


def holm(p_values: Mapping[Any, float]) -> dict[Any, float]:
    """The p-values with Holm's correction, under the same keys."""
    from statsmodels.stats.multitest import multipletests

    if len(p_values) < 2:
        return dict(p_values)
    adjusted = multipletests(list(p_values.values()), method="holm")[1]
    return dict(zip(p_values, map(float, adjusted), strict=True))
