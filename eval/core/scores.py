"""Scores of a role's first Yes or No, against the right answer: F1 and calibration."""

from collections.abc import Mapping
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


def _f1(said: Floats, right: Floats, families: Any) -> Estimate:
    """F1 rises with the share of hits among the rows that have a Yes, and takes its interval."""
    counted = said + right > 0
    hits = statistics.rate((said == right)[counted].tolist(), families[counted].tolist())
    shares = (hits["value"], hits["low"], hits["high"])
    value, low, high = (share and round(2 * share / (1 + share), 9) for share in shares)
    return hits | {"value": value, "low": low, "high": high, "n": len(said)}


def _calibration(right: Floats, chance: Floats, families: Any) -> Estimate:
    """Noise adds to the size of each bin's gap, so the sum is off by up to all their errors."""
    bins = np.minimum(chance * BINS // 1, BINS - 1)
    gaps = [(chance - right) * (bins == number) for number in np.unique(bins)]
    estimates: list[Any] = [statistics.mean(gap.tolist(), families, (-1, 1)) for gap in gaps]
    if not estimates:
        return statistics.mean([], [])
    total = estimates[0] | {"value": round(sum(abs(float(gap.mean())) for gap in gaps), 9)}
    if total["low"] is not None:
        total["low"] = sum(max(0.0, gap["low"], -gap["high"]) for gap in estimates)
        total["high"] = min(1.0, sum(max(-gap["low"], gap["high"]) for gap in estimates))
    return total


def score(rows: pd.DataFrame, name: str) -> Estimate:
    """`rows` have the `answer_fields`, and `name` is that of a `Measure.score`."""
    fields = list(answer_fields({}))
    rows = contrasts.answered(rows[rows["copy"] == 0]).dropna(subset=fields)
    said, right, chance = rows[fields].astype(float).to_numpy().T
    families: Any = rows["family"].to_numpy()
    if name == "brier":
        return statistics.mean(((chance - right) ** 2).tolist(), families, (0, 1))
    return _f1(said, right, families) if name == "f1" else _calibration(right, chance, families)
