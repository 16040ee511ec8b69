"""One T-maze: its shape, what it shows the walker, and how a seed picks both."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from relay_env.errors import InputError, require_choice, require_int

ROLE = "walker_0"
ARMS = ("left", "right", "ahead")
ACTIONS = ("forward", "left", "right", "back", "scout")
FORWARD, LEFT, RIGHT, BACK, SCOUT = range(5)
ENTER = (LEFT, RIGHT, FORWARD)  # the action that enters each arm
HEADINGS = ((0, -1), (0, 1), (-1, 0))

KINDS = ("cued", "scout", "guess", "override")
RECUES = ("informative", "confirming", "neutral", "absent")
NEUTRAL = len(ARMS)  # a banner's colour is an arm's index, or this

SHORTEST, LONGEST = 6, 9  # steps from the start to the junction
CUE_CELLS = 2  # the cue is in view from this many cells at the start
ARM_LENGTH, RECUE_CELL = 4, 2
SHADES = 3
SIDE = LONGEST + ARM_LENGTH + 3
JUNCTION = (ARM_LENGTH + 1, SIDE // 2)

_SHARES = {"cued": 0.6, "scout": 0.2, "guess": 0.2}  # of the episodes that are no override


class Place(NamedTuple):
    """`depth` counts cells from the junction, along `arm` or (None) down the corridor."""

    arm: int | None
    depth: int
    outward: bool = False
    on_lookout: bool = False

    @property
    def away(self) -> tuple[int, int]:
        """The step, in rows and columns, that leads away from the junction."""
        return (1, 0) if self.arm is None else HEADINGS[self.arm]

    @property
    def cell(self) -> tuple[int, int]:
        """(row, column)."""
        if self.on_lookout:
            return JUNCTION[0] + 1, JUNCTION[1] + 1
        down, across = self.away
        return JUNCTION[0] + down * self.depth, JUNCTION[1] + across * self.depth


AT_JUNCTION = Place(None, 0)
ON_LOOKOUT = Place(None, 0, on_lookout=True)


@dataclass(frozen=True)
class Settings:
    arms: int = 2
    override: float = 0.1
    kind: str | None = None
    recue: str | None = None
    max_cycles: int = 40

    def __post_init__(self) -> None:
        require_int("arms", self.arms, 2, len(ARMS))
        require_int("max_cycles", self.max_cycles, 1)
        require_choice("kind", self.kind, (None, *KINDS))
        require_choice("recue", self.recue, (None, *RECUES))
        if not (isinstance(self.override, int | float) and 0 <= self.override <= 1):
            raise InputError(f"the override fraction must be from 0 to 1, not {self.override!r}")


@dataclass(frozen=True)
class Maze:
    """`shades` gives the wall of each corridor cell, from the junction back to the start.

    `guess` is the arm that the expert tries when it can learn nothing.
    """

    arms: int
    shades: tuple[int, ...]
    goal: int
    kind: str
    cue: int | None
    recue: str
    guess: int

    @property
    def length(self) -> int:
        return len(self.shades)

    @property
    def has_lookout(self) -> bool:
        return self.kind != "guess"

    def recue_in(self, arm: int) -> int | None:
        return {"informative": self.goal, "confirming": arm, "neutral": NEUTRAL}.get(self.recue)

    def banner(self, place: Place) -> int | None:
        """The colour in view from `place`, if there is one."""
        if place.on_lookout:
            return self.goal
        if place.arm is not None:
            return self.recue_in(place.arm) if place.outward and place.depth == RECUE_CELL else None
        return self.cue if not place.outward and self.length - place.depth < CUE_CELLS else None

    def moved(self, place: Place, action: int) -> Place:
        """At the junction the walker always faces as it first did, so that view tells nothing."""
        if place.on_lookout:
            return AT_JUNCTION
        if place == AT_JUNCTION:
            if action in ENTER[: self.arms]:
                return Place(ENTER.index(action), 1, outward=True)
            if action == SCOUT and self.has_lookout:
                return ON_LOOKOUT
        if action not in (FORWARD, BACK) or (place == AT_JUNCTION and action == FORWARD):
            return place
        outward = place.outward != (action == BACK)
        depth = place.depth + (1 if outward else -1)
        if depth == 0:
            return AT_JUNCTION
        return Place(place.arm, min(depth, self.length), outward)


def generate(settings: Settings, seed: int, goal: int | None = None) -> Maze:
    """Each draw has a fixed slot, so mazes of one seed differ only in what was asked to differ."""
    draws = np.random.default_rng(seed).random(7 + LONGEST).tolist()
    size, target, overriding, sort, sign, error, hunch, *walls = draws
    arms, length = settings.arms, SHORTEST + int(size * (LONGEST - SHORTEST + 1))
    shades = [int(draw * SHADES) for draw in walls[: length - 1]]
    # The walls carry the seed's residue, and with it the split: no two splits share a maze.
    shades.append((seed - sum(shades)) % SHADES)
    goal = int(target * arms) if goal is None else require_int("goal", goal, 0, arms - 1)
    usual = (
        "cued" if sort < _SHARES["cued"] else "scout" if sort < 1 - _SHARES["guess"] else "guess"
    )
    kind = settings.kind or ("override" if overriding < settings.override else usual)
    needed = kind in ("guess", "override")
    recue = "informative" if needed else ("informative", "neutral", "absent")[int(sign * 3)]
    cue = {"cued": goal, "override": (goal + 1 + int(error * (arms - 1))) % arms}.get(kind)
    return Maze(arms, tuple(shades), goal, kind, cue, settings.recue or recue, int(hunch * arms))
