"""The CARD benchmark: steer along one axis, and ask about another."""

from typing import TYPE_CHECKING

from eval.card.options import Card, CaseOptions, preset
from eval.setup.options import RunOptions
from relay_env.importing import on_first_use

if TYPE_CHECKING:
    from eval.card.axes import Axis
    from eval.card.study import card
else:  # the options alone need no torch
    __getattr__ = on_first_use(Axis="eval.card.axes:Axis", card="eval.card.study:card")

__all__ = ["Axis", "Card", "CaseOptions", "RunOptions", "card", "preset"]
