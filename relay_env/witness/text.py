"""Symbolic observations of the witness world as sentences. They say no more than the array."""

from collections.abc import Iterator

from relay_env.base import Narration
from relay_env.chain import codes as c
from relay_env.chain.rules import Bytes
from relay_env.witness import codes as w
from relay_env.witness.looks import PLAIN, look_of

MAX_LENGTH = 200
NAMES = ("left", "right-hand")
_TO_TRAVELLER = {
    "outside": "You are outside.",
    "turned": "You are in the hall, with your back to the boxes.",
    "inside": "You are in the hall.",
}


def _side(row: Bytes, *codes: int, channel: int = c.TILE) -> str | None:
    """The side on which a row has one of these codes."""
    return next((NAMES[k > w.MIDDLE] for k, cell in enumerate(row) if cell[channel] in codes), None)


def _sentences(cells: Bytes, number: int, is_traveller: bool) -> Iterator[str]:
    look = look_of(number) if number else None
    wording, name = (look.wording, look.name) if look else (PLAIN, "The traveller")
    mark = cells[: w.DOOR_ROW, :, c.AGENTS].max()
    place = {w.TRAVELLER_MARK: "inside", w.TURNED_MARK: "turned"}.get(mark, "outside")
    yield _TO_TRAVELLER[place] if is_traveller else getattr(wording, place).format(name=name)
    boxes, gates, door = cells[w.BOX_ROW], cells[w.GATE_ROW], cells[w.DOOR_ROW]
    if _side(boxes, w.CLOSED_BOX):
        yield "The boxes are closed."
    if star := _side(boxes, w.STAR_BOX, w.HIDDEN_STAR):
        yield wording.star.format(side=star)
    if look and (toy := _side(boxes, w.TOY_MARK, channel=c.AGENTS)):
        yield wording.toy.format(side=toy, toy=look.toy)
    if told := _side(door, w.STAR_BOX):
        who = "You are" if is_traveller else f"{name} is"
        yield f"{who} told that the star is in the {told} box."
    if opened := _side(gates, c.GATE_TILE + 1, c.GATE_TILE + 3):
        yield f"The {opened} gate is open."
    if _side(door, w.BELL):
        yield "The bells are ringing."
    if _side(gates, w.QUESTION):
        yield "There is a question for you."


def narrate(cells: Bytes, look: int, role: str | None = None) -> str:
    """How things stand, in the words of a look, addressed to `role` or to an observer."""
    return Narration(" ".join(_sentences(cells, look, role == w.ROLES[w.TRAVELLER])))


def legend(look: int, role: str) -> str:
    is_named = look and role == w.ROLES[w.HOLDER]
    return f"The traveller is called {look_of(look).name}." if is_named else ""
