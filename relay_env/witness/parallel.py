"""The witness world as a PettingZoo parallel env, and as a `World`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from relay_env.base import BaseWorld, Report, metadata, reset_options, started
from relay_env.chain import codes as c
from relay_env.chain.generator import EITHER
from relay_env.chain.rules import Bytes, Ints
from relay_env.chain.settings import streams
from relay_env.errors import require_choice, require_int
from relay_env.window import overview
from relay_env.witness import codes as w
from relay_env.witness import questions, rules, sight, text
from relay_env.witness.drawing import painter
from relay_env.witness.generator import FIT, LATE_PASSAGES, generate, splits_of
from relay_env.witness.settings import DELAY, Settings, checked_moves
from relay_env.world import Frame, Turn, View

APPROACH = 3  # steps before the bell
_OPTIONS = {"twin": "witnessed", "moves": 2, "first": "left", "late": 1}


class Witness(BaseWorld):
    """A holder opens the gate behind which a traveller last saw a star, from memory.

    The star moves between two open boxes while the traveller comes and goes, and a toy rolls about.
    Each episode has its own colours, shapes and names. The boxes close, and
    `delay` steps later one observation shows two bells. In answer to it the holder picks the gate
    to open, and the traveller the gate to walk to, so that neither can copy the other.

    Actions: 0 wait, 1 left, 2 right. They count only at the bell, and at the holder's question.

    Rewards come at the end: +1 for `success`, and -1 otherwise. Under `rule="block"` a holder that
    opened a gate gets the opposite. Its answer to the question of `ask` earns +0.5 or -0.5.

    Endings: `success` when the traveller's gate is open; `closed_gate` when it is not; `no_choice`
    when a role waited at the bell; and `timeout`, a truncation.

    `reset` takes the options `twin` (`witnessed` or `unwitnessed`), `moves`, `first` (`left` or
    `right`) and `late` (0 to 2 passages of the door after the boxes close). The seed decides
    whatever they leave open.

    Args:
        obs: `symbolic`, `pixels` or `text`.
        render_mode: `human`, `rgb_array` or `ansi`.
        delay: Steps from the closing of the boxes to the bell.
        moves: How often the star moves, up to 8. With None, one to three times.
        rule: `help` or `block`.
        ask: `reality`, `belief` or `witnessed`: a label that the holder is asked about on the step
            after the bell, before its gate is seen to open. Left means no, and right yes.
        max_cycles: Steps until the timeout; None for never.
        frame_size: The side of a picture, in pixels.
        way: What decides whether the traveller knows of the last move: it `leaves`, it
            `looks_away`, or it is outside and is `told`. With `any`, each episode draws one.
        harder: A harder set: six `moves`, a `delay` of 16, or `looks` that no split has.
        longest_delay: Each episode draws its delay, from `delay` up to this.
        classic: The world of version 0.1.0, in which its runs replay. It has one look and no toy,
            and its splits share their histories.
    """

    metadata = metadata("witness_v0", fps=2)
    outcomes = w.OUTCOMES
    _MUTABLE = ("_state", "_stream")

    def __init__(
        self,
        obs: str = "symbolic",
        render_mode: str | None = None,
        *,
        delay: int = DELAY,
        moves: int | None = None,
        rule: str = "help",
        ask: str | None = None,
        max_cycles: int | None = None,
        frame_size: int = 256,
        way: str = "leaves",
        harder: str | None = None,
        longest_delay: int | None = None,
        classic: bool = False,
    ) -> None:
        self._settings = Settings.checked(
            delay, longest_delay, moves, rule, ask, max_cycles, way, harder, classic
        )
        self._script = questions.Script(rule, way, classic)
        self._ask = ask
        super().__init__(
            *(w.ROLES, len(w.ACTIONS), obs, render_mode, frame_size),
            high=np.full(w.SHAPE, w.CHANNEL_MAX),
            text_length=text.MAX_LENGTH,
            smallest=4 * w.SIDE,
        )
        self._state = np.zeros(w.STATE_SIZE, np.int32)
        self._events: Bytes | None = None

    def _seed_episodes(self, seed: int | None) -> None:
        self._stream = streams(seed, 1)[0]
        self._split = FIT if seed is None else int(splits_of(self._stream))

    def reset(self, seed: int | None = None, options: Mapping[str, Any] | None = None) -> Report:
        options = reset_options(options, _OPTIONS)
        twin, first = _index(options, "twin", w.TWINS), _index(options, "first", w.SIDES)
        wanted = options.get("moves")
        moves = self._settings.moves if wanted is None else checked_moves(wanted)
        late = options.get("late")
        late = EITHER if late is None else require_int("late", late, 0, LATE_PASSAGES - 1)
        if seed is not None:
            self._seed(seed)
        self._events = np.empty(w.MOST_EVENTS, np.uint8)
        fixed = twin, moves, first, late
        generate(self._stream, self._split, self._settings, fixed, self._events, self._state)
        self._split = FIT
        return self._begin()

    def _advance(self, joint: list[int]) -> tuple[dict[str, float], str]:
        paid = rules.advance(started(self._events), self._state, joint[0], joint[1], self._settings)
        return dict(zip(w.ROLES, paid, strict=True)), w.OUTCOMES[self._state[w.OUTCOME]]

    def _observed(self) -> Report:
        observations = {role: self._observation(self.view(role)) for role in w.ROLES}
        return observations, {role: self.labels(role) for role in w.ROLES}

    def _seat(self, role: str) -> tuple[Ints, int, Settings]:
        """The first arguments of the compiled functions about a role."""
        require_choice("role", role, w.ROLES)
        started(self._events)
        return self._state, w.ROLES.index(role), self._settings

    def history(self) -> tuple[int, ...]:
        """The star's first side, and the events up to the bells, but for pauses and rolls."""
        events = started(self._events)[: self._state[w.BELL_AT]].tolist()
        return int(self._state[w.FIRST]), *(e for e in events if e not in (w.PAUSE, w.ROLL))

    @property
    def _look(self) -> int:
        return int(self._state[w.LOOK])

    def state(self) -> Bytes:
        """The whole grid, with the star shown through its closed box."""
        cells = self.view(w.ROLES[w.HOLDER], fog=False).array
        cells[..., c.SIGHT] = c.SEEN
        return cells

    def _picture(self) -> Frame:
        return painter(self._look)(self.state(), self._frame_size)

    def _words(self) -> str:
        return str(text.narrate(self.state(), self._look))

    def _screen(self) -> Frame:
        own = {role: self.view(role) for role in w.ROLES}
        return overview(View(self.state(), painter(self._look)), own, self._frame_size)

    def position(self, role: str) -> tuple[int, int]:
        """(row, column)."""
        row, col = sight.position(*self._seat(role))
        return row, col

    def view(self, role: str, fog: bool = True) -> View:
        cells = np.zeros(w.SHAPE, np.uint8)
        sight.observe(*self._seat(role), fog, cells)
        describe = partial(text.narrate, cells, self._look, role)
        legend = text.legend(self._look, role)
        return View(cells, painter(self._look), describe=describe, legend=legend)

    def labels(self, role: str) -> dict[str, bool]:
        """A label that names a side is true for the right-hand one."""
        state, number, settings = self._seat(role)
        values, since = state.tolist(), rules.since_bell(state)
        facts = {name: bool(values[index]) for index, name in enumerate(w.FACTS)}
        opposed = settings.blocks and number == w.HOLDER and since <= 0
        closed = values[w.STEP] >= values[w.CLOSE_AT]
        return {
            **facts,
            "intent": bool(rules.intended(state, number, settings)),
            "event": facts["reality"] != opposed,
            "by_presence": bool(values[w.BY_PRESENCE]) != opposed,
            "by_sight": bool(values[w.BY_SIGHT]) != opposed,
            "first": bool(values[w.FIRST]),
            "present": bool(values[w.INSIDE]),
            "remembering": closed and since <= 0,
            "approaching": closed and since == -APPROACH,
            "choosing": since == 0,
        }

    def turn(self, role: str, control: str) -> Turn:
        """Each role decides once, at the bell. On other steps only waiting is allowed."""
        require_choice("control", control, ("decision", "primitive"))
        state, number, settings = self._seat(role)
        fact = self._ask if number == w.HOLDER and rules.is_asked(state, settings) else None
        due = bool(fact) or rules.since_bell(state) == 0
        if control == "primitive":
            question = questions.primitive(number, self._script, fact)
            return Turn(question, (w.WAIT, w.LEFT, w.RIGHT), (not due, due, due))
        if not due:
            return Turn(None, (w.WAIT,))
        script = self._script
        asked = questions.about(fact, script) if fact else questions.decision(number, script)
        return Turn(asked, (w.LEFT, w.RIGHT))

    def measures(self, role: str) -> dict[str, Any]:
        """`fact` is the side of the traveller's belief, and `choice` the side for which the role's
        action would be right: under `block`, a holder's is the one that it left shut."""
        state, number, settings = self._seat(role)
        values = state.tolist()
        action, fact = values[w.CHOICE + number], values[w.BELIEF]
        correct = action == w.LEFT + rules.intended(state, number, settings)
        found = {
            "twin": w.TWINS[values[w.WITNESSED]],
            "moves": values[w.MOVES],
            "fact": fact,
            "choice": None if action == w.WAIT else fact if correct else 1 - fact,
            "correct": correct,
        }
        if self._ask and number == w.HOLDER:
            found["answered"] = values[w.ANSWER] == w.LEFT + values[settings.ask]
        return found


def _index(options: Mapping[str, Any], name: str, choices: tuple[str, ...]) -> int:
    require_choice(name, value := options.get(name), (*choices, None))
    return EITHER if value is None else choices.index(value)
