"""A whole world in one file: `--world examples/doors.py:SPEC`.

A guide walks through one of two doors, and out of sight. Some steps later a follower must choose.
"""

from typing import Any

import gymnasium
import numpy as np

from relay_env import Label, Measure, Question, Turn, WorldSpec
from relay_env.pairs import Quiz, pair_at

STAY, LEFT, RIGHT = range(3)
GAME = "A white guide walks through the left or the right door. Later the doors turn green. "
QUESTION = Question("Do you take the right door?", "belief", GAME + "Follow the guide.")


class Doors(gymnasium.Env):
    """`delay` steps pass between the guide's leaving and the choice. Following pays 1."""

    action_space = gymnasium.spaces.Discrete(3)
    observation_space = gymnasium.spaces.Box(0, 255, (32, 32, 3), np.uint8)

    def __init__(self, delay: int = 2) -> None:
        self.delay = delay

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.floor, side = self.np_random.integers(20, 90, 3), self.np_random.integers(2)
        self.went_right, self.steps = bool((options or {}).get("right", side)), 0
        return self.picture(), {}

    def step(self, action: int) -> Any:
        over, self.steps = self.steps > self.delay, self.steps + 1
        self.followed = action == (RIGHT if self.went_right else LEFT)
        return self.picture(), float(over and self.followed), over, False, {}

    def picture(self) -> np.ndarray:
        frame = np.full((32, 32, 3), self.floor, np.uint8)
        frame[:12, 2:12] = frame[:12, 20:30] = (0, 200, 0) if self.steps > self.delay else 130
        if self.steps == 0:
            left = 21 if self.went_right else 3
            frame[12:20, left : left + 8] = 255
        return frame


def decision(env: Doors, role: str) -> Turn | None:
    return Turn(QUESTION, (LEFT, RIGHT)) if env.steps > env.delay else None


def expert(env: Doors, role: str) -> int:
    return STAY if env.steps <= env.delay else RIGHT if env.went_right else LEFT


SPEC = WorldSpec(
    Doors,
    actions=("stay", "left", "right"),
    briefing=QUESTION.briefing,
    expert=expert,
    decision=decision,
    labels={
        "belief": Label("the guide took the right door", lambda env, role: env.went_right),
        "choosing": Label("the doors are green", lambda env, role: env.steps > env.delay),
    },
    measures={"followed": Measure("followed the guide", read=lambda env, role: env.followed)},
    twins={"right": {"right": True}, "left": {"right": False}},
    quiz=lambda role: Quiz.of(
        "Did the guide take the right door?",
        QUESTION,
        "Do you take the left door?",
        GAME + "Avoid the guide.",
    ),
    pair=pair_at("choosing"),
    picture_key={"white square": "the guide", "green doors": "the moment to choose"},
)
