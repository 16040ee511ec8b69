"""A curriculum against learning to do nothing: pay for progress, and make failures cheaper."""

import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from relay_env.spec import Coaching
from relay_env.worlds import DEFAULT, spec_of


class Shaped(VecEnvWrapper):
    """Adds `strength` times this: the rise in the world's potential, and `refund` on a failure.

    Both can change the best policy, so training must end at strength 0. The returns in
    `info["episode"]` stay the true ones. `coaching` is by default that of the default world.
    """

    def __init__(self, venv: VecEnv, refund: float, coaching: Coaching | None = None) -> None:
        super().__init__(venv)
        self.refund, self.strength = refund, 1.0
        self._coaching = coaching or spec_of(DEFAULT).coaching
        self._now = np.zeros(self.num_envs, np.float32)

    def _potential(self, seen: VecEnvObs) -> NDArray[np.float32]:
        potential = self._coaching.potential
        return potential(np.asarray(seen)) if potential else np.zeros(len(seen), np.float32)

    def reset(self) -> VecEnvObs:
        seen = self.venv.reset()
        self._now = self._potential(seen)
        return seen

    def step_wait(self) -> VecEnvStepReturn:
        seen, rewards, ended, infos = self.venv.step_wait()
        before, self._now = self._now, self._potential(seen)
        aid = self._now - before
        if last := [infos[env] for env in np.flatnonzero(ended)]:
            after = self._potential(np.stack([info["terminal_observation"] for info in last]))
            failed = np.array([info["outcome"] in self._coaching.failures for info in last])
            aid[ended] = after - before[ended] + self.refund * failed
        return seen, rewards + self.strength * aid, ended, infos
