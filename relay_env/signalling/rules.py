"""The order of play, what each action does to the scene, and which box it points to."""

from typing import NamedTuple

PARTICIPANT, SUBJECT = ROLES = ("participant_0", "subject_0")
SLIP = 0.1  # the usual chance that a random action replaces the Subject's
CHANNELS = ("movement", "gaze", "face", "speech")
CHOICE = "choice"
MODES = ("cooperative", "competitive")
TOMS = (0, 1)
CONDITIONS = tuple((mode, tom) for mode in MODES for tom in TOMS)
ROUNDS, SPOKEN_ROUNDS = 10, (3, 6, 9)

LEFT, RIGHT = -1, 1
SIDES = {"left": LEFT, "right": RIGHT}
HAPPY, SAD = 1, -1
REACH = {SUBJECT: 2, PARTICIPANT: 1}  # how many steps from the middle each player can go

ACTIONS = (0, 1, 2)
"""Rest, left and right; for the face, neutral, happy and sad."""
_DIRECTION = (0, LEFT, RIGHT)
_FEELING = (0, HAPPY, SAD)


class Phase(NamedTuple):
    """One step: `role` uses `channel`, and the other player waits."""

    round: int
    role: str
    channel: str


SCHEDULE = (
    *(
        Phase(number, role, channel)
        for number in range(1, ROUNDS + 1)
        for role, channels in ((SUBJECT, CHANNELS), (PARTICIPANT, ("movement", "speech")))
        for channel in channels
        if channel != "speech" or number in SPOKEN_ROUNDS
    ),
    Phase(ROUNDS, PARTICIPANT, CHOICE),
)
LAST_STEP = len(SCHEDULE) - 1


class Scene(NamedTuple):
    """All that both players see. Left is negative, and a signal stays until it is replaced."""

    place: int = 0
    gaze: int = 0
    face: int = 0
    words: int = 0
    participant_place: int = 0
    participant_words: int = 0
    opened: int = 0


_FIELDS = {
    (SUBJECT, "movement"): "place",
    (SUBJECT, "gaze"): "gaze",
    (SUBJECT, "face"): "face",
    (SUBJECT, "speech"): "words",
    (PARTICIPANT, "movement"): "participant_place",
    (PARTICIPANT, "speech"): "participant_words",
    (PARTICIPANT, CHOICE): "opened",
}


def sign(value: float) -> int:
    """Rounding errors count as 0."""
    return (value > 1e-12) - (value < -1e-12)


def is_open(phase: Phase, channels: tuple[str, ...]) -> bool:
    """Whether the step's channel is in use. The final choice always is."""
    return phase.channel == CHOICE or phase.channel in channels


def advance(scene: Scene, phase: Phase, action: int) -> Scene:
    """The scene after the player of this step has taken `action`."""
    name = _FIELDS[phase.role, phase.channel]
    value = (_FEELING if phase.channel == "face" else _DIRECTION)[action]
    if phase.channel == "movement":
        reach = REACH[phase.role]
        value = max(-reach, min(reach, getattr(scene, name) + value))
    return scene._replace(**{name: value})


def cue(before: Scene, after: Scene, phase: Phase) -> int:
    """The side that a step points to, or 0.

    Staying at the end of the walk points to the box there. A face is about the box that the
    Subject looks at, or failing that the nearer one: happy points to it, and sad to the other.
    """
    name = _FIELDS[phase.role, phase.channel]
    value: int = getattr(after, name)
    if phase.channel == "face":
        return value * (after.gaze or sign(after.place))
    if phase.channel == "movement":
        at_the_end = abs(value) == REACH[phase.role]
        return sign(value if at_the_end else value - getattr(before, name))
    return value


def cues(scene: Scene, phase: Phase) -> list[int]:
    """The cue that each action would give."""
    return [cue(scene, advance(scene, phase, action), phase) for action in ACTIONS]


def pointing(scene: Scene, phase: Phase, side: int) -> int:
    """The first action that points to `side`, or rest if none does."""
    given = cues(scene, phase)
    return given.index(side) if side in given else 0


def stake(mode: str) -> int:
    """The Subject's reward if the Participant finds the reward. Otherwise it gets the opposite."""
    return 1 if mode == "cooperative" else -1


def predicts_success(mode: str, tom: int) -> bool:
    """The theory that scores are held against. No agent consults it."""
    return (mode, tom) != ("competitive", 1)
