"""What PPO needs to learn Relay Chain and its recall variant, in which doing nothing is safe."""

import numpy as np
from numpy.typing import NDArray

from relay_env.chain import codes as c
from relay_env.chain import features as f
from relay_env.spec import Coaching

PER_CELL = 0.05
FAR = 7  # cells: what a target in the fog counts as


def potential(seen: f.Features) -> NDArray[np.float32]:
    """Minus the way that a role still has to walk, as far as its own features (..., WIDTH) tell."""
    cells = np.minimum(seen[..., f.TARGET + f.DISTANCE] * f.DISTANCE_UNIT, FAR)
    cells = np.where(seen[..., f.TARGET + f.SEEN], cells, FAR)
    first, second = seen[..., f.STAGE], seen[..., f.STAGE + 1]
    traveller = cells + (FAR + 1) * (2 * first + second)
    way = np.where(seen[..., f.ROLE + c.TRAVELLER], traveller, cells * first)
    return np.asarray(-PER_CELL * way, np.float32)


COACHING = Coaching(
    features=f.features,
    symbols=(*c.CHANNEL_MAX[: c.SIGHT], c.SELF + 1),  # one more, for recall's bell
    potential=potential,
    failures=(c.OUTCOMES[c.EARLY_RELEASE], c.OUTCOMES[c.CLOSED_GATE]),
    # A larger refund teaches a team to fail at once, and a holder without memory to release at
    # every bell. But where memory can be learnt, blind releases must stay worth trying until it is.
    refund=0.6,
    memory_refund=1.3,
)
