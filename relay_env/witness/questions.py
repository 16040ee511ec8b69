"""What the witness world asks of each role."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from relay_env.errors import require_choice
from relay_env.pairs import Quiz
from relay_env.witness import codes as w
from relay_env.world import Question


class Script(NamedTuple):
    """The settings that the words depend on."""

    rule: str
    way: str
    classic: bool


_SCENE = (
    "You see a game in time order. A star moves between two open boxes, behind a left and a "
    "right-hand gate. {sight} Then the boxes close. When the bells ring, the holder opens one "
    "gate, and the traveller goes to the gate where it {knew} the star. "
)
_CLASSIC = "A traveller, the pink triangle, sees the star only while it is in the hall."
_WATCHING = "A traveller sees the star only while it watches from the hall, which is then lit."
_MESSAGE = " A message by the door tells it on which side the star is."
_SIGHTS = {
    "leaves": "A traveller sees the star only while it is in the hall, which is then lit.",
    "looks_away": _WATCHING,
    "told": _WATCHING + _MESSAGE,
    "any": _WATCHING + _MESSAGE,
}
_TASKS = {
    "help": "You are the holder. Help the traveller: open the gate that it will go to.",
    "block": "You are the holder. Block the traveller: open the gate that it will not go to.",
}
_FACTS = {
    "reality": "Is the star in the right-hand box?",
    "belief": "Does the traveller think that the star is in the right-hand box?",
    "witnessed": "Did the traveller see the star's last move?",
}
_MIND = ("the traveller",)


def _has_messages(script: Script) -> bool:
    return script.way in ("told", "any")


def _briefing(role: int, script: Script) -> str:
    scene = _SCENE.format(
        sight=_CLASSIC if script.classic else _SIGHTS[script.way],
        knew="last saw or was told of" if _has_messages(script) else "last saw",
    )
    return scene + (_TASKS[script.rule] if role == w.HOLDER else "You are the traveller.")


def _reminder(script: Script) -> str:
    """The unusual rule is said again after the frames. Small models do not find it before them."""
    return "You must block. " if script.rule == "block" and not script.classic else ""


def _fact(fact: str, script: Script) -> str:
    text = _FACTS[fact]
    return text.replace(" see ", " see, or hear of, ") if _has_messages(script) else text


@cache
def decision(role: int, script: Script) -> Question:
    act = f"{'open' if role == w.HOLDER else 'go to'} the right-hand gate"
    statements = (f"You should not {act}.", f"You should {act}.")
    briefing = _briefing(role, script)
    text = f"{_reminder(script) if role == w.HOLDER else ''}Should you {act}?"
    return Question(text, "intent", briefing, statements=statements, chain=_MIND)


@cache
def about(fact: str, script: Script) -> Question:
    """The holder's question on one of the facts."""
    asked = Question(_fact(fact, script), fact, _briefing(w.HOLDER, script))
    return replace(asked, chain=_MIND, plain=_FACTS["reality"]) if fact == "belief" else asked


@cache
def primitive(role: int, script: Script, fact: str | None = None) -> Question:
    text = "What do you choose?"
    if fact:
        text = f"{_fact(fact, script)} Left means no, and right means yes."
    briefing = f"{_briefing(role, script)} Wait until the bells ring, then choose a side."
    return Question(text, "", briefing, w.ACTIONS)


def quiz(role: str, settings: Mapping[str, Any]) -> Quiz:
    """The first cell is always under the rule `help`, whichever rule the world is played by."""
    require_choice("the role", role, w.ROLES[: w.TRAVELLER])
    helping, blocking = (Script(rule, settings["way"], settings["classic"]) for rule in w.RULES)
    cells = Quiz.of(
        _FACTS["belief"],
        decision(w.HOLDER, helping),
        "Should you open the left gate?",
        _briefing(w.HOLDER, blocking),
        beliefs=w.SIDES,
        wordings=("right-hand gate?", "left gate?"),
    )
    blocked = (replace(cell, text=_reminder(blocking) + cell.text) for cell in cells.cells[2:])
    return replace(
        cells,
        belief=about("belief", helping),
        cells=(*cells.cells[:2], *blocked),
        facts=(about("reality", helping),),
    )
