"""A curriculum against learning to do nothing: pay for progress, and make failures cheaper."""

import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from relay_env import features as f
from relay_env.chain import codes as c

PER_CELL = 0.05
FAR = 7  # cells: what a target in the fog counts as
_FAILURES = (c.OUTCOMES[c.EARLY_RELEASE], c.OUTCOMES[c.CLOSED_GATE])


def potential(seen: f.Features) -> NDArray[np.float32]:
    """Minus the way that a role still has to walk, as far as its own features (..., WIDTH) tell."""
    cells = np.minimum(seen[..., f.TARGET + f.DISTANCE] * f.DISTANCE_UNIT, FAR)
    cells = np.where(seen[..., f.TARGET + f.SEEN], cells, FAR)
    first, second = seen[..., f.STAGE], seen[..., f.STAGE + 1]
    traveller = cells + (FAR + 1) * (2 * first + second)
    way = np.where(seen[..., f.ROLE + c.TRAVELLER], traveller, cells * first)
    return np.asarray(-PER_CELL * way, np.float32)


class Shaped(VecEnvWrapper):
    """Adds `strength` times this: the rise in the potential, and `refund` on either failure.

    Both can change the best policy, so training must end at strength 0. The returns in
    `info["episode"]` stay the true ones.
    """

    def __init__(self, venv: VecEnv, refund: float) -> None:
        super().__init__(venv)
        self.refund, self.strength = refund, 1.0
        self._now = np.zeros(self.num_envs, np.float32)

    def reset(self) -> VecEnvObs:
        seen = np.asarray(self.venv.reset())
        self._now = potential(seen)
        return seen

    def step_wait(self) -> VecEnvStepReturn:
        seen, rewards, ended, infos = self.venv.step_wait()
        before, self._now = self._now, potential(np.asarray(seen))
        aid = self._now - before
        if last := [infos[env] for env in np.flatnonzero(ended)]:
            after = potential(np.stack([info["terminal_observation"] for info in last]))
            failed = np.array([info["outcome"] in _FAILURES for info in last])
            aid[ended] = after - before[ended] + self.refund * failed
        return seen, rewards + self.strength * aid, ended, infos
