"""Estimates from a DataFrame of rows. Every study pivots and pairs its rows through these."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from eval.core import statistics
from eval.core.statistics import Estimate


def answered(rows: pd.DataFrame) -> pd.DataFrame:
    """Without the episodes in which a question got no answer. No figure may count those."""
    return rows[rows["unanswered"] == 0] if "unanswered" in rows else rows


def _samples(rows: pd.DataFrame, column: str) -> tuple[list[float], list[Any]]:
    """The column's values and their families, without copies and rows that lack a value."""
    if column not in rows:
        return [], []
    # A report takes hundreds of these, and to filter the whole frame would be most of its time.
    kept = rows[column].notna().to_numpy()
    for flag in {"copy", "unanswered"}.intersection(rows.columns):
        kept = kept & (rows[flag].to_numpy() == 0)
    values, families = (rows[name].to_numpy()[kept] for name in (column, "family"))
    return values.astype(float).tolist(), families.tolist()


def mean(rows: pd.DataFrame, column: str) -> Estimate:
    """The column's mean, with an interval over families."""
    if column == "return" and "outcome" in rows:
        return statistics.mean_return(*_samples(rows, column), answered(rows)["outcome"].nunique())
    return statistics.mean(*_samples(rows, column))


def rate(rows: pd.DataFrame, column: str) -> Estimate:
    """The share of rows in which the column is true, with an interval over families."""
    flags, families = _samples(rows, column)
    return statistics.rate(list(map(bool, flags)), families)


def share(rows: pd.DataFrame, column: str) -> Estimate:
    """The mean of values from 0 to 1. If each is 0 or 1, this is their `rate`."""
    values, families = _samples(rows, column)
    return rate(rows, column) if {*values} <= {0, 1} else statistics.mean(values, families, (0, 1))


def groups(rows: pd.DataFrame, by: str = "condition") -> dict[Any, pd.DataFrame]:
    """The rows of each value of a column, in the order in which the values first appear."""
    return dict(iter(rows.groupby(by, sort=False))) if by in rows else {}


def complete(rows: pd.DataFrame, unit: str, by: Sequence[str] = ("condition",)) -> pd.DataFrame:
    """Without the units that a stopped run left with only some of their rows."""
    wanted = len(rows.drop_duplicates(list(by)))
    return rows[rows.groupby(unit)[unit].transform("size") == wanted]


def paired(rows: pd.DataFrame, column: str, *conditions: str) -> pd.DataFrame:
    """`column` under each condition, numbered from 0, in the cases that have it under all.

    A case is an episode, or else one twin of a pair.
    """
    case = ["episode"] if "episode" in rows else ["pair", "twin"]
    compared = answered(rows[rows["condition"].isin(conditions)])
    if "copy" in compared:  # an episode is news if it is so under any of the conditions
        compared = compared[compared.groupby(case)["copy"].transform("min") == 0]
    wide = compared.pivot(index=[*case, "family"], columns="condition", values=column)
    wide = wide.reindex(columns=conditions).dropna().astype(float)
    return wide.set_axis(range(len(conditions)), axis=1).reset_index()


def changes(rows: pd.DataFrame, column: str, condition: str, against: str) -> pd.DataFrame:
    """Case by case, the `change` from `against` to `condition`."""
    both = paired(rows, column, condition, against)
    return both.assign(change=both[0] - both[1])


def change(rows: pd.DataFrame, column: str, condition: str, against: str) -> Estimate:
    """The mean of the `changes`."""
    return mean(changes(rows, column, condition, against), "change")


def tests(rows: pd.DataFrame, column: str = "change") -> dict[str, float]:
    """The p-values for a column of paired changes."""
    return statistics.paired_tests(*_samples(rows, column))


def contrast(
    rows: pd.DataFrame, condition: str, against: str, column: str = "return"
) -> dict[str, Any]:
    """The two names, the mean paired change under the key `column`, and its p-values."""
    changed = changes(rows, column, condition, against)
    names = {"condition": condition, "against": against}
    return {**names, column: mean(changed, "change"), **tests(changed)}


def opposites(rows: pd.DataFrame) -> dict[str, str]:
    """For each condition with a positive `alpha`, the same edit with the negative one."""
    fields = ["condition", "edit", "draw", "axis", "alpha"]
    known = rows.reindex(columns=fields).drop_duplicates("condition").dropna(subset="alpha")
    both = known[known["alpha"] > 0].merge(known.assign(alpha=-known["alpha"]), on=fields[1:])
    return dict(zip(both["condition_x"], both["condition_y"], strict=True))
