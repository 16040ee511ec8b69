"""The CARD benchmark: steer along one axis, and ask about another."""

from eval.card.axes import Axis
from eval.card.options import Card, CaseOptions, preset
from eval.card.study import card
from eval.setup.options import RunOptions

__all__ = ["Axis", "Card", "CaseOptions", "RunOptions", "card", "preset"]
