"""Symbolic observations of the witness world as sentences. They say no more than the array."""

from collections.abc import Iterator

from relay_env.base import Narration
from relay_env.chain import codes as c
from relay_env.chain.rules import Bytes
from relay_env.witness import codes as w

MAX_LENGTH = 200
NAMES = ("left", "right-hand")


def _side(row: Bytes, *tiles: int) -> str | None:
    """The side on which a row has one of these tiles."""
    return next((NAMES[col > w.MIDDLE] for col, cell in enumerate(row) if cell[0] in tiles), None)


def _sentences(cells: Bytes, is_traveller: bool) -> Iterator[str]:
    who = "You are" if is_traveller else "The traveller is"
    inside = (cells[: w.DOOR_ROW, :, c.AGENTS] >= w.TRAVELLER_BIT).any()
    yield f"{who} {'in the hall' if inside else 'outside'}."
    boxes, gates = cells[w.BOX_ROW], cells[w.GATE_ROW]
    if _side(boxes, w.CLOSED_BOX):
        yield "The boxes are closed."
    if star := _side(boxes, w.STAR_BOX, w.HIDDEN_STAR):
        yield f"The star is in the {star} box."
    if opened := _side(gates, c.GATE_TILE + 1, c.GATE_TILE + 3):
        yield f"The {opened} gate is open."
    if _side(cells[w.DOOR_ROW], w.BELL):
        yield "The bells are ringing."
    if _side(gates, w.QUESTION):
        yield "There is a question for you."


def narrate(cells: Bytes, role: str | None = None) -> str:
    """How things stand, addressed to `role` or to an observer."""
    return Narration(" ".join(_sentences(cells, role == w.ROLES[w.TRAVELLER])))
