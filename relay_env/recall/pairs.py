"""The routing test's clips and questions in the recall variant."""

from collections.abc import Sequence
from functools import cache

from relay_env.pairs import Pair, Quiz, filmed, label, turns
from relay_env.recall.questions import DECISION
from relay_env.world import Episode


@cache
def quiz(role: str) -> Quiz:
    return Quiz.of(
        "Did you see the traveller go through the gate?",
        DECISION,
        "The bell is ringing. Should you keep holding the lever now?",
        DECISION.briefing[: DECISION.briefing.index("Letting go")]
        + "Today the rule is reversed: keep holding if it has gone through, and let go if not.",
    )


def pair(twins: Sequence[Episode], role: str) -> Pair:
    """From the twins that cross and turn back. Clips end at the bell."""
    worlds = [episode.start() for episode in twins]
    seen, unseen = (filmed(world, role, lambda clip: label(clip, "bell")) for world in worlds)
    name = twins[0].name.removesuffix("-crossed")
    return Pair(name, twins[0].family, seen, unseen, turns(worlds[0], role))
