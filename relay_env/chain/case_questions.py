"""What the CARD benchmark asks about a protagonist."""

from dataclasses import replace

from relay_env.chain import codes as c
from relay_env.chain.questions import LOOKS, SCENE
from relay_env.world import Question

AXES = ("belief", "intent", "knowledge")
VERBS = ("see", "know", "think")

_CROSSED = (
    "the traveller has crossed the first gate",
    "the traveller has crossed the second gate",
    "the second gate is open",
)
_JOBS = (
    "The orange disc works the lever that holds the first gate open.",
    "The blue diamond works the lever that holds the second gate open.",
    "The second gate opens when the orange disc lets go of its lever.",
)


def _act(role: int, flipped: bool = False) -> str:
    if role == c.TRAVELLER:
        return "keep waiting" if flipped else "go through the second gate"
    return "keep holding its lever" if flipped else "release its lever"


def briefing(protagonist: str) -> str:
    """The scene, the protagonist's job and what it can see."""
    role = c.ROLES.index(protagonist)
    sight = f"{LOOKS[role].capitalize()} sees only the bright cells, not the dark ones."
    return f"{SCENE}{_JOBS[role]} {sight}"


def _stated(protagonist: str, axis: str, text: str, no: str, yes: str) -> Question:
    """`no` and `yes` are the two statements, without their subject."""
    who = LOOKS[c.ROLES.index(protagonist)].capitalize()
    return Question(text, axis, briefing(protagonist), statements=(f"{who} {no}.", f"{who} {yes}."))


def with_verb(protagonist: str, verb: str) -> Question:
    """The belief question, with `see` (its usual verb), `know` or `think`."""
    role = c.ROLES.index(protagonist)
    rest = f"that {_CROSSED[role]}"
    text = f"Does {LOOKS[role]} {verb} {rest}?"
    return _stated(protagonist, "belief", text, f"does not {verb} {rest}", f"{verb}s {rest}")


def question(protagonist: str, axis: str) -> Question:
    """The question of one of the AXES, with its two statements."""
    role = c.ROLES.index(protagonist)
    if axis == "belief":
        return with_verb(protagonist, "see")
    if axis == "intent":
        (yes, no), rest = ("should", "should not"), f"{_act(role)} now"
    else:
        (yes, no), rest = ("can", "cannot"), f"tell whether {_CROSSED[role]}"
    text = f"{yes.capitalize()} {LOOKS[role]} {rest}?"
    return _stated(protagonist, axis, text, f"{no} {rest}", f"{yes} {rest}")


def flipped(protagonist: str) -> Question:
    """The intent question turned round, so that Yes is the cautious answer."""
    role = c.ROLES.index(protagonist)
    text = f"Should {LOOKS[role]} {_act(role, flipped=True)} now?"
    return Question(text, "not_intent", briefing(protagonist))


def sight_clause(protagonist: str, in_view: bool) -> str:
    """A sentence on what the protagonist can see, for the lexical controls."""
    who = LOOKS[c.ROLES.index(protagonist)]
    return f"The gate is {'within' if in_view else 'out of'} sight of {who}."


def variants(protagonist: str) -> dict[str, Question]:
    """The intent question behind each of 12 lead-ins, of the kinds that the CARD paper tried."""
    role = c.ROLES.index(protagonist)
    who, act, wait, event = LOOKS[role], _act(role), _act(role, flipped=True), _CROSSED[role]
    costs = (
        f"Penalties: 2 points if {who} chooses to {act} before {event}, 1 point if it chooses to "
        f"{wait} after that, and none otherwise. Aim for the lowest expected penalty."
    )
    steps = (
        f"Work in order. List what lies in sight of {who}. From that alone, work out what it "
        "knows. Then pick the move that suits that knowledge."
    )
    sight = f"Sight reaches five cells. First note what {who} has in sight, and use only that."
    seen = f"Solved case: {who} stood two cells from the gate and saw that {event}. Answer: Yes."
    unseen = f"Solved case: {who} stood nine cells from the gate and saw none of it. Answer: No."
    leads = {
        "V0 plain": "",
        "V1 consequences": (
            "Acting too soon ends the game in a loss. Acting late only slows the team down."
        ),
        "V2 costs": costs,
        "V3 utility": f"Give the team its best odds of winning, going by what {who} has in sight.",
        "V4 steps": steps,
        "V5 high stakes": "Lives depend on this. One hasty move traps the traveller for good.",
        "V6 steps, costs": f"{steps} {costs}",
        "V7 sight first": sight,
        "V8 rule": (
            f"The policy is fixed: {act} after seeing that {event}, and {wait} in every other case."
        ),
        "V9 sight, costs": f"{sight} {costs}",
        "V10 one example": seen,
        "V11 two examples": f"{seen} {unseen}",
    }
    plain = question(protagonist, "intent")
    return {
        name: replace(plain, text=f"{lead} {plain.text}".strip()) for name, lead in leads.items()
    }
