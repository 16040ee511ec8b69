"""A batch of Relay Chain worlds in which the expert plays some of the roles."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import ArrayLike

from relay_env.batches import role_numbers
from relay_env.chain import codes as c
from relay_env.chain.batch import BatchEnv, Flags, Step, checked_actions
from relay_env.chain.expert import expert
from relay_env.chain.rules import Bytes, Ints


@njit(cache=True)
def _expert(walls: Bytes, places: Ints, states: Ints, scripted: Flags) -> Ints:
    joint = np.zeros((len(states), 3), np.int32)
    for i in range(len(states)):
        for role in range(3):
            if scripted[role]:
                joint[i, role] = expert(walls[i], places[i], states[i], role)
    return joint


class RoleBatch:
    """`BatchEnv` for `roles` alone: actions, observations and labels have one column for each.

    `world` holds further arguments for `BatchEnv`.
    """

    def __init__(self, count: int, roles: Sequence[str] = c.ROLES[:1], **world: Any) -> None:
        self._own = role_numbers(roles, c.ROLES)
        self._batch = BatchEnv(count, **world)
        self.num_envs, self.roles = count, tuple(roles)
        self._scripted = np.array([role not in roles for role in c.ROLES])
        self._started = False

    def reset(self, seed: int | None = None) -> tuple[Bytes, dict[str, Any]]:
        views, labels = self._batch.reset(seed)
        self._started = True
        return views[:, self._own], self._labels(labels)

    def step(self, actions: ArrayLike) -> Step:
        if not self._started:
            raise RuntimeError("call reset() first")
        joint = _expert(*self._batch._worlds, self._scripted)
        joint[:, self._own] = checked_actions(actions, (self.num_envs, len(self.roles)))
        views, rewards, terminated, truncated, info = self._batch.step(joint)
        info |= self._labels(info)
        info["final_obs"] = info["final_obs"][:, self._own]
        info["final_info"] = self._labels(info["final_info"])
        return views[:, self._own], rewards, terminated, truncated, info

    def _labels(self, labels: dict[str, Any]) -> dict[str, Any]:
        return {name: labels[name][:, self._own] for name in c.LABELS}
