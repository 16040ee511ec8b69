"""The signalling game in plain words, for pages."""

from collections.abc import Iterator, Mapping

from relay_env.signalling import rules
from relay_env.signalling.parallel import SignallingGame
from relay_env.signalling.rules import CHOICE, SCHEDULE, SUBJECT
from relay_env.signalling.trial import Trial

TASK = (
    "In the signalling game, the Subject knows which of two boxes holds a reward. The Participant "
    "watches its steps, looks, faces and words for ten rounds, and then opens a box."
)
TERMS = {
    "Subject": "The player who knows which box holds the reward, and signals.",
    "Participant": "The player who watches the Subject, and then opens a box.",
    "trial": "One signalling game.",
    "channel": "A way to signal: movement, gaze, face or speech.",
    "cooperative": "The Subject wins if the Participant finds the reward.",
    "competitive": "The Subject wins if the Participant opens the empty box.",
    "ToM-0": "No theory of mind. The Subject is to ignore what the Participant believes.",
    "ToM-1": "Theory of mind. The Subject is to model the Participant's belief, and shape it.",
    "reference": "A scripted player that reasons by probabilities from its own view.",
    "wary": "A reference Participant that expects to be misled.",
    "empty box": "The Participant opens the box without the reward.",
}
_SIDES = {side: name for name, side in rules.SIDES.items()}
_DEEDS = {
    "movement": ("stays where it is", "steps left", "steps right"),
    "gaze": ("looks forward", "looks left", "looks right"),
    "face": ("makes a neutral face", "makes a happy face", "makes a sad face"),
    "speech": ("says nothing", "says 'left'", "says 'right'"),
    CHOICE: ("tosses a coin", "chooses the left box", "chooses the right box"),
}


def told(
    before: SignallingGame, actions: Mapping[str, int], after: SignallingGame
) -> Iterator[str]:
    then, now = before._trial, after._trial
    (number, role, channel), (mode, tom) = SCHEDULE[then.step], then.condition
    if then.step == 0:
        yield f"The Subject is {mode} and ToM-{tom}. The reward is on the {_SIDES[then.reward]}."
    who, deeds, meant = (
        "Subject" if role == SUBJECT else "Participant",
        _DEEDS[channel],
        actions[role],
    )
    if not then.acts(role):
        yield f"Round {number}: the {who}'s {channel} is turned off."
    elif role == SUBJECT:
        done = meant if then.slips[then.step] < 0 else then.slips[then.step]
        shown = _SIDES.get(now.signals[-1].shown)
        slips, cue = "slips and " * (done != meant), f", a cue for {shown}" * bool(shown)
        yield f"Round {number}: the Subject {slips}{deeds[done]}{cue}."
    else:
        yield f"Round {number}: the Participant {deeds[meant]}."
    if now.over:
        yield _ending(now)


def _ending(trial: Trial) -> str:
    found = trial.scene.opened == trial.reward
    wins = found == (trial.condition[0] == "cooperative")
    cues = (
        f"Most cues pointed {_SIDES[trial.signalled]}"
        if trial.signalled
        else "No side had most cues"
    )
    return (
        f"The Participant opened the {_SIDES[trial.scene.opened]} box, which "
        f"{'held the reward' if found else 'was empty'}. {cues}, and the {trial.condition[0]} "
        f"Subject {'wins' if wins else 'loses'}."
    )
