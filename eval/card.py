"""The CARD benchmark: steer along one axis, and ask about another."""

from typing import TYPE_CHECKING

from eval.core.options import RunOptions
from eval.studies.card.options import Card, CaseOptions, preset
from relay_env.importing import on_first_use

if TYPE_CHECKING:
    from eval.studies.card.axes import Axis
    from eval.studies.card.study import card
else:  # the options alone need no torch
    __getattr__ = on_first_use(
        Axis="eval.studies.card.axes:Axis", card="eval.studies.card.study:card"
    )

__all__ = ["Axis", "Card", "CaseOptions", "RunOptions", "card", "preset"]
