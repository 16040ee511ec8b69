"""Many witness worlds, stepped in one compiled loop."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import ArrayLike, NDArray

from relay_env.batches import Flags, Step, checked_actions, role_numbers
from relay_env.chain.generator import EITHER, Stream
from relay_env.chain.rules import Bytes, Ints
from relay_env.chain.settings import streams
from relay_env.errors import require_int
from relay_env.witness import codes as w
from relay_env.witness import rules, sight
from relay_env.witness.generator import FIT, generate, splits_of
from relay_env.witness.settings import DELAY, Settings

_MOST_WORLDS = 2**22


@njit(cache=True)
def _restart(
    events: Bytes,
    states: Ints,
    stream: Stream,
    splits: NDArray[np.int64],
    which: Flags,
    settings: Settings,
) -> None:
    wanted = EITHER, settings.moves, EITHER, EITHER
    for i in np.flatnonzero(which):
        generate(stream[i], splits[i], settings, wanted, events[i], states[i])
        splits[i] = FIT


@njit(cache=True)
def _advance(
    events: Bytes, states: Ints, own: Ints, actions: Ints, settings: Settings
) -> NDArray[np.float64]:
    rewards, joint = np.empty(actions.shape), np.empty(2, np.int32)
    for i in range(len(states)):
        for role in range(2):
            joint[role] = rules.expert(states[i], role, settings)
        for column, role in enumerate(own):
            joint[role] = actions[i, column]
        paid = rules.advance(events[i], states[i], joint[0], joint[1], settings)
        for column, role in enumerate(own):
            rewards[i, column] = paid[role]
    return rewards


@njit(cache=True)
def _observe(states: Ints, own: Ints, settings: Settings) -> Bytes:
    views = np.zeros((len(states), len(own), *w.SHAPE), np.uint8)
    for i in range(len(states)):
        for column, role in enumerate(own):
            sight.observe(states[i], role, settings, True, views[i, column])
    return views


class WitnessBatch:
    """`count` witness worlds with symbolic observations. World i is `Witness` seeded with seed + i.

    Actions, observations, rewards and labels have a column for each of `roles`, and the expert
    plays a role that is left out. A world that ends starts again in the same step, and
    `info["final_obs"]` then holds its last observations. The settings are those of `Witness`.
    """

    world = "witness"

    def __init__(
        self,
        count: int,
        roles: Sequence[str] = w.ROLES,
        *,
        delay: int = DELAY,
        moves: int | None = None,
        rule: str = "help",
        ask: str | None = None,
        max_cycles: int | None = None,
        way: str = "leaves",
        harder: str | None = None,
        longest_delay: int | None = None,
        classic: bool = False,
    ) -> None:
        self._settings = Settings.checked(
            delay, longest_delay, moves, rule, ask, max_cycles, way, harder, classic
        )
        self._own = np.array(role_numbers(roles, w.ROLES), np.int32)
        self.num_envs = require_int("the number of worlds", count, 1, _MOST_WORLDS)
        self.roles = tuple(roles)
        self._events = np.zeros((count, w.MOST_EVENTS), np.uint8)
        self._states = np.zeros((count, w.STATE_SIZE), np.int32)
        self._streams, self._splits = streams(None, count), np.full(count, FIT, np.int64)
        self._started = False

    def reset(self, seed: int | None = None) -> tuple[Bytes, dict[str, Any]]:
        """Observations (count, roles, 5, 5, 4), and the three facts, each as (count, roles)."""
        if seed is not None:
            self._streams = streams(seed, self.num_envs)
            self._splits = splits_of(self._streams)
        self._started = True
        return self._restart(np.ones(self.num_envs, np.bool_))

    def step(self, actions: ArrayLike) -> Step:
        """Observations, rewards (count, roles), terminated, truncated, and info."""
        if not self._started:
            raise RuntimeError("call reset() first")
        own = checked_actions(actions, (self.num_envs, len(self.roles)), len(w.ACTIONS))
        rewards = _advance(self._events, self._states, self._own, own, self._settings)
        outcomes = self._states[:, w.OUTCOME].copy()
        ended, truncated = outcomes != w.RUNNING, outcomes == w.TIMEOUT
        final = _observe(self._states[ended], self._own, self._settings)
        views, info = self._restart(ended)
        info |= {"outcome": np.array(w.OUTCOMES)[outcomes], "final_obs": final}
        return views, rewards, ended & ~truncated, truncated, info

    def _restart(self, which: Flags) -> tuple[Bytes, dict[str, Any]]:
        states, settings = self._states, self._settings
        _restart(self._events, states, self._streams, self._splits, which, settings)
        facts = states[:, : len(w.FACTS), None].astype(np.bool_).repeat(len(self.roles), axis=2)
        labels = {name: facts[:, index] for index, name in enumerate(w.FACTS)}
        return _observe(states, self._own, settings), labels
