"""The signalling game as a PettingZoo parallel env, and as a `World`."""

import copy
from collections.abc import Collection, Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_env.base import BaseWorld, Narration, Report, metadata, reset_options, started
from relay_env.errors import InputError, require_choice, require_int
from relay_env.signalling import drawing, rules, text
from relay_env.signalling.beliefs import TRUST
from relay_env.signalling.rules import CHANNELS, PARTICIPANT, RIGHT, ROLES, SCHEDULE, SLIP, SUBJECT
from relay_env.signalling.sight import HIGH, Sight
from relay_env.signalling.trial import Trial
from relay_env.window import overview
from relay_env.world import Frame, Turn, View

_CHOICES: dict[str, Collection[Any]] = {"side": rules.SIDES, "mode": rules.MODES, "tom": rules.TOMS}
_EXAMPLE = {"side": "left", "mode": "competitive", "tom": 1}


class SignallingGame(BaseWorld):
    """The Subject knows which of two boxes holds the reward; the Participant opens one.

    For ten rounds the Subject signals and the Participant responds. On each step one player
    uses one channel, and the other's action is ignored.

    Actions: 0 rest, 1 left, 2 right. For the face they mean neutral, happy and sad.

    Rewards, on the last step only: the Participant gets +1 for the right box, and -1 for the
    empty one. A cooperative Subject gets the same, and a competitive one the opposite.

    Endings: `success` or `empty_box`, after the Participant's choice.

    `reset` takes the options `mode`, `tom` and the reward's `side`, and draws those not given.

    Args:
        mode: `cooperative` or `competitive`. With None, every reset draws one.
        tom: The Subject's order of theory of mind, 0 or 1. With None, every reset draws one.
        channels: Those in use, among `movement`, `gaze`, `face` and `speech`.
        obs: `symbolic`, `pixels` or `text`.
        render_mode: `human`, `rgb_array` or `ansi`.
        slip: The chance that an action of the Subject's is replaced by a random one.
        trust: The expert Participant's prior belief that the Subject is honest.
        told: Whether questions put the scene in words.
        frame_size: The side of a picture, in pixels.
    """

    metadata = metadata("signalling_v0", fps=4)
    outcomes = ("", "success", "empty_box")

    def __init__(
        self,
        mode: str | None = None,
        tom: int | None = None,
        channels: Collection[str] = CHANNELS,
        obs: str = "symbolic",
        render_mode: str | None = None,
        *,
        slip: float = SLIP,
        trust: float = TRUST,
        told: bool = False,
        frame_size: int = 256,
    ) -> None:
        super().__init__(
            ROLES,
            len(rules.ACTIONS),
            obs,
            render_mode,
            frame_size,
            high=HIGH,
            text_length=text.MAX_LENGTH,
            smallest=drawing.SMALLEST,
        )
        if isinstance(channels, str) or not isinstance(channels, Collection):
            raise InputError(f"channels must be a list such as ['gaze'], not {channels!r}")
        for channel in channels:
            require_choice("a channel", channel, CHANNELS)
        require_choice("told", told, (True, False))
        self._channels = tuple(channel for channel in CHANNELS if channel in channels)
        self._fixed = _fixed({"mode": mode, "tom": tom})
        self._slip, self._trust, self._told = _chance("slip", slip), _chance("trust", trust), told
        self._running: Trial | None = None

    @property
    def _trial(self) -> Trial:
        return started(self._running)

    def _seed_episodes(self, seed: int | None) -> None:
        self._rng = np.random.default_rng(seed)

    def reset(self, seed: int | None = None, options: Mapping[str, Any] | None = None) -> Report:
        fixed = self._fixed | _fixed(reset_options(options, _EXAMPLE))
        if seed is None:
            self._rng = copy.deepcopy(self._rng)  # clones share it until here
        else:
            self._seed(require_int("seed", seed, 0))
        self._running = Trial.begin(self._rng, fixed, self._channels, self._slip, self._trust)
        return self._begin()

    def _advance(self, joint: list[int]) -> tuple[dict[str, float], str]:
        actor = ROLES.index(SCHEDULE[self._trial.step].role)
        trial = self._running = self._trial.after(joint[actor])
        found = float(trial.scene.opened * trial.reward)
        rewards = {PARTICIPANT: found, SUBJECT: found * rules.stake(trial.condition[0]) + 0.0}
        return rewards, ("success" if found > 0 else "empty_box") if trial.over else ""

    def _observed(self) -> Report:
        facts = self._trial.facts()
        return {role: self._observe(role) for role in ROLES}, {role: dict(facts) for role in ROLES}

    def _timed(self, role: str) -> Sight:
        return self._trial.sight(role)._replace(step=self._trial.step)

    def _observe(self, role: str) -> Any:
        sight = self._timed(role)
        if self._obs == "text":
            return Narration(text.narrate(sight))
        array = sight.array()
        return drawing.draw(array, self._frame_size) if self._obs == "pixels" else array

    def state(self) -> NDArray[np.uint8]:
        """The Subject's symbolic observation, from which nothing is hidden."""
        return self._timed(SUBJECT).array()

    def _picture(self) -> Frame:
        return drawing.draw(self.state(), self._frame_size)

    def _screen(self) -> Frame:
        own = {role: self.view(role) for role in ROLES}
        return overview(self.view(SUBJECT, fog=False), own, self._frame_size)

    def _words(self) -> str:
        return text.narrate(self._timed(SUBJECT))

    def view(self, role: str, fog: bool = True) -> View:
        """A view has no clock: the question says what is to be decided, and so frames repeat."""
        require_choice("role", role, ROLES)
        sight = self._trial.sight(role) if fog else self._timed(SUBJECT)
        return View(sight.array(), drawing.draw, describe=partial(text.narrate, sight))

    def labels(self, role: str) -> dict[str, bool]:
        """The labels in `info`, and the role's `intent`, its `belief`, and the `event` believed."""
        require_choice("role", role, ROLES)
        facts = self._trial.facts()
        event, belief = (
            ("reward_right", "participant_believes_right")
            if role == PARTICIPANT
            else ("participant_believes_right", "subject_thinks_right")
        )
        intent = self._trial.intent(role) == RIGHT
        return {**facts, "event": facts[event], "belief": facts[belief], "intent": intent}

    def turn(self, role: str, control: str) -> Turn:
        """Under `decision` control a player names a side, and a script points to it."""
        require_choice("role", role, ROLES)
        require_choice("control", control, ("decision", "primitive"))
        trial = self._trial
        if not trial.acts(role):
            return Turn(None, (0,))
        phase = SCHEDULE[trial.step]
        question = text.question(trial.sight(role), phase.channel, control, self._told)
        if not question.label:
            return Turn(question, rules.ACTIONS)
        sides = rules.SIDES.values()
        return Turn(question, tuple(rules.pointing(trial.scene, phase, side) for side in sides))

    def measures(self, role: str) -> dict[str, Any]:
        """The condition, the sides, and the trial's part in each score; alike for both roles."""
        require_choice("role", role, ROLES)
        return self._trial.measures()


def _fixed(options: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: options[name] for name in _CHOICES if options.get(name) is not None}
    for name, value in given.items():
        require_choice(name, value, _CHOICES[name])
    return given


def _chance(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InputError(f"{name} must be a number from 0 to 1, not {value!r}")
    return float(value)
