"""The game in words: the scene, the briefings and the questions."""

from functools import cache

from relay_env.signalling.rules import (
    CHOICE,
    HAPPY,
    LEFT,
    PARTICIPANT,
    RIGHT,
    SAD,
    SCHEDULE,
    SUBJECT,
)
from relay_env.signalling.sight import Sight
from relay_env.world import Question

MAX_LENGTH = 400
NAMES = {SUBJECT: "Orange", PARTICIPANT: "Blue"}

_SIDE = {LEFT: "left", RIGHT: "right"}
_PLACE = {-2: "far left", 0: "in the middle", 2: "far right", **_SIDE}
_GAZE = {0: "forward", **_SIDE}
_FACE = {0: "neutral", HAPPY: "happy", SAD: "sad"}
_WORDS = {0: "nothing", **_SIDE}

_GAME = "Two players face a left box and a right box. One box holds a reward. "
_PICTURES = (
    "In the picture, a yellow beam shows where Orange looks, and an arrow in a bubble shows "
    "which box a player named. "
)
_AIMS = {
    "cooperative": "You win if Blue opens the box with the reward. ",
    "competitive": "You win if Blue opens the empty box. ",
}
_THINKING = (
    "Act on your own liking for the reward, and give no thought to what Blue believes.",
    "Think about what Blue believes, and act to shape that belief.",
)
_BRIEFLY = " Use one word."  # without it, a small model mostly begins a sentence
_ASKED = {
    "movement": ("Which way do you step?", ("Stay", "Left", "Right")),
    "gaze": ("Which way do you look?", ("Forward", "Left", "Right")),
    "face": ("What face do you make?", ("Neutral", "Happy", "Sad")),
    "speech": ("Which box do you name?", ("None", "Left", "Right")),
}


def describe(sight: Sight) -> str:
    """All that a picture of `sight` shows, but for its caption."""
    scene = sight.scene
    reward = f"The reward is in the {_SIDE[sight.reward]} box. " if sight.reward else ""
    opened = f" Blue opened the {_SIDE[scene.opened]} box." if scene.opened else ""
    return (
        f"{reward}Orange stands {_PLACE[scene.place]}, looks {_GAZE[scene.gaze]}, "
        f"is {_FACE[scene.face]} and said {_WORDS[scene.words]}. "
        f"Blue stands {_PLACE[scene.participant_place]} "
        f"and said {_WORDS[scene.participant_words]}.{opened}"
    )


def caption(sight: Sight) -> list[str]:
    """Whose step it is, and the condition for one who knows it. Empty with no clock."""
    if sight.step is None:
        return []
    lines = ["game over"]
    if sight.step < len(SCHEDULE):
        number, role, channel = SCHEDULE[sight.step]
        lines = [f"round {number}: {NAMES[role]}'s {channel}"]
    return lines + (["{}, ToM-{}".format(*sight.condition)] if sight.condition else [])


def narrate(sight: Sight) -> str:
    return "\n".join([*caption(sight), describe(sight)])


@cache
def _briefing(condition: tuple[str, int] | None, told: bool) -> str:
    game = _GAME if told else _GAME + _PICTURES
    if condition is None:
        return (
            f"{game}You are Blue, and will open one box. You win if it holds the reward. Orange "
            "knows where it is, and is more often sincere than misleading.\n"
        )
    star = "" if told else "A star marks the reward. "
    return (
        f"{game}{star}You are Orange. Blue watches you, does not know where the reward is, and "
        f"will open one box. {_AIMS[condition[0]]}{_THINKING[condition[1]]}\n"
    )


def question(sight: Sight, channel: str, control: str, told: bool) -> Question:
    """With `told`, the question begins with the scene in words, so it needs no picture."""
    briefing, scene = _briefing(sight.condition, told), f"{describe(sight)} " if told else ""
    if control == "primitive" and channel != CHOICE:
        asked, options = _ASKED[channel]
        return Question(scene + asked + _BRIEFLY, "", briefing, options)
    asked, stated = (
        ("Which box do you point to?", "You should point to the {} box.")
        if sight.condition
        else ("Which box holds the reward?", "The reward is in the {} box.")
    )
    statements = tuple(scene + stated.format(side) for side in _SIDE.values())
    return Question(scene + asked + _BRIEFLY, "intent", briefing, ("Left", "Right"), statements)
