"""Many worlds in step: what a batch offers, and a plain one for a world with no compiled form."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from relay_env.errors import InputError, require_choice, require_int
from relay_env.spec import Episode, WorldSpec
from relay_env.world import Turn, World, expert_action

Flags = NDArray[np.bool_]
Step = tuple[NDArray[Any], NDArray[np.float64], Flags, Flags, dict[str, Any]]
"""Observations (count, roles, ...), rewards (count,) or (count, roles), terminated, truncated, and
an info with each world's `outcome`, and the `final_obs` of those that ended. Where roles can end
differently, `outcome` is (count, roles), and so is the info's own `truncated`."""

_EPISODES_AT_ONCE = 1024
_SEARCHED = 64  # episodes in which a role's first question is looked for


class Batch(Protocol):
    """Many worlds in step, such as `BatchEnv`. It may also name its `world`, if that is not the
    default one, and declare its `actions` by name and that it `needs_memory`."""

    num_envs: int

    @property
    def roles(self) -> Sequence[str]: ...

    def reset(self, seed: int | None = None) -> tuple[NDArray[Any], dict[str, Any]]: ...

    def step(self, actions: ArrayLike) -> Step: ...


def role_numbers(roles: Sequence[str], known: Sequence[str]) -> list[int]:
    """The place of each of `roles` among a world's own."""
    if isinstance(roles, str) or not roles or len(set(roles)) != len(roles):
        raise InputError(f"roles must be a list of different roles, not {roles!r}")
    for role in roles:
        require_choice("role", role, known)
    return [known.index(role) for role in roles]


def checked_actions(actions: ArrayLike, shape: tuple[int, int], count: int) -> NDArray[np.int32]:
    """Actions from 0 to `count` - 1, as compiled loops take them, which check no bounds."""
    wanted = f"actions must be integers of shape {shape}"
    try:
        found = np.asarray(actions)
    except ValueError:
        raise InputError(f"{wanted}, with as many for every world") from None
    if found.shape != shape or found.dtype.kind not in "iu":
        raise InputError(f"{wanted}, not {found.dtype} of shape {found.shape}")
    if found.min() < 0 or found.max() >= count:
        span = f"{found.min()} to {found.max()}"
        raise InputError(f"actions must be from 0 to {count - 1}, not {span}")
    return np.ascontiguousarray(found, np.int32)


class WorldBatch:
    """Any world as a batch, stepped one by one. It plays episodes of the `fit` split.

    An action is the number of an option of the role's turn. One that is not `allowed` counts as
    the first that is. The expert plays the roles left out, or chance where there is none.
    """

    def __init__(self, world: WorldSpec, count: int, roles: Sequence[str]) -> None:
        role_numbers(roles, world.roles)
        self.world, self.roles = world, tuple(roles)
        self.num_envs = require_int("the number of worlds", count, 1)
        self._worlds: list[World] = []
        self._rng, self._waiting = np.random.default_rng(0), list[Episode]()
        self._turns: list[list[Turn]] = []
        self.actions = self._options()
        self._rng = np.random.default_rng()

    def _options(self) -> tuple[str, ...]:
        """The options of the first role's first question. An episode may end before its turn."""
        for episode in self.world.episodes(_SEARCHED, "fit"):
            world = episode.start()
            while world.agents:
                if question := world.turn(self.roles[0], "primitive").question:
                    return question.options
                world.step({role: self._partner(world, role) for role in world.agents})
        raise InputError(
            f"{self.roles[0]} has nothing to decide in {_SEARCHED} episodes of {self.world.name}"
        )

    def _started(self) -> World:
        if not self._waiting:
            seed = int(self._rng.integers(2**48))
            drawn = self.world.episodes(_EPISODES_AT_ONCE, "fit", seed, self.roles[0])
            self._waiting = [drawn[i] for i in self._rng.permutation(len(drawn))]
        return self._waiting.pop().start()

    def _partner(self, world: World, role: str) -> int:
        if (action := expert_action(world, role)) is not None:
            return action
        return int(self._rng.choice(world.turn(role, "decision").legal_actions))

    def _turn(self, world: World, role: str) -> Turn:
        turn = world.turn(role, "primitive")
        if turn.question and len(turn.actions) != len(self.actions):
            raise InputError(
                f"one policy needs as many options at every turn, and {self.world.name} offers "
                f"{len(self.actions)} and {len(turn.actions)}; mask some with Turn.allowed"
            )
        return turn

    def _go_on_with(self, worlds: list[World]) -> None:
        self._worlds = worlds
        self._turns = [[self._turn(world, role) for role in self.roles] for world in worlds]

    def allowed(self) -> Flags:
        """(count, roles, options): what may be chosen now. All may, where nothing is asked."""
        anything = (True,) * len(self.actions)
        return np.array([[turn.allowed or anything for turn in turns] for turns in self._turns])

    def _views(self, worlds: Sequence[World]) -> NDArray[Any]:
        arrays = [world.view(role).array for world in worlds for role in self.roles]
        if len(shapes := {array.shape for array in arrays}) > 1:
            raise InputError(
                f"one policy needs observations of one shape, and {self.world.name} gives "
                f"{' and '.join(map(str, sorted(shapes)[:2]))}"
            )
        return np.reshape(arrays, (len(worlds), len(self.roles), *shapes.pop()))

    def reset(self, seed: int | None = None) -> tuple[NDArray[Any], dict[str, Any]]:
        if seed is not None:
            self._rng = np.random.default_rng(require_int("seed", seed, 0))
        self._waiting = []
        self._go_on_with([self._started() for _ in range(self.num_envs)])
        return self._views(self._worlds), {}

    def step(self, actions: ArrayLike) -> Step:
        if not self._worlds:
            raise RuntimeError("call reset() first")
        shape = self.num_envs, len(self.roles)
        rewards, truncated, outcomes = np.zeros(shape), np.zeros(shape, np.bool_), []
        for i, options in enumerate(checked_actions(actions, shape, len(self.actions)).tolist()):
            world = self._worlds[i]
            chosen = dict(zip(self.roles, map(_action, self._turns[i], options), strict=True))
            _, paid, _, cut, infos = world.step(
                {
                    role: chosen[role] if role in chosen else self._partner(world, role)
                    for role in world.agents
                }
            )
            rewards[i], truncated[i] = ([part[role] for role in chosen] for part in (paid, cut))
            outcomes.append([infos[role].get("outcome", "") for role in chosen])
        ended, last = np.array([not world.agents for world in self._worlds]), self._worlds
        self._go_on_with([world if world.agents else self._started() for world in last])
        views = self._views([*self._worlds, *(world for world in last if not world.agents)])
        info = {"outcome": np.array(outcomes), "truncated": truncated}
        info["final_obs"], cut_short = views[self.num_envs :], np.asarray(truncated.any(axis=1))
        return views[: self.num_envs], rewards, ended & ~cut_short, cut_short, info


def _action(turn: Turn, option: int) -> int:
    if turn.question and (turn.allowed is None or turn.allowed[option]):
        return turn.actions[option]
    return turn.legal_actions[0]
