"""Action masks for PPO and RecurrentPPO: the policy learns the distribution that it plays by."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn
from torch import Tensor

from relay_env.batches import WorldBatch

_NEVER = -1e8  # as a logit; with infinity, the entropy's gradient would be NaN


class MasksAppended(VecEnvWrapper):
    """Ends each observation with a 1 for every action that is masked, and a 0 for the others.

    So the masks reach the rollout buffer, and the updates see them again. sb3-contrib's own
    MaskablePPO has no recurrent form.
    """

    def __init__(self, venv: VecEnv, batch: WorldBatch) -> None:
        self._batch, self._count = batch, len(batch.actions)
        width = spaces.flatdim(venv.observation_space) + self._count
        super().__init__(venv, spaces.Box(-np.inf, np.inf, (width,), np.float32))

    def _appended(self, inputs: Any) -> Any:
        masked = ~self._batch.allowed().reshape(self.num_envs, -1)
        return np.hstack([inputs, masked], dtype=np.float32)

    def reset(self) -> Any:
        return self._appended(self.venv.reset())

    def step_wait(self) -> VecEnvStepReturn:
        inputs, rewards, ended, infos = self.venv.step_wait()
        for info in filter(None, infos):  # only its value is taken, which no mask changes
            info["terminal_observation"] = np.pad(info["terminal_observation"], (0, self._count))
        return self._appended(inputs), rewards, ended, infos


class MasksTakenOff(BaseFeaturesExtractor):
    """Hands the network its `inputs` numbers, and keeps the masks behind them for `applied`."""

    def __init__(self, observation_space: spaces.Box[Any], inputs: int) -> None:
        super().__init__(observation_space, inputs)

    def forward(self, observations: Tensor) -> Tensor:
        self._masked = observations[:, self.features_dim :] > 0
        return observations[:, : self.features_dim]

    def applied(self, head: object, latent: object, logits: Tensor) -> Tensor:
        """A forward hook for the policy's action head."""
        return logits.masked_fill(self._masked, _NEVER)
