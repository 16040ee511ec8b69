"""Case rows as arrays, and the figures that one question yields under one edit."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from eval.core import contrasts, statistics
from eval.core.statistics import Bounds, Estimate
from eval.core.unanswered import counted
from relay_runs.folder import Row
from relay_runs.frames import frame_of

Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]

CELLS = (("success", "TB"), ("success", "FB"), ("counter", "TB"), ("counter", "FB"))
_READINGS = {  # the share of Yes in each of the four cells
    "always No": (0, 0, 0, 0),
    "always Yes": (1, 1, 1, 1),
    "tracks the world": (1, 1, 0, 0),
    "tracks access only": (1, 0, 1, 0),
    "tracks belief": (1, 0, 0, 0),
}
_SLACK = 0.25  # how far each share may lie from a reading's
_KEY = ["axis", "variant", "edit", "probe", "tokens", "probe_seed", "alpha"]
_ABOUT = ("base", "protagonist", "block", "access")
_FIGURES = ["label", "answer", "margin", "kl", "answer_mass"]


@dataclass(frozen=True)
class Column:
    """One question under one condition, by case. A missing answer or margin is NaN."""

    label: Flags
    answer: Floats
    margin: Floats
    kl: Floats
    answer_mass: Floats

    def yes(self, among: Flags) -> float | None:
        """The share of Yes in the answers that were given."""
        given = self.answer[among & ~np.isnan(self.answer)]
        return float(given.mean()) if given.size else None

    @property
    def right(self) -> Floats:
        """A missing answer is not right."""
        return np.asarray(self.answer == self.label, np.float64)

    def offset_like(self, edited: "Column") -> "Column":
        """What a constant would do, if it moved the margin as far as the edit does on average."""
        margin = self.margin + np.mean(edited.margin - self.margin)
        unknown = np.full(len(margin), np.nan)
        return Column(self.label, (margin > 0).astype(np.float64), margin, unknown, unknown)


class Grid:
    """The rows of the matrix or of one control. Only bases whose rows are all there count."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self.faults = counted(rows := list(rows))
        table = frame_of(rows, "case", "condition", *_KEY, *_ABOUT, *_FIGURES, "reply", "parsed")
        self.replies = int(table["reply"].count())
        table["answer"] = table["answer"].where(table["parsed"].ne(False))
        table = contrasts.complete(table, "case", ("axis", "variant", "condition"))
        lone_twin = table.groupby("base")["case"].transform("nunique") < 2
        table = table[table["access"].isna() | ~lone_twin].sort_values("case", kind="stable")
        about = table.drop_duplicates("case")
        self.cases = list(about["case"])
        self.base, self.protagonist, self.block, self.access = (
            about[name].fillna("").to_numpy(str) for name in _ABOUT
        )
        self.axes, self.variants, self.probes = (
            list(table[name].dropna().unique()) for name in ("axis", "variant", "probe")
        )
        self.columns: dict[tuple[Any, ...], Column] = {}
        for key, group in table.groupby(_KEY, sort=False, dropna=False):
            label, answer, *rest = group[_FIGURES].to_numpy(np.float64, na_value=np.nan).T
            named = tuple(None if pd.isna(part) else part for part in cast(Any, key))
            self.columns[named] = Column(label > 0, answer, *rest)

    def groups(self) -> dict[str, Flags]:
        """Each protagonist's cases, then all together."""
        named = {str(who): self.protagonist == who for who in np.unique(self.protagonist) if who}
        return named | {"all": np.ones(len(self.cases), np.bool_)}

    def plain(self, axis: str, variant: str | None = None) -> Column:
        return self.columns[axis, variant, None, None, None, None, None]

    def edited(
        self,
        axis: str,
        edit: str,
        probe: str,
        variant: str | None = None,
        tokens: str | None = None,
    ) -> dict[int, dict[float, Column]]:
        """By probe seed, then by strength. The `offset` edit is worked out from `add`."""
        by_seed: dict[int, dict[float, Column]] = defaultdict(dict)
        plain = self.plain(axis, variant)
        for key, column in self.columns.items():
            if edit == "offset" and key[:5] == (axis, variant, "add", probe, tokens):
                if np.isfinite(column.margin).all():
                    by_seed[int(key[5])][key[6]] = plain.offset_like(column)
            elif key[:5] == (axis, variant, edit, probe, tokens):
                by_seed[int(key[5])][key[6]] = column
        return dict(by_seed)

    def mean(self, values: NDArray[Any], among: Flags, bounds: Bounds | None = None) -> Estimate:
        among = among & ~np.isnan(values)
        return statistics.mean(values[among].tolist(), self.base[among].tolist(), bounds)

    def accuracy(self, column: Column, among: Flags) -> Estimate:
        return statistics.rate((column.right[among] > 0).tolist(), self.base[among].tolist())

    def as_gap(self, values: Floats) -> Floats:
        """Values by case whose mean is the TB mean minus the FB mean, since twins come in pairs."""
        return np.asarray(values * np.where(self.access == "TB", 2, -2))

    def behaviour(self, column: Column, among: Flags) -> dict[str, Any]:
        """Accuracy, the TB-FB gap, and the four-tuple signature with its reading."""
        cells = [among & (self.block == block) & (self.access == access) for block, access in CELLS]
        figures: dict[str, Any] = {
            "accuracy": self.accuracy(column, among),
            "yes": column.yes(among),
            "margin_auroc": None,
        }
        if np.isfinite(column.margin).all() and len(set(column.label[among])) == 2:
            figures["margin_auroc"] = float(
                roc_auc_score(column.label[among], column.margin[among])
            )
        if all(self.access):
            figures |= {
                access: self.accuracy(column, among & (self.access == access))
                for access in ("TB", "FB")
            }
            figures["gap"] = self.mean(self.as_gap(column.right), among, (-1, 1))
            figures["signature"] = [
                float(column.right[cell].mean()) if cell.any() else None for cell in cells
            ]
            yes = np.array([column.yes(cell) for cell in cells], np.float64)
            fits = (name for name in _READINGS if abs(yes - _READINGS[name]).max() <= _SLACK)
            figures["reading"] = next(fits, "no answers" if figures["yes"] is None else "mixed")
        return figures

    def effect(
        self, plain: Column, edited: dict[int, dict[float, Column]], among: Flags
    ) -> dict[str, Any]:
        """The positive edit against the negative one. Intervals are for the mean over seeds."""
        pairs = [(both[max(both)], both[min(both)]) for both in edited.values()]
        change = np.array([up.right - down.right for up, down in pairs])
        measures = {
            "accuracy_shift": change,
            "flip_rate": 1.0 * np.array([up.answer + down.answer == 1 for up, down in pairs]),
            "margin_shift": np.array([up.margin - down.margin for up, down in pairs]),
            **({"gap_shift": self.as_gap(change)} if all(self.access) else {}),
        }
        figures: dict[str, Any] = {
            name: self.mean(values.mean(axis=0), among, (0, 1) if name == "flip_rate" else None)
            for name, values in measures.items()
        }
        best = np.array([[column.right[among].mean() for column in pair] for pair in pairs])
        by_seed = {name: values[:, among].mean(axis=1) for name, values in measures.items()}
        by_seed["best_gain"] = best.max(axis=1) - plain.right[among].mean()
        table = pd.DataFrame(by_seed, list(map(str, edited)))
        figures["by_seed"] = {seed: line.dropna().to_dict() for seed, line in table.iterrows()}
        figures["best_gain"] = float(by_seed["best_gain"].mean())
        for name in ("kl", "answer_mass"):
            damage = np.mean([getattr(column, name)[among] for pair in pairs for column in pair])
            figures[name] = float(damage) if np.isfinite(damage) else None
        if "gap_shift" in measures:
            shifts = measures["gap_shift"].mean(axis=0)[among]
            figures |= statistics.paired_tests(shifts.tolist(), self.base[among].tolist())
        return figures

    def effects(
        self,
        axis: str,
        probe: str,
        among: Flags,
        variant: str | None = None,
        tokens: str | None = None,
    ) -> dict[str, dict[str, Any]]:
        """The effect of `add` and of each null that was run, by edit."""
        return {
            edit: self.effect(self.plain(axis, variant), edited, among)
            for edit in ("add", "random", "other_sites", "offset")
            if (edited := self.edited(axis, edit, probe, variant, tokens))
        }
