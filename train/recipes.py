"""The settings of imitation and of PPO. They are flags too, so this module imports no torch."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from relay_runs.bounds import Checked, Count, LearningRate, OptionalCount, within

if TYPE_CHECKING:
    from relay_env.batches import Batch

DEMONSTRATIONS = 3000
_WARM_UP = 10


@dataclass(frozen=True)
class Schedule(Checked):
    updates: Count = 400
    """Steps of the optimiser."""
    episodes_per_update: Count = 32
    """Demonstrations in each batch."""
    learning_rate: LearningRate = 3e-3
    """Adam's peak rate; it falls to zero along a cosine."""

    def rate(self, step: int) -> float:
        fall = (1 + math.cos(math.pi * step / self.updates)) / 2
        return self.learning_rate * min(1, (step + 1) / _WARM_UP) * fall


@dataclass(frozen=True)
class Recipe(Checked):
    steps: OptionalCount = None
    """Steps to train for, summed over the worlds, and rounded up to whole updates. By default
    600,000 for one role and 1,200,000 for a team."""
    recurrent: bool = False
    """RecurrentPPO, whose LSTM can remember, in place of PPO."""
    shaping: bool = True
    """Where the world offers it, pay for progress and soften failures at first. The last third is
    always the true reward."""
    width: Annotated[int, within(1, 4096)] = 64
    """Units in each layer."""
    rate: LearningRate = 3e-3
    """The first learning rate. It falls to 0."""
    entropy: Annotated[float, within(0, 1)] = 0.02
    """The first weight of the entropy bonus. It falls to 0."""

    def steps_for(self, batch: "Batch") -> int:
        return self.steps or (600_000 if len(batch.roles) == 1 else 1_200_000)
