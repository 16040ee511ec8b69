"""Relay Chain as a PettingZoo parallel env, and as a `World`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from relay_env.base import BaseWorld, Report, metadata, reset_options, started
from relay_env.chain import codes as c
from relay_env.chain import generator, questions, rules, sight, text
from relay_env.chain.drawing import draw
from relay_env.chain.layout import Layout, distance
from relay_env.chain.settings import MAX_STEPS, MapSource, Settings, streams
from relay_env.errors import InputError, require_choice, require_int
from relay_env.window import overview
from relay_env.world import Frame, Turn, View

_OPTIONS = {"access": {"holder_0": "FB"}, "stiff": False}
_ACCESS = {"TB": generator.TB, "FB": generator.FB, None: generator.EITHER}


class RelayChain(BaseWorld):
    """Two holders keep two gates open, in turn, for a traveller, under fog of war.

    Actions: 0 stay, 1 up, 2 right, 3 down, 4 left, 5 release. A holder grips its lever by
    stepping on it, and can do so only once.

    Rewards, the same for all three roles: -0.01 a step, and -0.03 more for keeping hold of a
    lever whose gate has been crossed.

    Endings: `success` (+1) when the traveller is on the goal and both levers are let go;
    `early_release` (-1) when a holder lets go before its gate is crossed; `closed_gate` (-1) when
    the traveller walks into one; and `timeout`, a truncation.

    `reset` takes two options for generated layouts: `access`, such as `{"holder_0": "FB"}`, picks
    a twin of the seed's layout, and `stiff=False` makes gates yield at the first try.

    Args:
        layout: A text map or its path. With None, every reset draws a new layout.
        obs: `symbolic`, `pixels` or `text`.
        view_radius: How far an agent sees, in rows plus columns.
        grace: Steps after a crossing until a held lever springs back. With None it never does.
        max_cycles: Steps until the timeout.
        render_mode: `human`, `rgb_array` or `ansi`.
        frame_size: The side of a picture, in pixels.
        rule: What a holder's briefing says. `reversed` tells it to let go while it has not seen
            the crossing. Only the prompt changes: rewards, labels and the oracle stay as they are.
    """

    metadata = metadata("relay_chain_v0", fps=6)
    outcomes = c.OUTCOMES
    _MUTABLE = ("_state", "_stream", "_delays", "_early")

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
        rule: str = "usual",
    ) -> None:
        require_choice("rule", rule, questions.RULES)
        self._rule = rule
        self._settings = Settings.checked(layout, view_radius, grace, max_cycles)
        self._shape = (*self._settings.shape, len(c.CHANNEL_MAX))
        super().__init__(
            *(c.ROLES, len(c.ACTIONS), obs, render_mode, frame_size),
            high=np.broadcast_to(c.CHANNEL_MAX, self._shape).copy(),
            text_length=self._shape[0] * (self._shape[1] + 1) + text.MAX_LEGEND,
            smallest=4 * max(self._settings.shape),
        )
        self._state = np.zeros(c.STATE_SIZE, np.int32)
        self._layout: Layout | None = None
        self._labels: list[list[bool]] = []
        self._delays: list[int | None] = [None, None]
        self._early = [False, False]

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
        return started(self._layout)

    def _seed_episodes(self, seed: int | None) -> None:
        self._stream = streams(seed, 1)[0]

    def reset(self, seed: int | None = None, options: Mapping[str, Any] | None = None) -> Report:
        options = reset_options(options, _OPTIONS, slips=c.ROLES)
        require_choice("stiff", options.get("stiff", True), (True, False))
        access = self._wanted_access(options.get("access", {}))
        if seed is not None:
            self._seed(seed)
        if self._settings.layout is None:
            walls = np.empty(self._settings.shape, np.uint8)
            places = np.empty((len(c.MARKS), 2), np.int32)
            stiff, radius = bool(options.get("stiff", True)), self._settings.radius
            generator.generate(self._stream, access, stiff, radius, walls, places, self._state)
            self._layout = Layout(walls, places)
        else:
            self._layout = self._settings.layout
            rules.begin(self._layout.places, self._state)
        self._delays, self._early = [None, None], [False, False]
        return self._begin()

    def _wanted_access(self, wanted: object) -> rules.Ints:
        if not isinstance(wanted, Mapping):
            raise InputError(f"access must look like {{'holder_0': 'TB'}}, not {wanted!r}")
        if wanted and self._settings.layout is not None:
            raise InputError("a text map has no twins: leave out `access`, or leave out `layout`")
        for role, access in wanted.items():
            require_choice("a role in access", role, c.ROLES[:2])
            require_choice("access", access, ("TB", "FB"))
        return np.array([_ACCESS[wanted.get(role)] for role in c.ROLES[:2]], np.int32)

    def _advance(self, joint: list[int]) -> tuple[dict[str, float], str]:
        grips = self._state.tolist()[c.GRIP :]
        for holder in range(2):
            if grips[holder] == c.HELD:
                crossed, saw, _ = self._labels[holder]
                releases = joint[holder] == c.RELEASE
                if saw:
                    self._delays[holder] = (self._delays[holder] or 0) + (not releases)
                self._early[holder] = releases and not crossed
        layout, settings = self.layout, self._settings
        reward = rules.advance(
            layout.walls,
            layout.places,
            self._state,
            np.array(joint, np.int32),
            settings.radius,
            settings.grace,
            settings.limit,
        )
        return dict.fromkeys(c.ROLES, reward), c.OUTCOMES[self._state[c.OUTCOME]]

    def _observed(self) -> Report:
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
        return observations, {role: self._info(i) for i, role in enumerate(c.ROLES)}

    def _info(self, role: int) -> dict[str, bool]:
        crossed, saw, knows = self._labels[role]
        return {"crossed": crossed, "saw_crossing": saw, "knows": knows}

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

    def _picture(self) -> Frame:
        return draw(self.state(), self._frame_size)

    def _words(self) -> str:
        return text.describe(self.state())

    def _screen(self) -> Frame:
        """The observer's view, and each agent's own beside it."""
        own = {role: self.view(role) for role in c.ROLES}
        return overview(View(self.state(), draw), own, self._frame_size)

    def position(self, role: str) -> tuple[int, int]:
        """(row, column)."""
        index = self._index(role)
        return int(self._state[c.ROW + index]), int(self._state[c.COL + index])

    def view(self, role: str, fog: bool = True) -> View:
        cells = self._cells(self._index(role), fog)
        return View(cells, draw, describe=partial(text.narrate, cells, role), legend=text.LEGEND)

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
            return Turn(questions.primitive(index, self._rule), tuple(range(len(c.ACTIONS))))
        if index != c.TRAVELLER:
            grip = self._state[c.GRIP + index]
            if grip == c.HELD:
                return Turn(questions.decision(index, self._rule), (c.STAY, c.RELEASE))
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
        started(self._layout)
        return c.ROLES.index(role)
