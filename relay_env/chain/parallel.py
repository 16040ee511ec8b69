"""Relay Chain as a PettingZoo parallel env, and as a `World`."""

import copy
import difflib
import string
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from relay_env.chain import codes as c
from relay_env.chain import generator, questions, rules, sight, text
from relay_env.chain.drawing import draw
from relay_env.chain.layout import Layout, distance
from relay_env.chain.settings import MAX_STEPS, MapSource, Settings, streams
from relay_env.errors import InputError, require_choice, require_int
from relay_env.window import Window
from relay_env.world import Frame, Turn, View

MAX_FRAME_SIZE = 2048
_OPTIONS = ("access", "stiff")
_ACCESS = {"TB": generator.TB, "FB": generator.FB, None: generator.EITHER}


class RelayChain(ParallelEnv):
    """Two holders keep two gates open, in turn, for a traveller. docs/world.md has the rules.

    `reset` takes two options for generated layouts: `access`, such as `{"holder_0": "FB"}`, picks
    a twin of the seed's layout, and `stiff=False` makes gates yield at the first try.
    """

    metadata: dict[str, Any] = {  # noqa: RUF012
        "name": "relay_chain_v0",
        "render_modes": ["human", "rgb_array", "ansi"],
        "render_fps": 6,
        "is_parallelizable": True,
    }

    def __init__(
        self,
        layout: MapSource = None,
        obs: str = "symbolic",
        view_radius: int = 5,
        grace: int | None = 8,
        max_cycles: int = 96,
        render_mode: str | None = None,
        *,
        frame_size: int = 256,
    ) -> None:
        require_choice("obs", obs, ("symbolic", "pixels", "text"))
        require_choice("render_mode", render_mode, (None, *self.metadata["render_modes"]))
        self._settings = Settings.checked(layout, view_radius, grace, max_cycles)
        self._shape = (*self._settings.shape, len(c.CHANNEL_MAX))
        smallest = 4 * max(self._settings.shape)
        self._frame_size = require_int("frame_size", frame_size, smallest, MAX_FRAME_SIZE)
        self._obs = obs
        self.render_mode = render_mode
        self.possible_agents = list(c.ROLES)
        self.agents: list[str] = []
        self.observation_spaces = {role: self._space(obs) for role in c.ROLES}
        self.action_spaces = {role: spaces.Discrete(len(c.ACTIONS)) for role in c.ROLES}
        self.state_space = self._space("symbolic")
        self._stream = streams(None, 1)[0]
        self._state = np.zeros(c.STATE_SIZE, np.int32)
        self._layout: Layout | None = None
        self._labels: list[list[bool]] = []
        self._delays: list[int | None] = [None, None]
        self._early = [False, False]
        self._window: Window | None = None

    def _space(self, obs: str) -> spaces.Space[Any]:
        if obs == "pixels":
            return spaces.Box(0, 255, (self._frame_size, self._frame_size, 3), np.uint8)
        if obs == "text":
            length = self._shape[0] * (self._shape[1] + 1) + text.MAX_LEGEND
            return spaces.Text(length, charset=string.printable)
        high = np.broadcast_to(np.array(c.CHANNEL_MAX, np.uint8), self._shape)
        return spaces.Box(np.zeros_like(high), high.copy(), dtype=np.uint8)

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    @property
    def max_cycles(self) -> int:
        return self._settings.limit

    @max_cycles.setter
    def max_cycles(self, limit: int) -> None:
        # PettingZoo's own tools assign to this.
        limit = require_int("max_cycles", limit, 1, MAX_STEPS)
        self._settings = replace(self._settings, limit=limit)

    @property
    def layout(self) -> Layout:
        """The current layout. `str(env.layout)` is its text map."""
        if self._layout is None:
            raise RuntimeError("call reset() first")
        return self._layout

    def reset(
        self, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
        options = _checked_options(options)
        access = self._wanted_access(options.get("access", {}))
        if seed is not None:
            self._stream = streams(seed, 1)[0]
        if self._settings.layout is None:
            walls = np.empty(self._settings.shape, np.uint8)
            places = np.empty((len(c.MARKS), 2), np.int32)
            stiff, radius = bool(options.get("stiff", True)), self._settings.radius
            generator.generate(self._stream, access, stiff, radius, walls, places, self._state)
            self._layout = Layout(walls, places)
        else:
            self._layout = self._settings.layout
            rules.begin(self._layout.places, self._state)
        self.agents = list(c.ROLES)
        self._delays, self._early = [None, None], [False, False]
        return self._report()

    def _wanted_access(self, wanted: object) -> rules.Ints:
        if not isinstance(wanted, Mapping):
            raise InputError(f"access must look like {{'holder_0': 'TB'}}, not {wanted!r}")
        if wanted and self._settings.layout is not None:
            raise InputError("a text map has no twins: leave out `access`, or leave out `layout`")
        for role, access in wanted.items():
            require_choice("a role in access", role, c.ROLES[:2])
            require_choice("access", access, ("TB", "FB"))
        return np.array([_ACCESS[wanted.get(role)] for role in c.ROLES[:2]], np.int32)

    def step(self, actions: Mapping[str, int]) -> tuple[dict[str, Any], ...]:
        if not self.agents:
            raise RuntimeError("no episode is running: call reset() first")
        joint = _joint(actions)
        for holder in range(2):
            if self._state[c.GRIP + holder] == c.HELD:
                crossed, saw, _ = self._labels[holder]
                releases = bool(joint[holder] == c.RELEASE)
                if saw:
                    self._delays[holder] = (self._delays[holder] or 0) + (not releases)
                self._early[holder] = releases and not crossed
        layout, settings = self.layout, self._settings
        reward = rules.advance(
            layout.walls,
            layout.places,
            self._state,
            joint,
            settings.radius,
            settings.grace,
            settings.limit,
        )
        observations, infos = self._report()
        outcome = int(self._state[c.OUTCOME])
        if outcome != c.RUNNING:
            self.agents = []
            for info in infos.values():
                info["outcome"] = c.OUTCOMES[outcome]
        return (
            observations,
            dict.fromkeys(c.ROLES, reward),
            dict.fromkeys(c.ROLES, outcome not in (c.RUNNING, c.TIMEOUT)),
            dict.fromkeys(c.ROLES, outcome == c.TIMEOUT),
            infos,
        )

    def _report(self) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
        layout = self.layout
        views = np.zeros((3, *self._shape), np.uint8)
        labels = np.empty((3, 3), np.bool_)
        sight.observe_all(
            layout.walls, layout.places, self._state, self._settings.radius, views, labels
        )
        self._labels = labels.tolist()
        observations: dict[str, Any] = {role: views[i] for i, role in enumerate(c.ROLES)}
        if self._obs == "pixels":
            observations = {
                role: draw(view, self._frame_size) for role, view in observations.items()
            }
        elif self._obs == "text":
            observations = {role: text.narrate(view, role) for role, view in observations.items()}
        if self.render_mode == "human":
            self.render()
        return observations, {role: self._info(i) for i, role in enumerate(c.ROLES)}

    def _info(self, role: int) -> dict[str, bool]:
        return dict(zip(c.LABELS, self._labels[role], strict=True))

    def _cells(self, role: int, fog: bool) -> rules.Bytes:
        layout, cells = self.layout, np.zeros(self._shape, np.uint8)
        sight.observe(
            layout.walls, layout.places, self._state, role, self._settings.radius, fog, cells
        )
        return cells

    def state(self) -> rules.Bytes:
        """The whole grid, in the form of a symbolic observation in which every cell is seen."""
        cells = self._cells(0, fog=False)
        cells[..., c.SIGHT] = c.SEEN
        return cells

    def render(self) -> Frame | str | None:
        """The observer's view. In the window, each agent's own view stands beside it."""
        if self.render_mode == "ansi":
            return text.describe(self.state())
        if self.render_mode == "rgb_array":
            return draw(self.state(), self._frame_size)
        if self.render_mode == "human":
            self._window = self._window or Window("Relay Chain", self.metadata["render_fps"])
            if not self._window.closed:
                own = np.vstack([self.view(role).pixels(self._frame_size) for role in c.ROLES])
                self._window.show(np.hstack([draw(self.state(), len(own)), own]))
        return None

    def close(self) -> None:
        if self._window is not None:
            self._window.close()
            self._window = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_window": None}

    def clone(self) -> Self:
        """An independent world with the same future. Spaces and the layout are shared."""
        twin = copy.copy(self)
        twin._state, twin._stream = self._state.copy(), self._stream.copy()
        twin.agents = list(self.agents)
        twin._delays, twin._early = list(self._delays), list(self._early)
        return twin

    def position(self, role: str) -> tuple[int, int]:
        """(row, column)."""
        index = self._index(role)
        return int(self._state[c.ROW + index]), int(self._state[c.COL + index])

    def view(self, role: str, fog: bool = True) -> View:
        return View(self._cells(self._index(role), fog), draw)

    def labels(self, role: str) -> dict[str, bool]:
        """The labels in `info`, the world's `event`, the three CARD axes, and `near_gate`."""
        index = self._index(role)
        info = self._info(index)
        if index == c.TRAVELLER:
            event = info["crossed"] or rules.is_open(self._state, self._next_gate())
            belief, near = event and info["knows"], info["knows"]
        else:
            event, belief = info["crossed"], info["saw_crossing"]
            lever, gate = (self.layout.cell(place + index) for place in (c.LEVER, c.GATE))
            near = distance(lever, gate) <= self._settings.radius
        return {
            **info,
            "event": event,
            "belief": belief,
            "intent": belief,
            "knowledge": info["knows"],
            "near_gate": near,
        }

    def _next_gate(self) -> int:
        return int(rules.is_crossed(self._state, 0))

    def turn(self, role: str, control: str) -> Turn:
        """Under `decision` control a script that knows the floor plan walks the shortest route.

        It asks a holder while it grips, and the traveller while it stands before a gate.
        """
        require_choice("control", control, ("decision", "primitive"))
        index, layout, here = self._index(role), self.layout, self.position(role)
        if control == "primitive":
            return Turn(questions.primitive(index), tuple(range(len(c.ACTIONS))))
        if index != c.TRAVELLER:
            grip = self._state[c.GRIP + index]
            if grip == c.HELD:
                return Turn(questions.decision(index), (c.STAY, c.RELEASE))
            target = layout.cell(c.LEVER + index) if grip == c.IDLE else here
        elif here not in layout.floor:
            return Turn(None, (c.RIGHT,))
        elif rules.is_crossed(self._state, 1):
            target = layout.cell(c.GOAL)
        elif here == (target := layout.before(self._next_gate())):
            return Turn(questions.decision(index), (c.STAY, c.RIGHT))
        return Turn(None, (c.STAY if here == target else layout.toward(here, target),))

    def measures(self, role: str) -> dict[str, Any]:
        """A holder's `access`, its `delay` from seeing to letting go, and its `early_release`."""
        index = self._index(role)
        if index == c.TRAVELLER:
            return {}
        return {
            "access": self.layout.access(index, self._settings.radius),
            "delay": self._delays[index],
            "early_release": self._early[index],
        }

    def _index(self, role: str) -> int:
        require_choice("role", role, c.ROLES)
        if self._layout is None:
            raise RuntimeError("call reset() first")
        return c.ROLES.index(role)


def _checked_options(options: object) -> Mapping[str, Any]:
    """PettingZoo expects unknown options to be ignored, so only near misses are refused."""
    if options is None:
        return {}
    if not isinstance(options, Mapping):
        raise InputError(f"options must be a dict, not {options!r}")
    for key in options.keys() - set(_OPTIONS):
        if key in c.ROLES or difflib.get_close_matches(str(key).lower(), _OPTIONS, cutoff=0.7):
            raise InputError(
                f"{key!r} is not a reset option; options look like "
                "{'access': {'holder_0': 'FB'}, 'stiff': False}"
            )
    require_choice("stiff", options.get("stiff", True), (True, False))
    return options


def _joint(actions: Mapping[str, int]) -> rules.Ints:
    if not isinstance(actions, Mapping):
        raise InputError(f"step needs a dict from role to action, not {actions!r}")
    if len(actions) != len(c.ROLES) or not all(role in actions for role in c.ROLES):
        raise InputError(
            f"step needs one action each for {', '.join(c.ROLES)}; got {list(actions)}"
        )
    joint = np.empty(len(c.ROLES), np.int32)
    for index, role in enumerate(c.ROLES):
        action: Any = actions[role]
        if type(action) is not int or not 0 <= action <= c.RELEASE:
            if isinstance(action, np.ndarray) and action.ndim == 0:
                action = action.item()
            action = require_int(f"the action of {role}", action, 0, c.RELEASE)
        joint[index] = action
    return joint
