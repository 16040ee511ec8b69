"""What a player is given, and its form as an array. Pictures and words are made from it alone."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from relay_env.signalling.rules import CHANNELS, CONDITIONS, LEFT, RIGHT, SCHEDULE, Scene

_OFFSETS = (2, 1, 1, 1, 1, 1, 1)  # they make a scene's fields count from 0
_REWARDS = (0, LEFT, RIGHT)
_CONDITIONS = (None, *CONDITIONS)
HIGH = (*(2 * offset for offset in _OFFSETS), *(1,) * len(CHANNELS), 2, 4, len(SCHEDULE) + 1)


class Sight(NamedTuple):
    """`reward` is 0 and `condition` is None for the Participant. `step` is None with no clock."""

    scene: Scene
    channels: tuple[str, ...]
    reward: int = 0
    condition: tuple[str, int] | None = None
    step: int | None = None

    def array(self) -> NDArray[np.uint8]:
        entries = [
            *(value + offset for value, offset in zip(self.scene, _OFFSETS, strict=True)),
            *(channel in self.channels for channel in CHANNELS),
            _REWARDS.index(self.reward),
            _CONDITIONS.index(self.condition),
            0 if self.step is None else self.step + 1,
        ]
        return np.array(entries, np.uint8)

    @classmethod
    def read(cls, array: NDArray[np.uint8]) -> "Sight":
        *entries, reward, condition, clock = array.tolist()
        scene, flags = entries[: len(_OFFSETS)], entries[len(_OFFSETS) :]
        return cls(
            Scene(*(value - offset for value, offset in zip(scene, _OFFSETS, strict=True))),
            tuple(channel for channel, on in zip(CHANNELS, flags, strict=True) if on),
            _REWARDS[reward],
            _CONDITIONS[condition],
            clock - 1 if clock else None,
        )
