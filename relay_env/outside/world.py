"""A user's env, with what its WorldSpec adds to it, as a World."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from relay_env.errors import InputError, require_int
from relay_env.outside.drivers import Driver, driver_of
from relay_env.outside.views import array_of, fitted, view_of
from relay_env.readings import Label, Measure, Reading
from relay_env.world import EXPERT, NO_EXPERT, Question, Turn, View

_TRIAL_STEPS = 8


@dataclass(frozen=True)
class Additions:
    """The parts of a `WorldSpec` that turn an env into a World. The spec says what each means."""

    name: str
    make: Callable[..., Any]
    expert: Reading | None
    decision: Callable[[Any, str], Turn | None] | None
    actions: Sequence[str]
    briefing: str
    picture: Reading | None
    outcome: Reading | None
    max_steps: int
    labels: Mapping[str, Label]
    measures: Mapping[str, Measure]


class OutsideWorld:
    """Every role stays in `agents` to the end, and has nothing to decide while it does not act.

    A clone is a new env that is given the same seed and the same actions. Copying is no way out:
    many envs are copied by calling their constructor again, which loses the episode.
    """

    def __init__(self, spec: Additions, env: Any) -> None:
        self._spec, self._driver = spec, driver_of(env)
        self.possible_agents: list[str] = list(self._driver.ids)
        self.agents: list[str] = []
        self._questions = {role: self._question(role) for role in self.possible_agents}
        self._start: dict[str, Any] | None = None
        self._history: list[Mapping[str, int]] = []
        self._require_repeatable()

    @property
    def env(self) -> Any:
        """As the user's factory returned it."""
        return self._driver.env

    def _question(self, role: str) -> Question:
        space, spec = self._driver.action_space(role), self._spec
        if not isinstance(space, spaces.Discrete):
            raise InputError(
                f"{spec.name} gives {role} actions in {space}, and only Discrete ones can be "
                "played; wrap the env so that it offers a list of actions"
            )
        names = spec.actions or tuple(map(str, range(space.n)))
        if len(names) != space.n:
            raise InputError(f"`actions` has {len(names)} names, and {role} has {space.n} actions")
        label = EXPERT if spec.expert else ""
        return Question("What is your next move?", label, spec.briefing, tuple(names))

    def _require_repeatable(self) -> None:
        trial = self.clone()
        trial.reset(seed=0)
        while trial.agents and len(trial._history) < _TRIAL_STEPS:
            turns = {role: trial.turn(role, "primitive") for role in trial.agents}
            trial.step({role: turn.legal_actions[-1] for role, turn in turns.items()})
        trial._replayed()

    def _new_driver(self) -> Driver:
        env = self._spec.make()
        if env.unwrapped.__dict__.get("render_mode") is None and _can_draw(env):
            env.unwrapped.render_mode = "rgb_array"
        return driver_of(env)

    def observation_space(self, role: str) -> Any:
        return self._driver.observation_space(role)

    def action_space(self, role: str) -> Any:
        return self._driver.action_space(role)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        # Many envs take no seed beyond 31 bits.
        self._start = {"seed": seed and seed % 2**31, "options": options or None}
        self._driver, self._history = self._new_driver(), []
        self._driver.reset(**copy.deepcopy(self._start))
        self.agents = list(self.possible_agents)
        return self._driver.observations, self._driver.infos

    def step(self, actions: Mapping[str, int]) -> Any:
        driver, roles = self._driver, self.possible_agents
        self._history.append(dict(actions))
        paid = driver.step(
            {role: actions[role] + int(self.action_space(role).start) for role in driver.acting}
        )
        cut = bool(driver.acting) and len(self._history) >= self._spec.max_steps
        infos: dict[str, Any] = {role: {} for role in roles}
        if cut or not driver.acting:
            self.agents = []
            infos = {
                role: {"outcome": "step_limit" if cut else self._outcome(role)} for role in roles
            }
        truncated = not self.agents and (cut or driver.truncated)
        return (
            driver.observations,
            {role: float(paid.get(role, 0)) for role in roles},
            dict.fromkeys(roles, not self.agents and not truncated),
            dict.fromkeys(roles, truncated),
            infos,
        )

    def _outcome(self, role: str) -> str:
        if self._spec.outcome:
            return str(self._spec.outcome(self._driver.env, role))
        info = self._driver.infos.get(role) or {}
        usual = "truncated" if self._driver.truncated else "terminated"
        return str(info.get("outcome") or ("success" if info.get("is_success") else usual))

    def clone(self) -> Self:
        if self._start is not None and not hasattr(self._driver.env, "clone"):
            return self._replayed()
        twin = copy.copy(self)
        if self._start is not None:
            twin._driver = copy.deepcopy(self._driver, {id(env := self._driver.env): env.clone()})
            twin._history, twin.agents = list(self._history), list(self.agents)
        return twin

    def _replayed(self) -> Self:
        twin = copy.copy(self)
        twin.reset(**self._start or {})
        for actions in self._history:
            if twin.agents:
                twin.step(actions)
        states = (
            [array_of(seen).tobytes() for seen in world._driver.observations.values()]
            + world._driver.acting
            for world in (self, twin)
        )
        if next(states) != next(states):
            raise InputError(
                f"{self._spec.name} does not repeat an episode from its seed and its actions, so "
                "it can be neither compared nor replayed; draw all chance from `reset(seed=...)`"
            )
        return twin

    def view(self, role: str, fog: bool = True) -> View:
        driver, draws = self._driver, self._spec.picture
        if not fog and _can_draw(driver.env) and (frame := driver.env.render()) is not None:
            return View(np.array(frame, np.uint8), fitted)
        if role not in driver.observations:  # it has yet to join
            return view_of("")
        return view_of(driver.observations[role], draws(driver.env, role) if draws else None)

    def labels(self, role: str) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, label in self._spec.labels.items():
            if label.read is None:
                raise InputError(f"the label {name!r} needs `read`, a function of (env, role)")
            value = np.asarray(label.read(self._driver.env, role)).tolist()
            if value not in range(len(label.options) or 2):
                wanted = "an index into its options" if label.options else "True or False"
                raise InputError(f"the label {name!r} must be {wanted}, and is {value!r}")
            found[name] = int(value) if label.options else bool(value)
        if self._spec.expert and self.agents and role in self._driver.acting:
            found[EXPERT] = self._expert(role)
        return found

    def _expert(self, role: str) -> int:
        if not self._spec.expert:
            raise InputError(NO_EXPERT)
        action, space = self._spec.expert(self._driver.env, role), self.action_space(role)
        return require_int("the expert's action", action - space.start, 0, space.n - 1)

    def turn(self, role: str, control: str) -> Turn:
        if role not in self._driver.acting:
            return Turn(None, (0,))
        if control == "decision" and self._spec.decision:
            return self._spec.decision(self._driver.env, role) or Turn(None, (self._expert(role),))
        question, allowed = self._questions[role], None
        for source in (self._driver.observations[role], self._driver.infos.get(role)):
            if isinstance(source, Mapping) and "action_mask" in source:
                allowed = tuple(map(bool, source["action_mask"]))
        return Turn(question, tuple(range(len(question.options))), allowed)

    def measures(self, role: str) -> dict[str, Any]:
        return {
            name: np.asarray(measure.read(self._driver.env, role)).tolist()
            for name, measure in self._spec.measures.items()
            if measure.read
        }


def _can_draw(env: Any) -> bool:
    return "rgb_array" in getattr(env, "metadata", {}).get("render_modes", ())
