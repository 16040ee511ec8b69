"""What the witness world asks of each role."""

from dataclasses import replace
from functools import cache

from relay_env.errors import require_choice
from relay_env.pairs import Quiz
from relay_env.witness import codes as w
from relay_env.world import Question

_SCENE = (
    "You see a game in time order. A star moves between two open boxes, behind a left and a "
    "right-hand gate. A traveller, the pink triangle, sees the star only while it is in the hall. "
    "Then the boxes close. When the bells ring, the holder opens one gate, and the traveller goes "
    "to the gate where it last saw the star. "
)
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


def _briefing(role: int, rule: str) -> str:
    return _SCENE + (_TASKS[rule] if role == w.HOLDER else "You are the traveller.")


@cache
def decision(role: int, rule: str) -> Question:
    act = f"{'open' if role == w.HOLDER else 'go to'} the right-hand gate"
    statements = (f"You should not {act}.", f"You should {act}.")
    briefing = _briefing(role, rule)
    return Question(f"Should you {act}?", "intent", briefing, statements=statements, chain=_MIND)


@cache
def about(fact: str, rule: str) -> Question:
    """The holder's question on one of the facts."""
    asked = Question(_FACTS[fact], fact, _briefing(w.HOLDER, rule))
    return replace(asked, chain=_MIND, plain=_FACTS["reality"]) if fact == "belief" else asked


@cache
def primitive(role: int, rule: str, fact: str | None = None) -> Question:
    text = f"{_FACTS[fact]} Left means no, and right means yes." if fact else "What do you choose?"
    briefing = f"{_briefing(role, rule)} Wait until the bells ring, then choose a side."
    return Question(text, "", briefing, w.ACTIONS)


@cache
def quiz(role: str) -> Quiz:
    """The first cell is always under the rule `help`, whichever rule the world is played by."""
    require_choice("the role", role, w.ROLES[: w.TRAVELLER])
    cells = Quiz.of(
        _FACTS["belief"],
        decision(w.HOLDER, "help"),
        "Should you open the left gate?",
        _briefing(w.HOLDER, "block"),
        beliefs=w.SIDES,
        wordings=("right-hand gate?", "left gate?"),
    )
    return replace(cells, belief=about("belief", "help"))
