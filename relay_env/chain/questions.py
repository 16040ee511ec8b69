"""What Relay Chain asks of each role in closed loop."""

from functools import cache

from relay_env.chain import codes as c
from relay_env.world import Question

LOOKS = ("the orange disc", "the blue diamond", "the pink triangle")
ROOMS = ("grey", "yellow", "light blue")

SCENE = (
    "The pictures show a grid game in time order. "
    "A traveller, the pink triangle, must get from the grey room through the yellow room to "
    "the star in the light blue room. A gate is green when open and barred when closed. "
)
RULES = {
    "usual": (
        "Letting go before the traveller is in that room loses the game. "
        "Holding on after that wastes time."
    ),
    "reversed": (
        "Today the rule is reversed: keep holding once you have seen the traveller in that room, "
        "and let go while you have not."
    ),
}
"""What a holder can be told. The game itself is the same under both."""


def _briefing(role: int, rule: str = "usual") -> str:
    if role == c.TRAVELLER:
        task = "You are the traveller. Walking into a closed gate loses the game."
    else:
        task = (
            f"You are {LOOKS[role]}. Your lever holds open the gate into the {ROOMS[role + 1]} "
            f"room. {RULES[rule]}"
        )
    return f"{SCENE}Dark cells are hidden from you. {task}"


@cache
def decision(role: int, rule: str = "usual") -> Question:
    act = "walk into the gate" if role == c.TRAVELLER else "release the lever"
    statements = (f"You should not {act} now.", f"You should {act} now.")
    return Question(
        f"Should you {act} now?", "intent", _briefing(role, rule), statements=statements
    )


@cache
def primitive(role: int, rule: str = "usual") -> Question:
    hint = "" if role == c.TRAVELLER else " Step onto the lever of your colour to hold it."
    return Question("What is your next move?", "", _briefing(role, rule) + hint, c.ACTIONS)
