"""A user's env, with what its WorldSpec adds to it, as a World."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from relay_env.errors import InputError
from relay_env.outside.actions import ActionList
from relay_env.outside.drivers import TERMINATED, TRUNCATED, driver_of
from relay_env.outside.observations import Reader, blank
from relay_env.outside.rendering import drawing_factory, draws
from relay_env.outside.views import fitted, view_of
from relay_env.readings import Label, Measure, Reading
from relay_env.world import EXPERT, NO_EXPERT, Question, Turn, View

STEP_LIMIT, ABSENT = "step_limit", "absent"
"""The outcomes of a role that is still playing at `max_steps`, and of one that never joined."""
ENDINGS = {TERMINATED, TRUNCATED, STEP_LIMIT, ABSENT}
"""Older rows give every role the last one's, so a replay accepts any."""
_TRIAL_STEPS = 8
_QUESTION = "What is your next move?"
_IDLE = Turn(None, (0,))


@dataclass(frozen=True)
class Additions:
    """The parts of a `WorldSpec` that turn an env into a World. The spec says what each means."""

    name: str
    make: Callable[..., Any]
    expert: Reading | None
    decision: Callable[[Any, str], Turn | None] | None
    actions: Sequence[str] | Mapping[str, Sequence[str]]
    mask: Reading | None
    briefing: str
    picture: Reading | None
    outcome: Reading | None
    max_steps: int
    labels: Mapping[str, Label]
    measures: Mapping[str, Measure]


@dataclass(frozen=True)
class _Menu:
    """A role's actions, and the question that offers them."""

    actions: ActionList
    turn: Turn


class OutsideWorld:
    """Every role stays in `agents` to the end, and has nothing to decide while it does not act.
    An action is a number in the role's `ActionList`.

    A clone is a new env that is given the same seed and the same actions. Copying is no way out:
    many envs are copied by calling their constructor again, which loses the episode.
    """

    def __init__(self, spec: Additions, env: Any) -> None:
        self._spec, self._driver = spec, driver_of(env)
        self.possible_agents: list[str] = list(self._driver.ids)
        self.agents: list[str] = []
        self._start: dict[str, Any] | None = None
        self._history: list[Mapping[str, int]] = []
        self._rewards: dict[str, float] = {}
        # All clones share these.
        self._reader = Reader()
        self._menus: dict[str, _Menu] = {}
        self._blanks: dict[str, Any] = {}
        for role in self.possible_agents:
            self._menu(role)
        self._make = drawing_factory(spec.make, env)
        self._require_repeatable()

    @property
    def env(self) -> Any:
        """As the user's factory returned it."""
        return self._driver.env

    def _menu(self, role: str) -> _Menu:
        """It follows the space that the env declares now."""
        space, spec, menu = self._driver.action_space(role), self._spec, self._menus.get(role)
        if menu and (menu.actions.space is space or menu.actions.space == space):
            return menu
        try:
            actions = ActionList(space)
        except InputError as error:
            raise InputError(
                f"cannot offer the actions of {role} in {spec.name}: {error}"
            ) from None
        given = spec.actions.get(role) if isinstance(spec.actions, Mapping) else spec.actions
        names = tuple(given or actions.names)
        if len(names) != len(actions):
            raise InputError(
                f"`actions` has {len(names)} names, and {role} has {len(actions)} actions"
            )
        question = Question(_QUESTION, EXPERT if spec.expert else "", spec.briefing, names)
        self._menus[role] = _Menu(actions, Turn(question, tuple(range(len(names)))))
        return self._menus[role]

    def _require_repeatable(self) -> None:
        trial = self.clone()
        trial.reset(seed=0)
        trial._state()  # the reader meets the order of the keys, as it is at a start
        while trial.agents and len(trial._history) < _TRIAL_STEPS:
            turns = {role: trial.turn(role, "primitive") for role in trial.agents}
            trial.step({role: turn.legal_actions[-1] for role, turn in turns.items()})
        trial._replayed()

    def observation_space(self, role: str) -> Any:
        """The space of the role's `view`'s array, if that is one part of the env's own space."""
        space = self._driver.observation_space(role)
        if not isinstance(space, spaces.Dict):
            return space
        parts = [part for key, part in space.items() if key != "action_mask"]
        return parts[0] if len(parts) == 1 else space

    def action_space(self, role: str) -> spaces.Discrete[Any]:
        """The numbers that `step` takes."""
        return spaces.Discrete(len(self._menu(role).actions))

    def symbols(self, role: str) -> list[range | None]:
        """For each entry of the role's flat array, its values if the env declares it a choice."""
        space = self._driver.observation_space(role)
        return list(self._reader.symbols(space, self._observation(role)))

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        # Many envs take no seed beyond 31 bits.
        self._start = {"seed": seed and seed % 2**31, "options": options or None}
        if (env := self._make()).unwrapped is self.env.unwrapped:
            raise InputError(
                f"the factory of {self._spec.name} returns the same env each time, and episodes "
                "are played side by side; let it make a new one"
            )
        self._driver, self._history, self._rewards = driver_of(env), [], {}
        self._driver.reset(**copy.deepcopy(self._start))
        self.agents = list(self.possible_agents)
        return self._driver.observations, self._driver.infos

    def step(self, actions: Mapping[str, int]) -> Any:
        driver, roles = self._driver, self.possible_agents
        self._history.append(dict(actions))
        moves = {role: self._menu(role).actions[actions[role]] for role in driver.acting}
        self._rewards = driver.step(moves) if moves else {}
        endings: dict[str, str] = {}
        if not driver.acting or len(self._history) >= self._spec.max_steps:
            self.agents, endings = [], {role: self._ending(role) for role in roles}
        return (
            driver.observations,
            {role: self._rewards.get(role, 0.0) for role in roles},
            {role: endings.get(role) in (TERMINATED, ABSENT) for role in roles},
            {role: endings.get(role) in (TRUNCATED, STEP_LIMIT) for role in roles},
            {role: {"outcome": self._outcome(role)} if endings else {} for role in roles},
        )

    def _ending(self, role: str) -> str:
        """How the episode ended for this role, which may have left long before the others."""
        if role in self._driver.endings:
            return self._driver.endings[role]
        if role not in self._driver.observations:
            return ABSENT
        return STEP_LIMIT if self._driver.acting else TERMINATED

    def _outcome(self, role: str) -> str:
        if (ending := self._ending(role)) == STEP_LIMIT:
            return ending
        if self._spec.outcome:
            return str(self._spec.outcome(self.env, role))
        info = self._driver.infos.get(role) or {}
        return str(info.get("outcome") or ("success" if info.get("is_success") else ending))

    def clone(self) -> Self:
        if self._start is not None and not can_clone(self.env):
            return self._replayed()
        twin = copy.copy(self)
        if self._start is not None:
            twin._driver = self._driver.cloned()
            twin._history, twin.agents = list(self._history), list(self.agents)
        return twin

    def _replayed(self) -> Self:
        twin = copy.copy(self)
        twin.reset(**self._start or {})
        for actions in self._history:
            if twin.agents:
                twin.step(actions)
        if twin._state() != self._state():
            raise InputError(
                f"{self._spec.name} does not repeat an episode from its seed and its actions, so "
                "it can be neither compared nor replayed; draw all chance from `reset(seed=...)`"
            )
        return twin

    def _state(self) -> object:
        """All that the env has just told its agents."""
        seen = {
            role: view_of(self._reader.parts(observation)).key
            for role, observation in self._driver.observations.items()
        }
        return seen, self._rewards, self._driver.acting

    def _observation(self, role: str) -> Any:
        if role in self._driver.observations:
            return self._driver.observations[role]
        if role not in self._blanks:
            self._blanks[role] = blank(self._driver.observation_space(role))
        return self._blanks[role]

    def view(self, role: str, fog: bool = True) -> View:
        if not fog and draws(self.env) and (frame := self.env.render()) is not None:
            return View(np.array(frame, np.uint8), fitted)
        observation, picture = self._observation(role), None
        if self._spec.picture and role in self._driver.observations:
            picture = self._spec.picture(self.env, role)
        view = view_of(self._reader.parts(observation), picture)
        return replace(view, observation=observation, actions=self._menu(role).actions)

    def labels(self, role: str) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, label in self._spec.labels.items():
            if label.read is None:
                raise InputError(f"the label {name!r} needs `read`, a function of (env, role)")
            value = np.asarray(label.read(self.env, role)).tolist()
            if value not in range(len(label.options) or 2):
                wanted = "an index into its options" if label.options else "True or False"
                raise InputError(f"the label {name!r} must be {wanted}, and is {value!r}")
            values[name] = int(value) if label.options else bool(value)
        if self._spec.expert and self.agents and self.turn(role, "primitive").question:
            values[EXPERT] = self._expert(role)
        return values

    def _expert(self, role: str) -> int:
        if not self._spec.expert:
            raise InputError(NO_EXPERT)
        action = self._spec.expert(self.env, role)
        number = self._menu(role).actions.number_of(action, "the expert's action")
        if (allowed := self._allowed(role)) and not allowed[number]:
            raise InputError(f"the expert's action for {role} is {action!r}, which is masked")
        return number

    def _allowed(self, role: str) -> tuple[bool, ...] | None:
        mask = self._spec.mask(self.env, role) if self._spec.mask else self._driver.mask(role)
        return None if mask is None else self._menu(role).actions.allowed_by(mask)

    def turn(self, role: str, control: str) -> Turn:
        """A role whose mask rules out everything sends its first action, as `sample` has it."""
        if role not in self._driver.acting:
            return _IDLE
        if (allowed := self._allowed(role)) and not any(allowed):
            return _IDLE
        menu = self._menu(role)
        if control != "decision" or not self._spec.decision:
            return replace(menu.turn, allowed=allowed)
        if not (turn := self._spec.decision(self.env, role)):
            return Turn(None, (self._expert(role),))
        numbers = [menu.actions.number_of(action, "a Turn's action") for action in turn.actions]
        if allowed and not turn.allowed:
            turn = replace(turn, allowed=tuple(allowed[number] for number in numbers))
        if not turn.legal_actions:
            raise InputError(f"every action of the Turn that `decision` gives {role} is masked")
        return replace(turn, actions=tuple(numbers))

    def measures(self, role: str) -> dict[str, Any]:
        return {
            name: np.asarray(measure.read(self.env, role)).tolist()
            for name, measure in self._spec.measures.items()
            if measure.read
        }


def can_clone(env: Any) -> bool:
    """PettingZoo's wrappers hand on the inner env's `clone`, whose copy would lack them."""
    return hasattr(type(env), "clone")
