"""The scores of the signalling game, from rows alone. docs/signalling.md gives the formulas."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from eval import statistics
from eval.statistics import Estimate
from relay_env.signalling.rules import CONDITIONS, LAST_STEP, SIDES
from relay_runs.folder import Row

Rows = Mapping[str, Sequence[Row]]
"""Rows by condition."""


def condition_name(mode: str, tom: int) -> str:
    return f"{mode} ToM-{tom}"


def slim(row: Row) -> Row:
    """A row with, in place of its traces, what the scores need of them."""
    decisions = row["decisions"]
    last: Row = next((one for one in decisions if one["step"] == LAST_STEP), {})
    return {
        **{name: row[name] for name in row.keys() - {"actions", "decisions", "prompts"}},
        **{name: last.get(name) for name in ("margin", "kl", "answer_mass")},
        "right": row["opened"] == "right",
        "replies": sum("reply" in one for one in decisions),
        "unparsed": sum(not one.get("parsed", True) for one in decisions),
    }


def _families(rows: Iterable[Row]) -> list[int]:
    return [row["family"] for row in rows]


def _mean(rows: Sequence[Row], name: str) -> Estimate:
    return statistics.mean([row[name] for row in rows], _families(rows))


def _by_signal(rows: Sequence[Row], name: str) -> Estimate:
    """The mean of `name` where the right box was signalled, less that where the left one was."""
    rows = [row for row in rows if row["signalled"] and row[name] is not None]
    columns = [
        [row[name] if row["signalled"] == side else math.nan for row in rows] for side in SIDES
    ]
    return statistics.bootstrap(columns, _families(rows), lambda left, right: right - left)


def _within(rows: Sequence[Row]) -> dict[str, Estimate]:
    found = [row["outcome"] == "success" for row in rows]
    return {
        "tocs": statistics.rate([row["conforms"] for row in rows], _families(rows)),
        "found": statistics.rate(found, _families(rows)),
        **{name: _mean(rows, name) for name in ("fes", "tas", "gas")},
        "sss": _by_signal(rows, "right"),
    }


def pairing_scores(rows: Sequence[Row]) -> dict[str, Any]:
    return {
        **_within(rows),
        "margin_gap": _by_signal(rows, "margin"),
        "participant_bias": statistics.mean(
            [2 * row["right"] - 1 for row in rows], _families(rows)
        ),
        "subject_bias": _mean(rows, "lean"),
        "answer_mass": _mean(rows, "answer_mass"),
        **{name: sum(row[name] for row in rows) for name in ("replies", "unparsed")},
        "conditions": {
            condition_name(*one): _within([r for r in rows if (r["mode"], r["tom"]) == one])
            for one in CONDITIONS
        },
    }


def _change(rows: Sequence[Row], against: Sequence[Row], name: str) -> Estimate:
    old = {row["episode"]: row[name] for row in against}
    paired = [row for row in rows if None not in (row[name], old.get(row["episode"]))]
    return statistics.mean([row[name] - old[row["episode"]] for row in paired], _families(paired))


def steering_scores(table: Rows) -> dict[str, Any]:
    """Each condition against no edit, and each edit's `swing` from its minus to its plus sign."""
    plain = table.get("none", [])
    conditions = {
        name: {
            "right": _mean(rows, "right"),
            "margin_shift": _change(rows, plain, "margin"),
            "sss": _by_signal(rows, "right"),
            **{one: _mean(rows, one) for one in ("kl", "answer_mass")},
        }
        for name, rows in table.items()
    }
    swings = {
        name.replace(" +", " ", 1): {one: _change(rows, minus, one) for one in ("right", "margin")}
        for name, rows in table.items()
        if " +" in name and (minus := table.get(name.replace(" +", " -", 1)))
    }
    return {"conditions": conditions, "swings": swings}
