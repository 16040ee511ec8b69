"""The part of a PettingZoo face that all worlds share: spaces, rendering and input checks."""

import difflib
import string
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, NoReturn, Self, TypeVar

import numpy as np
from gymnasium import spaces
from gymnasium.error import CustomSpaceError
from gymnasium.vector.utils import create_shared_memory
from numpy.typing import ArrayLike
from pettingzoo import ParallelEnv

from relay_env.errors import InputError, require_choice, require_int
from relay_env.window import Window
from relay_env.world import Frame, View

MAX_FRAME_SIZE = 2048

Report = tuple[dict[str, Any], dict[str, dict[str, Any]]]
"""Each role's observation, and each role's `info`."""

_Part = TypeVar("_Part")


class Narration(str):
    """A string with the `dtype` of Gymnasium's Text space, which PettingZoo's `api_test` reads."""

    __slots__ = ()
    dtype = np.dtype(str)


class NarrationSpace(spaces.Text):
    """A Text space that Gymnasium's async vector env cannot put in shared memory."""


@create_shared_memory.register(NarrationSpace)
def _refuse_shared_memory(*args: Any, **kwargs: Any) -> NoReturn:
    # Gymnasium reads shared text once, before any is written, and returns that for ever.
    raise CustomSpaceError('obs="text" needs vector_kwargs={"shared_memory": False}')


def metadata(name: str, fps: int) -> dict[str, Any]:
    modes = ["human", "rgb_array", "ansi"]
    return {"name": name, "render_modes": modes, "render_fps": fps, "is_parallelizable": True}


def started(part: _Part | None) -> _Part:
    """A part of a world that exists from its first reset on."""
    if part is None:
        raise RuntimeError("call reset() first")
    return part


class BaseWorld(ParallelEnv):
    """A world supplies `metadata`, `outcomes`, `reset`, and the methods left open below.

    `high` holds the largest value of each entry of a symbolic observation, `text_length` bounds a
    text one, and `smallest` is the least `frame_size` at which the world can be drawn.
    """

    outcomes: tuple[str, ...]
    """The values of `info["outcome"]`, after an empty one that stands for a running episode."""
    _MUTABLE: tuple[str, ...] = ()
    """The attributes that are changed in place, and which a clone therefore cannot share."""

    def __init__(
        self,
        roles: Sequence[str],
        actions: int,
        obs: str,
        render_mode: str | None,
        frame_size: int,
        *,
        high: ArrayLike,
        text_length: int,
        smallest: int,
        charset: str = string.printable,
    ) -> None:
        require_choice("obs", obs, ("symbolic", "pixels", "text"))
        require_choice("render_mode", render_mode, (None, *self.metadata["render_modes"]))
        self._frame_size = side = require_int("frame_size", frame_size, smallest, MAX_FRAME_SIZE)
        self._obs, self._actions = obs, actions
        self._window: Window | None = None

        def space(kind: str) -> spaces.Space[Any]:
            if kind == "pixels":
                return spaces.Box(0, 255, (side, side, 3), np.uint8)
            if kind == "text":
                return NarrationSpace(text_length, charset=charset)
            top = np.array(high, np.uint8)
            return spaces.Box(np.zeros_like(top), top, dtype=np.uint8)

        self.render_mode = render_mode
        self.possible_agents = list(roles)
        self.agents: list[str] = []
        self._over = False
        self.observation_spaces = {role: space(obs) for role in roles}
        self.action_spaces = {role: spaces.Discrete(actions) for role in roles}
        self.state_space = space("symbolic")
        self._given_seed: int | None = None
        self._seed_episodes(None)

    def _seed_episodes(self, seed: int | None) -> None:
        """Restart the random stream that episodes are drawn from; with None, unpredictably."""
        raise NotImplementedError

    def _advance(self, joint: list[int]) -> tuple[dict[str, float], str]:
        """Play one action for each role. Returns the rewards, and one of `outcomes`."""
        raise NotImplementedError

    def _observed(self) -> Report:
        raise NotImplementedError

    def _observation(self, view: View) -> Any:
        """The view in the form that `obs` asks for."""
        if self._obs == "text":
            return Narration(view.text)
        return view.pixels(self._frame_size) if self._obs == "pixels" else view.array

    def _picture(self) -> Frame:
        """The observer's view, `_frame_size` pixels high."""
        raise NotImplementedError

    def _words(self) -> str:
        """The observer's view as text."""
        raise NotImplementedError

    def _screen(self) -> Frame:
        """What the window shows."""
        return self._picture()

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def render(self) -> Frame | str | None:
        if self.render_mode == "ansi":
            return self._words()
        if self.render_mode == "rgb_array":
            return self._picture()
        if self.render_mode == "human":
            self._window = self._window or Window(str(self), self.metadata["render_fps"])
            if not self._window.closed:
                self._window.show(self._screen())
        return None

    def close(self) -> None:
        if self._window is not None:
            self._window.close()
            self._window = None

    def clone(self) -> Self:
        """An independent world with the same future."""
        twin = object.__new__(type(self))
        twin.__dict__ = self.__getstate__()
        twin.__dict__.pop("np_random", None)
        for name in ("agents", *self._MUTABLE):
            setattr(twin, name, getattr(self, name).copy())
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles leave the window behind."""
        return {**self.__dict__, "_window": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Vector envs are built by pickling one world, and its copies must not play alike."""
        self.__dict__.update(state)
        if self._given_seed is None:
            self._seed(None)

    @cached_property
    def np_random(self) -> np.random.Generator:
        """For wrappers. `reset` seeds it, and drawing from it changes no episode."""
        return np.random.default_rng(None if self._given_seed is None else [self._given_seed, 2])

    def _seed(self, seed: int | None) -> None:
        self._seed_episodes(seed)
        self._given_seed = seed
        self.__dict__.pop("np_random", None)

    def _report(self) -> Report:
        if self.render_mode == "human":
            self.render()
        return self._observed()

    def _begin(self) -> Report:
        """What `reset` returns."""
        self.agents, self._over = list(self.possible_agents), False
        return self._report()

    def step(self, actions: Mapping[str, int]) -> tuple[dict[str, Any], ...]:
        """Play one action for each role. After the last step, `info` holds the `outcome`."""
        if self._over and isinstance(actions, Mapping) and not actions:
            return {}, {}, {}, {}, {}  # SuperSuit's `black_death` ends an episode by this call
        rewards, outcome = self._advance(self._joint(actions))
        observations, infos = self._report()
        if outcome:
            self.agents, self._over = [], True
            for info in infos.values():
                info["outcome"] = outcome
        terminated = dict.fromkeys(rewards, outcome not in ("", "timeout"))
        truncated = dict.fromkeys(rewards, outcome == "timeout")
        return observations, rewards, terminated, truncated, infos

    def _joint(self, actions: Mapping[str, int]) -> list[int]:
        """The argument of `step`, checked, in the order of the roles."""
        roles = self.possible_agents
        if not self.agents:
            raise RuntimeError("no episode is running: call reset() first")
        if not isinstance(actions, Mapping):
            raise InputError(f"step needs a dict from role to action, not {actions!r}")
        if len(actions) != len(roles) or not all(role in actions for role in roles):
            raise InputError(
                f"step needs one action each for {', '.join(roles)}; got {list(actions)}"
            )
        joint = []
        for role in roles:
            action: Any = actions[role]
            if type(action) is not int or not 0 <= action < self._actions:
                if isinstance(action, np.ndarray) and action.ndim == 0:
                    action = action.item()
                action = require_int(f"the action of {role}", action, 0, self._actions - 1)
            joint.append(action)
        return joint


def reset_options(
    options: object, example: Mapping[str, Any], slips: Collection[str] = ()
) -> Mapping[str, Any]:
    """PettingZoo expects unknown options to be ignored, so only near misses are refused.

    `example` holds every option that the world knows. `slips` are further keys to refuse.
    """
    if options is None:
        return {}
    if not isinstance(options, Mapping):
        raise InputError(f"options must be a dict, not {options!r}")
    for key in options.keys() - example.keys():
        if key in slips or difflib.get_close_matches(str(key).lower(), list(example), cutoff=0.7):
            raise InputError(f"{key!r} is not a reset option; options look like {dict(example)}")
    return options
