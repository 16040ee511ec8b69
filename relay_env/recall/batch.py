"""Many recall worlds, stepped in one compiled loop."""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import ArrayLike, NDArray

from relay_env.chain import codes as c
from relay_env.chain.batch import MAX_CELLS, Flags, Step, checked_actions
from relay_env.chain.generator import EITHER, SIDE, Stream
from relay_env.chain.rules import Bytes, Ints
from relay_env.chain.settings import streams
from relay_env.errors import require_int
from relay_env.recall import rules

Worlds = tuple[Bytes, Ints, Ints, Ints]


@njit(cache=True)
def _restart(worlds: Worlds, stream: Stream, which: Flags, radius: int) -> None:
    walls, places, states, scripts = worlds
    for i in np.flatnonzero(which):
        rules.generate(stream[i], EITHER, radius, walls[i], places[i], states[i], scripts[i])


@njit(cache=True)
def _advance(
    worlds: Worlds, actions: Ints, settings: tuple[int, int, int, int], skip: bool
) -> NDArray[np.float64]:
    walls, places, states, scripts = worlds
    rewards = np.zeros(len(states))
    for i in range(len(states)):
        state, script = states[i], scripts[i]
        rewards[i] = rules.advance(walls[i], places[i], state, script, actions[i, 0], *settings)
        while skip and state[c.STEP] > script[rules.BELL_AT] and state[c.OUTCOME] == c.RUNNING:
            rewards[i] += rules.advance(walls[i], places[i], state, script, c.STAY, *settings)
    return rewards


@njit(cache=True)
def _observe(worlds: Worlds, which: Flags, radius: int) -> Bytes:
    walls, places, states, scripts = worlds
    views = np.zeros((which.sum(), 1, SIDE, SIDE, 4), np.uint8)
    for number, i in enumerate(np.flatnonzero(which)):
        rules.observe(walls[i], places[i], states[i], scripts[i], radius, True, views[number, 0])
    return views


class RecallBatch:
    """`count` recall worlds, in the form of `BatchEnv` with one role and no labels.

    Nothing that the holder does after answering the bell matters. With `skip_ending`, that step
    plays out the episode and pays all its remaining reward, so the return is the same.
    """

    roles = rules.ROLES
    needs_memory = True

    def __init__(
        self,
        count: int,
        *,
        view_radius: int = 5,
        grace: int = 8,
        max_cycles: int = 96,
        delay: int = rules.DELAY,
        skip_ending: bool = False,
    ) -> None:
        self._settings = rules.Settings.checked(None, view_radius, grace, max_cycles, delay)
        self.num_envs = require_int("the number of worlds", count, 1, MAX_CELLS // SIDE**2)
        self._worlds = (
            np.zeros((count, SIDE, SIDE), np.uint8),
            np.zeros((count, len(c.MARKS), 2), np.int32),
            np.zeros((count, c.STATE_SIZE), np.int32),
            np.zeros((count, rules.SCRIPT_SIZE), np.int32),
        )
        self._streams = streams(None, count)
        self._all = np.ones(count, np.bool_)
        self._skip, self._started = bool(skip_ending), False

    def reset(self, seed: int | None = None) -> tuple[Bytes, dict[str, Any]]:
        if seed is not None:
            self._streams = streams(seed, self.num_envs)
        self._started = True
        return self._restart(self._all), {}

    def step(self, actions: ArrayLike) -> Step:
        if not self._started:
            raise RuntimeError("call reset() first")
        own = checked_actions(actions, (self.num_envs, 1))
        radius, grace, limit, delay = self._settings
        rewards = _advance(self._worlds, own, (radius, grace, limit, delay), self._skip)
        outcomes = self._worlds[2][:, c.OUTCOME]
        ended, truncated = outcomes != c.RUNNING, outcomes == c.TIMEOUT
        final = _observe(self._worlds, ended, radius)
        info = {"outcome": np.array(c.OUTCOMES)[outcomes], "final_obs": final}
        return self._restart(ended), rewards, ended & ~truncated, truncated, info

    def _restart(self, which: Flags) -> Bytes:
        _restart(self._worlds, self._streams, which, self._settings.radius)
        return _observe(self._worlds, self._all, self._settings.radius)
