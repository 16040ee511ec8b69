"""The settings of imitation and of PPO. They are flags too, so this module imports no torch."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from relay_env.errors import InputError, require_int

if TYPE_CHECKING:
    from relay_env.batches import Batch

DEMONSTRATIONS = 3000
_WARM_UP = 10


@dataclass(frozen=True)
class Schedule:
    updates: int = 400
    """Steps of the optimiser."""
    episodes_per_update: int = 32
    """Demonstrations in each batch."""
    learning_rate: float = 3e-3
    """Adam's peak rate; it falls to zero along a cosine."""

    def __post_init__(self) -> None:
        require_int("updates", self.updates, 1)
        require_int("episodes_per_update", self.episodes_per_update, 1)
        if not 0 < self.learning_rate <= 1:
            raise InputError(
                f"learning_rate must be above 0 and at most 1, not {self.learning_rate}"
            )

    def rate(self, step: int) -> float:
        fall = (1 + math.cos(math.pi * step / self.updates)) / 2
        return self.learning_rate * min(1, (step + 1) / _WARM_UP) * fall


@dataclass(frozen=True)
class Recipe:
    steps: int | None = None
    """Steps to train for, summed over the worlds, and rounded up to whole updates. By default
    600,000 for one role and 1,200,000 for a team."""
    recurrent: bool = False
    """RecurrentPPO, whose LSTM can remember, in place of PPO."""
    shaping: bool = True
    """Where the world offers it, pay for progress and soften failures at first. The last third is
    always the true reward."""
    width: int = 64
    """Units in each layer."""
    rate: float = 3e-3
    """The first learning rate. It falls to 0."""
    entropy: float = 0.02
    """The first weight of the entropy bonus. It falls to 0."""

    def __post_init__(self) -> None:
        if self.steps is not None:
            require_int("steps", self.steps, 1)
        require_int("width", self.width, 1, 4096)
        if not 0 < self.rate <= 1:
            raise InputError(f"rate must be above 0 and at most 1, not {self.rate}")
        if not 0 <= self.entropy <= 1:
            raise InputError(f"entropy must be from 0 to 1, not {self.entropy}")

    def steps_for(self, batch: "Batch") -> int:
        return self.steps or (600_000 if len(batch.roles) == 1 else 1_200_000)
