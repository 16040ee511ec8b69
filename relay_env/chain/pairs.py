"""The routing test's clips and questions, for a holder of Relay Chain."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from relay_env.chain import codes as c
from relay_env.chain import questions
from relay_env.errors import InputError, require_choice
from relay_env.pairs import Clip, Pair, Quiz, filmed, label, turns
from relay_env.spec import Episode
from relay_env.world import expert_actions

REVERSED = questions.RULES["reversed"]
NAMES = {"beliefs": ("not crossed", "crossed"), "wordings": ("release?", "keep holding?")}


@cache
def quiz(role: str) -> Quiz:
    require_choice("the role", role, c.ROLES[: c.TRAVELLER])
    holder = c.ROLES.index(role)
    usual = questions.decision(holder)
    return Quiz.of(
        f"Have you seen the traveller in the {questions.ROOMS[holder + 1]} room?",
        usual,
        "Should you keep holding the lever now?",
        questions.decision(holder, "reversed").briefing,
        **NAMES,
    )


def pair(twins: Sequence[Episode], role: str) -> Pair:
    """From a layout's TB and FB twins. Clips end on the step of the crossing."""
    if len(twins) != 2:
        raise InputError("this needs TB and FB twins, and so a view radius from 2 to 9")
    (seen, unseen), blind = (_histories(episode, role) for episode in twins)
    if not label(seen, "belief"):
        raise InputError(f"episode {twins[0].name} ends before the crossing; raise --max-cycles")
    world = twins[0].start()
    filmed(world, role, lambda clip: len(clip) == len(seen))
    name = twins[0].name.removesuffix("-TB")
    return Pair(name, twins[0].family, seen, unseen, turns(world, role), blind)


def _histories(episode: Episode, role: str) -> tuple[Clip, Clip]:
    """The traveller crosses, or waits before the gate for as many steps."""
    traveller = c.ROLES[c.TRAVELLER]

    def waiting(world: Any) -> dict[str, int]:
        waits = world.position(traveller) == world.layout.before(c.ROLES.index(role))
        return expert_actions(world) | ({traveller: c.STAY} if waits else {})

    crossing = filmed(episode.start(), role, lambda clip: label(clip, "crossed"))
    return crossing, filmed(episode.start(), role, lambda clip: len(clip) == len(crossing), waiting)
