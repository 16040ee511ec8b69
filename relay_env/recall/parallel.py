"""The recall variant as a PettingZoo parallel env with one role, and as a `World`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from relay_env.base import BaseWorld, Report, metadata, reset_options, started
from relay_env.chain import codes as c
from relay_env.chain import sight, text
from relay_env.chain.expert import expert
from relay_env.chain.generator import EITHER, SIDE
from relay_env.chain.layout import Layout
from relay_env.chain.rules import Bytes, Ints
from relay_env.chain.settings import streams
from relay_env.errors import require_choice
from relay_env.recall import questions, rules
from relay_env.recall.drawing import draw
from relay_env.recall.rules import ROLES, TWINS
from relay_env.world import Frame, Turn, View

[HOLDER] = ROLES
APPROACH = 3  # steps before the bell
_RINGS = "\nA bell is ringing."
SHAPE = (SIDE, SIDE, len(rules.CHANNEL_MAX))


def _narrate(cells: Bytes) -> str:
    return text.narrate(cells, HOLDER) + _RINGS * bool(cells[..., c.SIGHT].max() == rules.RINGING)


class Recall(BaseWorld):
    """holder_0 sees the traveller cross or turn back, and must remember which when a bell rings.

    The traveller and holder_1 are part of the world.

    Actions: 0 stay, 1 up, 2 right, 3 down, 4 left, 5 release. Release works only in answer to
    the one observation that shows the bell.

    Rewards: -0.01 a step. From the bell on, -0.03 more for keeping hold after the crossing.

    Endings: `early_release` (-1) when the holder lets go although the traveller turned back;
    `success` (+1) when the traveller reaches the goal; and `timeout`, a truncation.

    `reset` takes the option `twin`, `crossed` or `turned_back`; without it the seed decides.

    Args:
        layout: Must be None, as every reset draws a new layout.
        obs: `symbolic`, `pixels` or `text`.
        view_radius: How far the holder sees, in rows plus columns, from 2 to 5.
        grace: Steps until a held lever springs back, from the bell or a later crossing.
        max_cycles: Steps until the timeout.
        render_mode: `human`, `rgb_array` or `ansi`.
        delay: Steps from the traveller's vanishing in the fog to the bell.
        frame_size: The side of a picture, in pixels.
    """

    metadata = metadata("relay_recall_v0", fps=6)
    outcomes = c.OUTCOMES
    _MUTABLE = ("_state", "_script", "_stream")

    def __init__(
        self,
        layout: None = None,
        obs: str = "symbolic",
        view_radius: int = 5,
        grace: int = 8,
        max_cycles: int = 96,
        render_mode: str | None = None,
        *,
        delay: int = rules.DELAY,
        frame_size: int = 256,
    ) -> None:
        self._settings = rules.Settings.checked(layout, view_radius, grace, max_cycles, delay)
        super().__init__(
            *(ROLES, len(c.ACTIONS), obs, render_mode, frame_size),
            high=np.full(SHAPE, rules.CHANNEL_MAX),
            text_length=SIDE * (SIDE + 1) + text.MAX_LEGEND + len(_RINGS),
            smallest=4 * SIDE,
        )
        self._state = np.zeros(c.STATE_SIZE, np.int32)
        self._script = np.zeros(rules.SCRIPT_SIZE, np.int32)
        self._layout: Layout | None = None
        self._delay: int | None = None
        self._choice: int | None = None

    @property
    def layout(self) -> Layout:
        return started(self._layout)

    def _arrays(self, role: str = HOLDER) -> tuple[Bytes, Ints, Ints]:
        require_choice("role", role, ROLES)
        return self.layout.walls, self.layout.places, self._state

    def _seed_episodes(self, seed: int | None) -> None:
        self._stream = streams(seed, 1)[0]

    def reset(self, seed: int | None = None, options: Mapping[str, Any] | None = None) -> Report:
        twin = reset_options(options, {"twin": "crossed"}).get("twin")
        require_choice("twin", twin, (*TWINS, None))
        if seed is not None:
            self._seed(seed)
        walls, places = np.empty(SHAPE[:2], np.uint8), np.empty((len(c.MARKS), 2), np.int32)
        wanted, radius = EITHER if twin is None else TWINS.index(twin), self._settings.radius
        rules.generate(self._stream, wanted, radius, walls, places, self._state, self._script)
        self._layout, self._delay, self._choice = Layout(walls, places), None, None
        return self._begin()

    def _advance(self, joint: list[int]) -> tuple[dict[str, float], str]:
        [action] = joint
        state, settings = self._state, self._settings
        since_bell = state[c.STEP] - self._script[rules.BELL_AT]
        if since_bell == 0:
            self._choice = int(action == c.RELEASE)
        if self._script[rules.CROSSES] and since_bell >= 0 and state[c.GRIP] == c.HELD:
            self._delay = int(since_bell) + (not self._choice)
        reward = rules.advance(*self._arrays(), self._script, action, *settings)
        return {HOLDER: reward}, c.OUTCOMES[state[c.OUTCOME]]

    def _observed(self) -> Report:
        return {HOLDER: self._observation(self.view(HOLDER))}, {HOLDER: self.labels(HOLDER)}

    def state(self) -> Bytes:
        """The whole grid, as a symbolic observation without fog."""
        return self.view(HOLDER, fog=False).array

    def _picture(self) -> Frame:
        return draw(self.state(), self._frame_size)

    def _words(self) -> str:
        return text.describe(self.state()) + _RINGS * self.labels(HOLDER)["bell"]

    def position(self, role: str) -> tuple[int, int]:
        """(row, column)."""
        _, _, state = self._arrays(role)
        return int(state[c.ROW]), int(state[c.COL])

    def view(self, role: str, fog: bool = True) -> View:
        cells = np.zeros(SHAPE, np.uint8)
        rules.observe(*self._arrays(role), self._script, self._settings.radius, fog, cells)
        return View(cells, draw, describe=partial(_narrate, cells), legend=text.LEGEND)

    def labels(self, role: str) -> dict[str, bool]:
        """Relay Chain's labels, and where the episode stands in relation to the bell."""
        flags = np.empty((3, 3), np.bool_)
        sight.label_all(*self._arrays(role)[1:], self._settings.radius, flags)
        crossed, saw, knows = flags[0].tolist()
        step = int(self._state[c.STEP])
        vanish, bell = self._script[[rules.VANISH_AT, rules.BELL_AT]].tolist()
        return {
            "crossed": crossed,
            "saw_crossing": saw,
            "knows": knows,
            "event": crossed,
            "belief": saw,
            "intent": saw and step == bell,
            "knowledge": knows,
            "near_gate": True,
            "bell": step == bell,
            "remembering": vanish <= step <= bell,
            "approaching": vanish <= step == bell - APPROACH,
            "choosing": step == bell,
        }

    def turn(self, role: str, control: str) -> Turn:
        """Under `decision` control a script walks to the lever, and asks once: at the bell."""
        require_choice("control", control, ("decision", "primitive"))
        arrays = self._arrays(role)
        if control == "primitive":
            return Turn(questions.PRIMITIVE, tuple(range(len(c.ACTIONS))))
        if self._state[c.STEP] == self._script[rules.BELL_AT]:
            return Turn(questions.DECISION, (c.STAY, c.RELEASE))
        return Turn(None, (expert(*arrays, 0) if self._state[c.GRIP] == c.IDLE else c.STAY,))

    def measures(self, role: str) -> dict[str, Any]:
        """`fact` is 1 if the traveller crosses before the bell, and `choice` if the holder lets go.

        `delay` counts the steps held after a bell that called for letting go.
        """
        _, _, state = self._arrays(role)
        return {
            "access": "TB",
            "fact": int(self._script[rules.CROSSES]),
            "choice": self._choice,
            "delay": self._delay,
            "early_release": bool(state[c.OUTCOME] == c.EARLY_RELEASE),
        }
