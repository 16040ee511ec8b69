"""What the T-maze declares about itself. A family's twins have the goal in each arm in turn."""

from dataclasses import replace

from relay_env.spec import Fact, Label, WorldSpec
from relay_env.tmaze import story
from relay_env.tmaze.maze import ARMS, RECUES, SCOUT
from relay_env.tmaze.parallel import BELIEFS, TMaze


def _fact(arms: int) -> Fact:
    return Fact(BELIEFS[:arms], ARMS[:arms], {"kind": "cued", "recue": "absent"}, RECUES, SCOUT)


SPEC = WorldSpec(
    TMaze,
    labels={
        "belief": Label("the last banner named the left arm"),
        "event": Label("the goal is in the left arm"),
        "knowledge": Label("a banner has named an arm"),
        "unsure": Label("no banner has named an arm yet"),
        **{f"believes_{arm}": Label(f"the last banner said {arm}") for arm in ARMS},
        "remembering": Label("the walker is between the cue and the junction"),
        "approaching": Label("the junction is three steps away"),
        "choosing": Label("the walker has just reached the junction"),
    },
    twins=lambda settings, *_: {ARMS[goal]: {"goal": goal} for goal in range(settings["arms"])},
    baselines=("oracle", "always-no"),
    terms=story.TERMS,
    story=story.told,
    briefing=story.TASK,
    picture_key={
        "pink, blue or green banner": "the goal is left, right or ahead",
        "orange banner": "no information",
        "yellow dot, white arrow": "the goal and the walker, seen from above",
        "ladder": "the way to the lookout",
    },
    fact=_fact(2),
)
THREE_ARMS = replace(SPEC.configured(arms=3), fact=_fact(3))
