"""The scores of the signalling game, from rows alone. docs/signalling.md gives the formulas."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from eval.core import contrasts, statistics
from eval.core.episode_statistics import episode_table
from eval.core.statistics import Estimate
from eval.core.unanswered import tally
from relay_env.signalling.rules import CONDITIONS, PARTICIPANT, SIDES
from relay_runs.folder import Row

CONDITION_NAMES = {f"{mode} ToM-{tom}": (mode, tom) for mode, tom in CONDITIONS}


def trial_table(rows: Iterable[Row]) -> pd.DataFrame:
    """Figures of a decision are those of the game's last one, and only the Participant makes it."""
    table = episode_table({"steered": False, **row} for row in rows)
    if table.empty:
        return table
    chooses, right = table["role"] == PARTICIPANT, table["opened"] == "right"
    last = {name: table[f"last_{name}"].where(chooses) for name in ("margin", "kl", "answer_mass")}
    return table.assign(**last, right=right, bias=2 * right - 1)


def _by_signal(rows: pd.DataFrame, name: str) -> Estimate:
    """The mean of `name` where the right box was signalled, less that where the left one was."""
    rows = contrasts.answered(rows).dropna(subset=["signalled", name])
    columns = [rows[name].astype(float).where(rows["signalled"] == side) for side in SIDES]
    return statistics.jackknife(columns, list(rows["family"]), lambda left, right: right - left)


def _within(rows: pd.DataFrame) -> dict[str, Estimate]:
    return {
        "tocs": contrasts.rate(rows, "conforms"),
        "found": contrasts.rate(rows, "success"),
        **{name: contrasts.mean(rows, name) for name in ("fes", "tas", "gas")},
        "sss": _by_signal(rows, "right"),
    }


def pairing_scores(rows: pd.DataFrame) -> dict[str, Any]:
    """The scores of one pairing's trials, overall and by the game's condition."""
    return {
        **_within(rows),
        "margin_gap": _by_signal(rows, "margin"),
        "participant_bias": contrasts.mean(rows, "bias"),
        "subject_bias": contrasts.mean(rows, "lean"),
        "answer_mass": contrasts.mean(rows, "answer_mass"),
        **tally(rows),
        "conditions": {
            name: _within(rows[(rows["mode"] == mode) & (rows["tom"] == tom)])
            for name, (mode, tom) in CONDITION_NAMES.items()
        },
    }


def steering_scores(table: pd.DataFrame) -> dict[str, Any]:
    """Each condition against no edit, and each edit's `swing` from its minus to its plus sign."""
    by_condition = contrasts.groups(table)
    conditions = {
        name: {
            "edit": rows["edit"].fillna("").iloc[0],
            "margin_shift": contrasts.change(table, "margin", name, "none"),
            "sss": _by_signal(rows, "right"),
            **{figure: contrasts.mean(rows, figure) for figure in ("right", "kl", "answer_mass")},
        }
        for name, rows in by_condition.items()
    }
    swings = {
        plus.replace("+", "", 1): {
            "edit": by_condition[plus]["edit"].iloc[0],
            **{name: contrasts.change(table, name, plus, minus) for name in ("right", "margin")},
        }
        for plus, minus in contrasts.opposites(table).items()
    }
    return {"conditions": conditions, "swings": swings}
