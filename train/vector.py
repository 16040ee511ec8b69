"""A batch of worlds as a Stable-Baselines3 VecEnv."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from agents.encoding import Encoding
from relay_env import View, WorldSpec
from relay_env.batches import Batch, WorldBatch
from relay_env.errors import require_choice
from relay_env.outside.world import OutsideWorld
from relay_env.worlds import DEFAULT, spec_of

_FIRST_STREAM = 2**62  # every split's families lie below 2**50
_SAMPLE = 8192  # steps of random play, in which the world's symbols are to show


class BatchVecEnv(VecEnv):
    """Each role of each world is one env, so one policy learns all of the batch's roles.

    Env `i * len(roles) + r` is role r in world i. An env's info is empty until its episode ends;
    then it has `outcome` and the keys that SB3 reads. Whatever the seed, no world starts from the
    seed of a test or validation episode.

    Args:
        batch: The worlds.
        obs: `symbolic` for their arrays. `features` for those that the world declares, or else
            an `Encoding` of the symbols that show in random play.
        world: Describes them; by default the batch's own `world`.
        encoding: Takes the place of that `Encoding`, as a stored policy's must.
    """

    render_mode = None

    def __init__(
        self,
        batch: Batch,
        obs: str = "features",
        world: WorldSpec | None = None,
        encoding: Encoding | None = None,
    ) -> None:
        require_choice("obs", obs, ("features", "symbolic"))
        self.batch, self.world = batch, spec_of(world or getattr(batch, "world", DEFAULT))
        self._roles: Any = np.tile(batch.roles, batch.num_envs)
        self._returns = np.zeros((batch.num_envs, len(batch.roles)))
        self._lengths = np.zeros(batch.num_envs, np.int64)
        game: Any = self.world.prototype
        coaching, role = self.world.coaching, batch.roles[0]
        self.action_count = len(getattr(batch, "actions", ())) or int(game.action_space(role).n)
        is_encoded = obs == "features" and not coaching.features
        self.encoding = (encoding or self._sampled()) if is_encoded else None
        self._features = (self.encoding or coaching.features) if obs == "features" else None
        shape = self._encoded(batch.reset()[0]).shape[1:]
        space: spaces.Box[Any]
        if obs == "symbolic":
            high = np.full(shape, coaching.symbols or game.observation_space(role).high, np.uint8)
            space = spaces.Box(np.zeros_like(high), high, dtype=np.uint8)
        else:
            space = spaces.Box(-np.inf if self.encoding else 0, np.inf, shape, np.float32)
        super().__init__(len(self._roles), space, spaces.Discrete(self.action_count))

    def _sampled(self) -> Encoding:
        batch, rng = self.batch, np.random.default_rng(0)
        shape = max(1, _SAMPLE // batch.num_envs), *self._returns.shape
        first = batch.reset(_FIRST_STREAM)[0]
        later = [
            batch.step(self._legal(joint, rng))[0]
            for joint in rng.integers(self.action_count, size=shape)
        ]
        arrays = np.reshape([first, *later], (-1, *first.shape[2:]))
        return Encoding.of(arrays, batch.roles, self._declared())

    def _legal(self, joint: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
        """`joint`, with each masked action drawn again among the legal ones."""
        if isinstance(self.batch, WorldBatch):
            allowed = self.batch.allowed()
            for place in np.ndindex(joint.shape):
                if not allowed[place][joint[place]]:
                    joint[place] = rng.choice(np.flatnonzero(allowed[place]))
        return joint

    def _declared(self) -> list[range | None]:
        """The choices that an outside env's observation space declares alike for all the roles."""
        world = self.world.episodes(1, "fit")[0].start()
        if not isinstance(world, OutsideWorld):
            return []
        by_entry = zip(*map(world.symbols, self.batch.roles), strict=True)
        return [values[0] if len(set(values)) == 1 else None for values in by_entry]

    def _encoded(self, views: NDArray[Any]) -> NDArray[Any]:
        views = views.reshape(-1, *views.shape[2:])
        return self._features(views, self._roles[: len(views)]) if self._features else views

    def encode(self, views: Sequence[View], roles: Sequence[str]) -> NDArray[Any]:
        """Observations as this env gives them: the `encode` of `agents.sb3.from_sb3`."""
        arrays = np.stack([view.array for view in views])
        return self._features(arrays, roles) if self._features else arrays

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
        rewards, outcomes, cut_short = (
            np.broadcast_to(part.reshape(len(part), -1), self._returns.shape)
            for part in (rewards, np.asarray(info["outcome"]), info.get("truncated", truncated))
        )
        self._returns += rewards
        self._lengths += 1
        ended, team = terminated | truncated, len(self.batch.roles)
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        finals = iter(self._encoded(info["final_obs"]))
        for world in np.flatnonzero(ended).tolist():
            for role, total in enumerate(self._returns[world].tolist()):
                infos[world * team + role] = {
                    "outcome": str(outcomes[world, role]),
                    "TimeLimit.truncated": bool(cut_short[world, role]),
                    "episode": {"r": total, "l": int(self._lengths[world])},
                    "terminal_observation": next(finals),
                }
        self._returns[ended], self._lengths[ended] = 0, 0
        return self._encoded(views), rewards.astype(np.float32).ravel(), ended.repeat(team), infos

    def close(self) -> None:
        """A batch holds nothing that needs closing."""

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise NotImplementedError("a batch has no separate envs on which to set attributes")

    def env_method(self, method_name: str, *args: Any, **kwargs: Any) -> list[Any]:
        raise NotImplementedError("a batch has no separate envs on which to call methods")

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
