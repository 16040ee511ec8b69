"""One way to step the three kinds of env: Gymnasium's, and PettingZoo's parallel and AEC forms."""

import copy
import inspect
import math
import sys
import weakref
from collections.abc import Mapping
from contextlib import ExitStack
from itertools import product
from typing import Any, Self
from unittest.mock import patch

import gymnasium
import numpy as np
from pettingzoo import AECEnv, ParallelEnv

from relay_env.errors import InputError

SOLE_ROLE = "agent_0"
TERMINATED, TRUNCATED = "terminated", "truncated"
MASK_NAMES = ("action_mask", "action_masks")
"""Under which an observation, an info or the env itself may hold the mask of legal actions."""


class Driver:
    """Steps one env, and closes it once nothing uses the driver any more.

    Attributes:
        ids: The env's own name for each role.
        acting: The roles that the next step asks; empty once the episode is over.
        observations: Each role's latest, also after it has left the episode.
        infos: The same.
        endings: For each role that has left, `terminated` or `truncated`.
    """

    def __init__(self, env: Any) -> None:
        self.env = env
        weakref.finalize(self, close, env)
        self.ids = {str(agent): agent for agent in self._possible_agents()}
        self.acting: list[str] = []
        self.observations: dict[str, Any] = {}
        self.infos: dict[str, Any] = {}
        self.endings: dict[str, str] = {}

    def cloned(self) -> Self:
        """The same episode in the env's own `clone()`."""
        twin = copy.deepcopy(self, {id(self.env): self.env.clone()})
        weakref.finalize(twin, close, twin.env)
        return twin

    def action_space(self, role: str) -> Any:
        return self.env.action_space(self.ids[role])

    def observation_space(self, role: str) -> Any:
        return self.env.observation_space(self.ids[role])

    def reset(self, **arguments: Any) -> None:
        raise NotImplementedError

    def step(self, actions: Mapping[str, Any]) -> dict[str, float]:
        """Takes the actions of the acting roles, and gives each role's reward."""
        raise NotImplementedError

    def mask(self, role: str) -> Any:
        """The mask of an acting role's legal actions, wherever the env keeps it; or None."""
        observation = self.observations.get(role)
        for source, name in product((observation, self.infos.get(role)), MASK_NAMES):
            if isinstance(source, Mapping) and source.get(name) is not None:
                return source[name]
        if isinstance(observation, Mapping) and observation.keys() >= {"obs", "mask"}:
            return observation["mask"]  # as Tianshou has it
        masks = (self._mask_in_env(name, self.ids[role]) for name in MASK_NAMES)
        return next((mask for mask in masks if mask is not None), None)

    def _mask_in_env(self, name: str, agent: Any) -> Any:
        mask = getattr(self.env, name, None)
        mask = getattr(self.env.unwrapped, name, None) if mask is None else mask
        if callable(mask):
            mask = mask(agent) if _takes(mask, agent) else mask()
        if isinstance(mask, Mapping) and not mask.keys().isdisjoint(self.ids.values()):
            return mask.get(agent)
        return mask

    def _possible_agents(self) -> list[Any]:
        if not hasattr(self.env, "possible_agents"):
            self.env.reset(seed=0)  # some name their agents only then
        if not getattr(self.env, "possible_agents", None):
            raise InputError(
                "this env has no `possible_agents`, and a run must know its roles beforehand. List "
                "there every agent that may ever join; each can still come and go at any step"
            )
        return list(self.env.possible_agents)

    def _note(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> None:
        self.observations |= {
            str(agent): seen for agent, seen in observations.items() if seen is not None
        }
        self.infos |= {
            str(agent): info
            for agent, info in infos.items()
            if info or str(agent) not in self.endings or agent in self.env.agents
        }

    def _note_endings(
        self, terminations: Mapping[Any, Any], truncations: Mapping[Any, Any]
    ) -> None:
        """An agent's first ending stands, unless it comes back. A goal that is reached on the last
        allowed step sets both flags, and is no truncation."""
        if strangers := [agent for agent in self.env.agents if str(agent) not in self.ids]:
            raise InputError(f"the agent {strangers[0]} has joined; add it to `possible_agents`")
        for agent in self.env.agents:
            if not (terminations.get(agent) or truncations.get(agent)):
                self.endings.pop(str(agent), None)
        for ending, flags in ((TERMINATED, terminations), (TRUNCATED, truncations)):
            for agent, flag in flags.items():
                if flag:
                    self.endings.setdefault(str(agent), ending)

    @property
    def _all_have_ended(self) -> bool:
        """Not every env takes finished agents out of `agents`."""
        return all(str(agent) in self.endings for agent in self.env.agents)


class _Single(Driver):
    def action_space(self, role: str) -> Any:
        return self.env.action_space

    def observation_space(self, role: str) -> Any:
        return self.env.observation_space

    def reset(self, **arguments: Any) -> None:
        self.observations[SOLE_ROLE], self.infos[SOLE_ROLE] = self.env.reset(**arguments)
        self.acting = [SOLE_ROLE]

    def step(self, actions: Mapping[str, Any]) -> dict[str, float]:
        seen, reward, terminated, truncated, info = self.env.step(actions[SOLE_ROLE])
        self._note({SOLE_ROLE: seen}, {SOLE_ROLE: info})
        if terminated or truncated:
            self.acting, self.endings = [], {SOLE_ROLE: TERMINATED if terminated else TRUNCATED}
        return _numbers({SOLE_ROLE: reward})

    def _possible_agents(self) -> list[Any]:
        return [SOLE_ROLE]

    def _mask_in_env(self, name: str, agent: Any) -> Any:
        mask = self.env.get_wrapper_attr(name) if self.env.has_wrapper_attr(name) else None
        if callable(mask):  # one that needs a state, as Taxi's does, is the env's own helper
            return mask() if _takes(mask) else None
        return mask


class _Parallel(Driver):
    def reset(self, **arguments: Any) -> None:
        self._note(*self.env.reset(**arguments))
        self._go_on({}, {})

    def step(self, actions: Mapping[str, Any]) -> dict[str, float]:
        seen, rewards, terminations, truncations, infos = self.env.step(
            {self.ids[role]: action for role, action in actions.items()}
        )
        self._note(seen, infos)
        self._go_on(terminations, truncations)
        return _numbers(rewards)

    def _go_on(self, terminations: Mapping[Any, Any], truncations: Mapping[Any, Any]) -> None:
        self._note_endings(terminations, truncations)
        present = list(map(str, self.env.agents))
        for role in self.acting:
            if role not in present:
                self.endings.setdefault(role, TERMINATED)
        self.acting = [] if self._all_have_ended else present


class _InTurns(Driver):
    """A step is one agent's turn, and then the turns in which finished agents leave."""

    def reset(self, **arguments: Any) -> None:
        self.env.reset(**arguments)
        self._next_turn({})

    def step(self, actions: Mapping[str, Any]) -> dict[str, float]:
        self.env.step(actions[self.acting[0]])
        rewards = _numbers(self.env.rewards)
        self._next_turn(rewards)
        return rewards

    def _next_turn(self, rewards: dict[str, float]) -> None:
        """Adds to `rewards` what the others are paid when an agent leaves."""
        env = self.env
        self._note({}, env.infos)
        self._note_endings(env.terminations, env.truncations)
        while env.agents and str(leaving := env.agent_selection) in self.endings:
            self._note({leaving: env.observe(leaving)}, {})
            # After such a turn `rewards` may still be the last move's, but these sums are right.
            earlier = _numbers(env._cumulative_rewards)
            env.step(None)
            for role, total in _numbers(env._cumulative_rewards).items():
                if role != str(leaving):
                    rewards[role] = rewards.get(role, 0) + (total - earlier.get(role, 0))
            self._note_endings(env.terminations, env.truncations)
            if leaving in env.agents and str(leaving) in self.endings:
                if self._all_have_ended:
                    break
                raise InputError(
                    f"{leaving} has finished, and is still in `agents` after `step(None)`; call "
                    "`_was_dead_step` there, as PettingZoo's own envs do"
                )
        # Only now is it a living agent's turn, and many envs give no other agent a mask.
        self._note({agent: env.observe(agent) for agent in env.agents}, env.infos)
        self.acting = [] if self._all_have_ended else [str(env.agent_selection)]


_DRIVERS = {gymnasium.Env: _Single, ParallelEnv: _Parallel, AECEnv: _InTurns}


def is_env(thing: Any) -> bool:
    """Whether it is one of the three kinds of env."""
    return isinstance(thing, tuple(_DRIVERS))


def driver_of(env: Any) -> Driver:
    """The driver for this kind of env. It takes over the duty to close it."""
    for kind, driver in _DRIVERS.items():
        if isinstance(env, kind):
            return driver(env)
    raise InputError(
        "a world's factory must return a Gymnasium env, a PettingZoo parallel or AEC env, or a "
        f"WorldSpec, and this one returns a {type(env).__name__}"
    )


def close(env: Any) -> None:
    """Close an env, but not pygame, whose fonts and window the envs still in play share."""
    with ExitStack() as stack:
        for module in filter(None, map(sys.modules.get, ("pygame", "pygame.display"))):
            stack.enter_context(patch.object(module, "quit", lambda: None))
        env.close()


def _takes(function: Any, *arguments: Any) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    return True


def _numbers(rewards: Mapping[Any, Any]) -> dict[str, float]:
    """The rewards by role."""
    numbers = {}
    for agent, reward in rewards.items():
        value = np.ravel(reward)
        if value.size != 1 or value.dtype.kind not in "biuf" or not math.isfinite(value[0]):
            raise InputError(f"the reward of {agent} must be one finite number, and is {reward!r}")
        numbers[str(agent)] = float(value[0])
    return numbers
