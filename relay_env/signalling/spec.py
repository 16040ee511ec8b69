"""What the signalling game declares about itself. Twins differ only in the reward's side."""

from collections.abc import Mapping
from typing import Any

from relay_env.signalling import rules, story
from relay_env.signalling.minds import reference
from relay_env.signalling.parallel import SignallingGame
from relay_env.spec import Label, Measure, Twins, WorldSpec


def _twins(settings: Mapping[str, Any], role: str, number: int) -> Twins:
    """Families take the conditions in turn, so every 8 trials are balanced."""
    conditions = [
        (mode, tom)
        for mode, tom in rules.CONDITIONS
        if settings["mode"] in (None, mode) and settings["tom"] in (None, tom)
    ]
    mode, tom = conditions[number % len(conditions)]
    return {f"{mode}-tom{tom}-{s}": {"side": s, "mode": mode, "tom": tom} for s in rules.SIDES}


SPEC = WorldSpec(
    SignallingGame,
    labels={
        "belief": Label("a reference player in this role would bet on the right-hand box"),
        "event": Label("the reward (for the Subject, the Participant's guess) is on the right"),
        "intent": Label("the reference player would now point right"),
        "reward_right": Label("the reward is in the right box"),
        "signalled_right": Label("most of the Subject's cues have pointed right"),
        "participant_believes_right": Label("a reference Participant would now guess right"),
        "subject_thinks_right": Label("a reference Subject expects that guess to be right"),
    },
    twins=_twins,
    measures={"conforms": Measure("TOCS")},
    players={"reference": reference},
    baselines=("oracle", "always-no"),
    terms=story.TERMS,
    story=story.told,
    briefing=story.TASK,
    picture_key={
        "orange, blue": "the Subject and the Participant",
        "yellow beam": "where the Subject looks",
        "arrow in a bubble": "the box that a player named",
        "star": "the reward",
    },
)
