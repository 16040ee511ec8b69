"""The statistics of episode rows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from eval import statistics
from eval.statistics import Estimate
from relay_runs.folder import Row

Table = dict[str, dict[str, Row]]
"""Rows by condition, then by episode."""

_TRACES = ("actions", "decisions", "prompts")


def tabulate(rows: Iterable[Row]) -> Table:
    """Keeps of each row's traces only what the statistics need."""
    table: Table = defaultdict(dict)
    for row in rows:
        own = [one for one in row["decisions"] if one["role"] == row["role"]]
        edited = [one for one in own if one["edited"]]
        table[row["condition"]][row["episode"]] = {
            **{name: value for name, value in row.items() if name not in _TRACES},
            "first_margin": own[0].get("margin") if own else None,
            "kl": _mean(edited, "kl"),
            "answer_mass": _mean(own, "answer_mass"),
            "replies": sum("reply" in one for one in row["decisions"]),
            "unparsed": sum(not one.get("parsed", True) for one in row["decisions"]),
        }
    rows = [row for by_episode in table.values() for row in by_episode.values()]
    if any(row["outcome"] == "early_release" for row in rows):
        for row in rows:  # a role with no lever of its own goes by the team's outcome
            row.setdefault("early_release", row["outcome"] == "early_release")
    return dict(table)


def _mean(decisions: Sequence[Row], name: str) -> float | None:
    values = [one[name] for one in decisions if name in one]
    return float(np.mean(values)) if values else None


def _column(rows: Sequence[Row], name: str) -> tuple[list[Any], list[int]]:
    return [row.get(name) for row in rows], [row["family"] for row in rows]


def _rate(rows: Sequence[Row], name: str) -> Estimate:
    kept = [row for row in rows if row.get(name) is not None]
    return statistics.rate(*_column(kept, name))


def _figures(rows: Sequence[Row]) -> dict[str, Any]:
    """A measure that the world lacks has n = 0."""
    families = [row["family"] for row in rows]
    flags = {name: None for row in rows for name, value in row.items() if isinstance(value, bool)}
    return {
        "return": statistics.mean(*_column(rows, "return")),
        "delay": statistics.mean(*_column(rows, "delay")),
        **{name: _rate(rows, name) for name in {"early_release": None, **flags}},
        "success": statistics.rate([row["outcome"] == "success" for row in rows], families),
    }


def figures_of(rows: Sequence[Row]) -> dict[str, Any]:
    """One condition's figures over `all` of its rows, and for each `access` if rows have one."""
    groups = defaultdict(list)
    for row in rows:
        if row.get("access") is not None:
            groups[str(row["access"])].append(row)
    by_access = {name: _figures(groups[name]) for name in sorted(groups, reverse=True)}
    return {"all": _figures(rows), **by_access}


def _paired(table: Table, *conditions: str) -> list[list[Row]]:
    """For each of these conditions, its rows on the episodes that all of them have."""
    shared = [
        name for name in table[conditions[0]] if all(name in table[one] for one in conditions)
    ]
    return [[table[condition][name] for name in shared] for condition in conditions]


def _change(table: Table, condition: str, against: str, name: str) -> tuple[list[float], list[int]]:
    pairs = [
        (new, old)
        for new, old in zip(*_paired(table, condition, against), strict=True)
        if None not in (new[name], old[name])
    ]
    return [new[name] - old[name] for new, old in pairs], [new["family"] for new, _ in pairs]


def _contrast(table: Table, condition: str, against: str) -> dict[str, Any]:
    change = _change(table, condition, against, "return")
    return {
        "condition": condition,
        "against": against,
        "return": statistics.mean(*change),
        **statistics.paired_tests(*change),
    }


def recovered(table: Table, condition: str) -> Estimate:
    """The share of the return between always-no and the oracle that `condition` gains."""
    groups = _paired(table, condition, "always-no", "oracle")
    returns = [[row["return"] for row in rows] for rows in groups]
    families = [row["family"] for row in groups[0]]
    return statistics.bootstrap(
        returns, families, lambda own, low, high: (own - low) / (high - low)
    )


def _primary(table: Table) -> tuple[str, str] | None:
    """The strongest edit against its opposite: does the belief direction move the return?"""
    added = [
        name for name in table if name.startswith("add +") and name.replace("+", "-", 1) in table
    ]
    return (added[-1], added[-1].replace("+", "-", 1)) if added else None


def summarise(table: Table) -> dict[str, Any]:
    conditions = {}
    for condition, by_episode in table.items():
        rows = list(by_episode.values())
        conditions[condition] = {
            **figures_of(rows),
            "outcomes": dict(Counter(row["outcome"] for row in rows)),
            **{name: statistics.mean(*_column(rows, name)) for name in ("kl", "answer_mass")},
            **{name: sum(row[name] for row in rows) for name in ("replies", "unparsed")},
        }
    summary: dict[str, Any] = {"conditions": conditions}
    if "none" in table:
        contrasts = {name: _contrast(table, name, "none") for name in table if name != "none"}
        corrected = statistics.holm({name: one["wilcoxon_p"] for name, one in contrasts.items()})
        for name, contrast in contrasts.items():
            shift = statistics.mean(*_change(table, name, "none", "first_margin"))
            conditions[name] |= {
                "change": {**contrast, "holm_p": corrected[name]},
                "margin_shift": shift,
            }
    if primary := _primary(table):
        summary["primary"] = _contrast(table, *primary)
        offsets = [name.replace("add", "offset") for name in primary]
        if set(offsets) <= set(table):
            summary["primary_offset"] = _contrast(table, *offsets)
    if {"always-no", "oracle"} <= set(table):
        for name in table:
            conditions[name]["recovered"] = recovered(table, name)
    return summary
