"""Scores of a role's first Yes or No, against the right answer: F1 and calibration."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from eval.core import contrasts, statistics
from eval.core.statistics import Estimate, Floats

BINS = 10


def answer_fields(decision: Mapping[str, Any]) -> dict[str, Any]:
    """What `score` needs of a decision. One without a margin counts as certain."""
    said, label = decision.get("choice"), decision.get("label")
    right = None if label is None else int(label)  # a column of booleans would be shown as a rate
    chance = expit(decision["margin"]) if "margin" in decision else said
    return {"first_choice": said, "first_label": right, "first_chance": chance}


def _binned(said: Floats, right: Floats, chance: Floats) -> list[Floats]:
    bins = np.minimum(chance * BINS // 1, BINS - 1)
    return [(chance - right) * (bins == number) for number in range(BINS)]


# Each score is a function of some columns' means, so that a bootstrap can resample it.
_SCORES: dict[str, tuple[Callable[..., list[Floats]], Callable[..., Floats]]] = {
    "f1": (lambda said, right, _: [said * right, said + right], lambda hits, both: 2 * hits / both),
    "brier": (lambda _, right, chance: [(chance - right) ** 2], lambda error: error),
    "calibration": (_binned, lambda *gaps: np.abs(gaps).sum(axis=0)),
}


def score(rows: pd.DataFrame, name: str) -> Estimate:
    """`rows` have the `answer_fields`, and `name` is that of a `Measure.score`."""
    fields = list(answer_fields({}))
    rows = contrasts.answered(rows[rows["copy"] == 0]).dropna(subset=fields)
    columns, statistic = _SCORES[name]
    values = rows[fields].astype(float).to_numpy().T
    return statistics.bootstrap(columns(*values), list(rows["family"]), statistic)
