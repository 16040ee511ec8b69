"""A batch of worlds as a Stable-Baselines3 VecEnv."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from relay_env.chain import codes as c
from relay_env.chain.batch import Step
from relay_env.chain.rules import Bytes
from relay_env.errors import require_choice
from relay_env.features import WIDTH, features
from relay_env.recall.rules import CHANNEL_MAX

_FIRST_STREAM = 2**62  # every split's families lie below 2**50


class Batch(Protocol):
    """Many worlds in step, such as `BatchEnv`. It may also declare its `actions` by name, where
    they are not the chain's, and `needs_memory`."""

    num_envs: int

    @property
    def roles(self) -> Sequence[str]: ...

    def reset(self, seed: int | None = None) -> tuple[Bytes, dict[str, Any]]: ...

    def step(self, actions: ArrayLike) -> Step: ...


class BatchVecEnv(VecEnv):
    """Each role of each world is one env, so one policy learns all of the batch's roles.

    Env `i * len(roles) + r` is role r in world i. `obs` is `features` or `symbolic`. An env's info
    is empty until its episode ends; then it has `outcome` and the keys that SB3 reads. Whatever
    the seed, no world starts from the seed of a test, fit or validation episode.
    """

    render_mode = None

    def __init__(self, batch: Batch, obs: str = "features") -> None:
        require_choice("obs", obs, ("features", "symbolic"))
        self.batch, self._obs = batch, obs
        self.action_count = len(getattr(batch, "actions", c.ACTIONS))
        self._roles = np.tile(batch.roles, batch.num_envs)
        self._returns = np.zeros(batch.num_envs)
        self._lengths = np.zeros(batch.num_envs, np.int64)
        space: spaces.Space[Any] = spaces.Box(0, np.inf, (WIDTH,), np.float32)
        if obs == "symbolic":
            high = np.full(batch.reset()[0].shape[2:], CHANNEL_MAX, np.uint8)
            space = spaces.Box(np.zeros_like(high), high, dtype=np.uint8)
        super().__init__(len(self._roles), space, spaces.Discrete(self.action_count))

    def _encoded(self, views: Bytes) -> NDArray[Any]:
        views = views.reshape(-1, *views.shape[2:])
        return features(views, self._roles[: len(views)]) if self._obs == "features" else views

    def reset(self) -> NDArray[Any]:
        # World i takes this seed + i, so neighbouring seeds must first be spread apart.
        spread = int(np.random.default_rng(self._seeds[0]).integers(_FIRST_STREAM // 2))
        self._reset_seeds()
        self._returns[:], self._lengths[:] = 0, 0
        return self._encoded(self.batch.reset(_FIRST_STREAM + spread)[0])

    def step_async(self, actions: NDArray[Any]) -> None:
        self._actions = np.reshape(actions, (self.batch.num_envs, -1))

    def step_wait(self) -> VecEnvStepReturn:
        views, rewards, terminated, truncated, info = self.batch.step(self._actions)
        self._returns += rewards
        self._lengths += 1
        ended, team = terminated | truncated, len(self.batch.roles)
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        finals = iter(self._encoded(info["final_obs"]))
        for world in np.flatnonzero(ended).tolist():
            ending = {
                "outcome": str(info["outcome"][world]),
                "episode": {"r": float(self._returns[world]), "l": int(self._lengths[world])},
                "TimeLimit.truncated": bool(truncated[world]),
            }
            for env in range(world * team, (world + 1) * team):
                infos[env] = {**ending, "terminal_observation": next(finals)}
        self._returns[ended], self._lengths[ended] = 0, 0
        shared = rewards.astype(np.float32).repeat(team)
        return self._encoded(views), shared, ended.repeat(team), infos

    def close(self) -> None:
        """A batch holds nothing but arrays."""

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise NotImplementedError("a batch has no separate envs on which to set attributes")

    def env_method(self, method_name: str, *args: Any, **kwargs: Any) -> list[Any]:
        raise NotImplementedError("a batch has no separate envs on which to call methods")

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
