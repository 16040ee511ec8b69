"""Twin accuracy, and how well a cue alone tells twins apart."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from eval.core import contrasts
from eval.core.statistics import Estimate, rate

COIN = 0.25  # a coin's twin accuracy
_FOLDS, _TREES = 5, 30


def twin_column(rows: pd.DataFrame) -> str:
    """The column of episode rows in which twins agree, and no other episodes."""
    return "twin_seed" if "twin_seed" in rows else "family"


def twin_accuracy(rows: pd.DataFrame, column: str = "correct", unit: str = "") -> Estimate:
    """The share of units in which `column` holds for every twin.

    Args:
        rows: One for each twin, under one condition. Intervals are over their `family`.
        column: True where the twin was decided rightly.
        unit: What twins share; by default their `twin_column`. A unit is left out if it lacks a
            twin, or a twin lacks a value.
    """
    unit = unit or twin_column(rows)
    known = contrasts.answered(rows).reindex(columns=[*dict.fromkeys([unit, "family", column])])
    wanted = max(2, rows[unit].value_counts().max() if len(rows) else 0)
    units = known.dropna().astype({column: bool}).groupby(unit, sort=False)
    by_unit = units.agg(family=("family", "first"), right=(column, "all"), twins=(column, "size"))
    return contrasts.rate(by_unit[by_unit["twins"] == wanted].reset_index(drop=True), "right")


def cell_rates(flags: NDArray[np.bool_], families: Sequence[int]) -> list[Estimate]:
    """For each cell, the share of `flags`, which is (pairs, answers, cells)."""
    each = np.repeat(families, flags.shape[1]).tolist()
    return [rate(cell.ravel().tolist(), each) for cell in flags.transpose(2, 0, 1)]


def guessed(
    features: ArrayLike, labels: ArrayLike, families: ArrayLike, depth: int | None = None
) -> NDArray[Any]:
    """Each sample's label, as a forest guesses it that was fitted on other families.

    Args:
        features: (samples, width): all that the guess may go by.
        labels: One for each sample.
        families: At least two. Samples of one family are never split apart.
        depth: The greatest depth of a tree.
    """
    from sklearn.ensemble import ExtraTreesClassifier  # most reports do without scikit-learn
    from sklearn.model_selection import GroupKFold, cross_val_predict

    folds = GroupKFold(min(_FOLDS, len(np.unique(families))))
    forest = ExtraTreesClassifier(_TREES, max_depth=depth, min_samples_leaf=2, random_state=0)
    return np.asarray(cross_val_predict(forest, features, labels, groups=families, cv=folds))
