"""Many Relay Chain worlds, stepped in one compiled loop."""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import ArrayLike, NDArray

from relay_env.chain import codes as c
from relay_env.chain.generator import EITHER, Stream, generate
from relay_env.chain.rules import Bytes, Ints, advance, begin
from relay_env.chain.settings import MapSource, Settings, streams
from relay_env.chain.sight import label_all, mark, observe
from relay_env.errors import InputError, require_int

Flags = NDArray[np.bool_]
Step = tuple[Bytes, NDArray[np.float64], Flags, Flags, dict[str, Any]]
MAX_CELLS = 2**27


@njit(cache=True)
def _restart(
    walls: Bytes, places: Ints, states: Ints, stream: Stream, which: Flags, drawn: bool, radius: int
) -> None:
    either = np.full(2, EITHER, np.int32)
    for i in np.flatnonzero(which):
        if drawn:
            generate(stream[i], either, True, radius, walls[i], places[i], states[i])
        else:
            begin(places[i], states[i])


@njit(cache=True)
def _advance(
    walls: Bytes, places: Ints, states: Ints, actions: Ints, radius: int, grace: int, limit: int
) -> NDArray[np.float64]:
    rewards = np.empty(len(states))
    for i in range(len(states)):
        rewards[i] = advance(walls[i], places[i], states[i], actions[i], radius, grace, limit)
    return rewards


@njit(cache=True)
def _survey(walls: Bytes, places: Ints, states: Ints, which: Flags, plans: Bytes) -> None:
    """A world's plan is its whole grid in sight, with nobody on it."""
    for i in np.flatnonzero(which):
        plans[i] = 0
        observe(walls[i], places[i], states[i], 0, 0, False, plans[i])
        plans[i, :, :, c.AGENTS] = 0
        plans[i, :, :, c.SIGHT] = c.SEEN


@njit(cache=True)
def _observe(plans: Bytes, places: Ints, states: Ints, radius: int) -> tuple[Bytes, Flags]:
    """As `sight.observe_all`, but each plan is marked once and then masked for each role.

    A cell's four channels are handled as one word, in loops that the compiler can vectorise.
    """
    count, rows, cols, _ = plans.shape
    views = np.empty((count, 3, rows, cols, 4), np.uint8)
    labels = np.empty((count, 3, 3), np.bool_)
    whole = np.empty((rows, cols, 4), np.uint8)
    cells = whole.reshape(-1).view(np.uint32)
    planned = plans.reshape(count, 4 * rows * cols).view(np.uint32)
    words = views.reshape(count, 3, 4 * rows * cols).view(np.uint32)
    ys = (np.arange(rows * cols) // cols).astype(np.int32)
    xs = (np.arange(rows * cols) % cols).astype(np.int32)
    for i in range(count):
        for k in range(rows * cols):
            cells[k] = planned[i, k]
        mark(places[i], states[i], whole)
        for role in range(3):
            row, col = states[i, c.ROW + role], states[i, c.COL + role]
            for k in range(rows * cols):
                distance = np.int32(abs(np.int32(ys[k] - row)) + abs(np.int32(xs[k] - col)))
                words[i, role, k] = cells[k] * (distance <= radius)
            views[i, role, row, col, c.SIGHT] = c.SELF
        label_all(places[i], states[i], radius, labels[i])
    return views, labels


class BatchEnv:
    """Many worlds with symbolic observations. World i is `parallel_env` seeded with seed + i.

    A world that ends starts again in the same step. `info["final_obs"]` and
    `info["final_info"]` then hold the last observations and labels of the worlds that ended, in
    the order of `np.flatnonzero(terminated | truncated)`.

    Args:
        count: How many worlds.
        layout: A text map or its path, for all worlds. With None, each episode draws its own.
        view_radius: How far a role sees, in rows plus columns.
        grace: Steps from a crossing until a held lever springs back; None for never.
        max_cycles: Steps until the timeout.
    """

    roles = c.ROLES

    def __init__(
        self,
        count: int,
        layout: MapSource = None,
        *,
        view_radius: int = 5,
        grace: int | None = 8,
        max_cycles: int = 96,
    ) -> None:
        self._settings = Settings.checked(layout, view_radius, grace, max_cycles)
        rows, cols = self._settings.shape
        self.num_envs = require_int("the number of worlds", count, 1, MAX_CELLS // (rows * cols))
        walls = np.zeros((count, rows, cols), np.uint8)
        places = np.zeros((count, len(c.MARKS), 2), np.int32)
        if (fixed := self._settings.layout) is not None:
            walls[:], places[:] = fixed.walls, fixed.places
        self._worlds = (walls, places, np.zeros((count, c.STATE_SIZE), np.int32))
        self._plans = np.zeros((count, rows, cols, 4), np.uint8)
        self._streams = streams(None, count)
        self._started = False

    def reset(self, seed: int | None = None) -> tuple[Bytes, dict[str, Any]]:
        """Observations (count, 3, rows, columns, 4), and each label as (count, 3)."""
        if seed is not None:
            self._streams = streams(seed, self.num_envs)
        self._started = True
        return self._restart(np.ones(self.num_envs, np.bool_))

    def step(self, actions: ArrayLike) -> Step:
        """Observations, the teams' rewards (count,), terminated, truncated, and info."""
        if not self._started:
            raise RuntimeError("call reset() first")
        settings = self._settings
        joint = checked_actions(actions, (self.num_envs, 3))
        rewards = _advance(*self._worlds, joint, settings.radius, settings.grace, settings.limit)
        outcomes = self._worlds[2][:, c.OUTCOME].copy()
        ended, truncated = outcomes != c.RUNNING, outcomes == c.TIMEOUT
        plans, places, states = (array[ended] for array in (self._plans, *self._worlds[1:]))
        final_views, final_labels = _observe(plans, places, states, settings.radius)
        views, info = self._restart(ended)
        info["outcome"] = np.array(c.OUTCOMES)[outcomes]
        info["final_obs"], info["final_info"] = final_views, _named(final_labels)
        return views, rewards, ended & ~truncated, truncated, info

    def _restart(self, which: Flags) -> tuple[Bytes, dict[str, Any]]:
        radius = self._settings.radius
        _restart(*self._worlds, self._streams, which, self._settings.layout is None, radius)
        _survey(*self._worlds, which, self._plans)
        views, labels = _observe(self._plans, *self._worlds[1:], radius)
        return views, _named(labels)


def checked_actions(actions: ArrayLike, shape: tuple[int, int]) -> Ints:
    """The actions in the form that the compiled loops take, which check no bounds."""
    wanted = f"actions must be integers of shape {shape}"
    try:
        found = np.asarray(actions)
    except ValueError:
        raise InputError(f"{wanted}, with as many for every world") from None
    if found.shape != shape or found.dtype.kind not in "iu":
        raise InputError(f"{wanted}, not {found.dtype} of shape {found.shape}")
    if found.min() < 0 or found.max() > c.RELEASE:
        raise InputError(f"actions must be from 0 to 5, not {found.min()} to {found.max()}")
    return np.ascontiguousarray(found, np.int32)


def _named(labels: Flags) -> dict[str, Any]:
    return {name: labels[..., index] for index, name in enumerate(c.LABELS)}
