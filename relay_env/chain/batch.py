"""Many Relay Chain worlds, stepped in one compiled loop."""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import ArrayLike, NDArray

from relay_env import batches
from relay_env.batches import Flags, Step
from relay_env.chain import codes as c
from relay_env.chain.generator import EITHER, Stream, generate
from relay_env.chain.rules import Bytes, Ints, advance, begin, in_place
from relay_env.chain.settings import MapSource, Settings, streams
from relay_env.chain.sight import label_all, mark, observe
from relay_env.errors import require_int

Floats = NDArray[np.float64]
Numbers = NDArray[np.intp]
Words = NDArray[np.uint32]
MAX_CELLS = 2**27
_OUTCOMES = np.array(c.OUTCOMES)


@njit(cache=True)
def _draw(
    walls: Bytes, places: Ints, states: Ints, which: Numbers, streams: Stream, radius: int
) -> None:
    either = np.full(2, EITHER, np.int32)
    for i in which:
        generate(streams[i], either, True, radius, walls[i], places[i], states[i])


@in_place
def _begin(places: Ints, states: Ints, which: Numbers) -> None:
    for i in which:
        begin(places[i], states[i])


@in_place
def _advance(
    walls: Bytes, places: Ints, states: Ints, actions: Ints, rules: tuple[int, ...], out: Floats
) -> None:
    radius, grace, limit = rules
    for i in range(len(states)):
        out[i] = advance(walls[i], places[i], states[i], actions[i], radius, grace, limit)


@in_place
def _survey(walls: Bytes, places: Ints, states: Ints, which: Numbers, plans: Bytes) -> None:
    """A world's plan is its whole grid in sight, with nobody on it. It must be zeroed before."""
    for i in which:
        observe(walls[i], places[i], states[i], 0, 0, False, plans[i])
        for row in range(plans.shape[1]):
            for col in range(plans.shape[2]):
                plans[i, row, col, c.AGENTS], plans[i, row, col, c.SIGHT] = 0, c.SEEN


def _masks(rows: int, cols: int, radius: int) -> Words:
    """For each column: all bits set at the cells in sight, on a grid that reaches rows - 1 rows
    above and below the viewer. A slice of it is the mask for a viewer in any row."""
    viewer, down, across = np.ogrid[:cols, 1 - rows : rows, :cols]
    in_sight = abs(down) + abs(across - viewer) <= radius
    return np.where(in_sight, 0xFFFFFFFF, 0).astype(np.uint32).reshape(cols, -1)


@in_place
def _observe(
    world: tuple[Bytes, Ints, Ints],
    which: Numbers,
    radius: int,
    words: tuple[Words, Words, Words],
    views: Bytes,
    labels: Flags,
) -> None:
    """As `sight.observe_all`, but each plan is marked once and then masked for each role.

    In `words` a cell's four channels are one number, so that the compiler can vectorise the loop.
    """
    (plans, places, states), (cells, masks, seen) = world, words
    _, rows, cols, _ = plans.shape
    for k, i in enumerate(which):
        plan, state = cells[i], states[i]
        mark(places[i], state, plans[i])
        for role in range(3):
            row, col = state[c.ROW + role], state[c.COL + role]
            mask, view = masks[col, (rows - 1 - row) * cols :], seen[k, role]
            for cell in range(len(plan)):
                view[cell] = plan[cell] & mask[cell]
            views[k, role, row, col, c.SIGHT] = c.SELF
        for role in range(3):
            plans[i, state[c.ROW + role], state[c.COL + role], c.AGENTS] = 0
        label_all(places[i], state, radius, labels[k])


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
        self._masks = _masks(rows, cols, self._settings.radius)
        self._all = np.arange(count)
        self._streams = streams(None, count)
        self._started = False

    def reset(self, seed: int | None = None) -> tuple[Bytes, dict[str, Any]]:
        """Observations (count, 3, rows, columns, 4), and each label as (count, 3)."""
        if seed is not None:
            self._streams = streams(seed, self.num_envs)
        self._started = True
        return self._restart(self._all)

    def step(self, actions: ArrayLike) -> Step:
        """Observations, the teams' rewards (count,), terminated, truncated, and info."""
        if not self._started:
            raise RuntimeError("call reset() first")
        settings = self._settings
        joint = checked_actions(actions, (self.num_envs, 3))
        rewards = np.empty(self.num_envs)
        _advance(*self._worlds, joint, (settings.radius, settings.grace, settings.limit), rewards)
        outcomes = self._worlds[2][:, c.OUTCOME].copy()
        ended, truncated = np.flatnonzero(outcomes != c.RUNNING), outcomes == c.TIMEOUT
        final_views, final_labels = self._observe(ended)
        views, info = self._restart(ended)
        info["outcome"] = _OUTCOMES.take(outcomes)
        info["final_obs"], info["final_info"] = final_views, final_labels
        return views, rewards, (outcomes != c.RUNNING) & ~truncated, truncated, info

    def _restart(self, which: Numbers) -> tuple[Bytes, dict[str, Any]]:
        if self._settings.layout is None:
            _draw(*self._worlds, which, self._streams, self._settings.radius)
        else:
            _begin(*self._worlds[1:], which)
        self._plans[which] = 0
        _survey(*self._worlds, which, self._plans)
        return self._observe(self._all)

    def _observe(self, which: Numbers) -> tuple[Bytes, dict[str, Any]]:
        count, rows, cols, _ = self._plans.shape
        views = np.empty((len(which), 3, rows, cols, 4), np.uint8)
        labels = np.empty((len(which), 3, 3), np.bool_)
        cells = self._plans.view(np.uint32).reshape(count, rows * cols)
        seen = views.view(np.uint32).reshape(len(which), 3, rows * cols)
        world, words = (self._plans, *self._worlds[1:]), (cells, self._masks, seen)
        _observe(world, which, self._settings.radius, words, views, labels)
        return views, {name: labels[..., index] for index, name in enumerate(c.LABELS)}


def checked_actions(actions: ArrayLike, shape: tuple[int, int]) -> Ints:
    """The actions in the form that the compiled loops take, which check no bounds."""
    return batches.checked_actions(actions, shape, len(c.ACTIONS))
