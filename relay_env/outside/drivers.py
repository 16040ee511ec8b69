"""One way to step the three kinds of env: Gymnasium's, and PettingZoo's parallel and AEC forms."""

from collections.abc import Mapping
from typing import Any

import gymnasium
from pettingzoo import AECEnv, ParallelEnv

from relay_env.errors import InputError

SOLE_ROLE = "agent_0"


class Driver:
    """`acting` lists the roles that the next step asks; it is empty once the episode is over.

    `observations` and `infos` keep each role's latest, also after it has left the episode.
    """

    def __init__(self, env: Any) -> None:
        self.env = env
        self.ids = {str(agent): agent for agent in getattr(env, "possible_agents", [SOLE_ROLE])}
        self.observations: dict[str, Any] = {}
        self.infos: dict[str, Any] = {}
        self.acting: list[str] = []
        self.truncated = False

    def action_space(self, role: str) -> Any:
        return self.env.action_space(self.ids[role])

    def observation_space(self, role: str) -> Any:
        return self.env.observation_space(self.ids[role])

    def reset(self, **arguments: Any) -> None:
        raise NotImplementedError

    def step(self, actions: Mapping[str, int]) -> dict[str, float]:
        """Takes the actions of the acting roles, and gives each role's reward."""
        raise NotImplementedError

    def _note(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> None:
        self.observations |= {str(agent): seen for agent, seen in observations.items()}
        self.infos |= {str(agent): info for agent, info in infos.items()}


class _Single(Driver):
    def action_space(self, role: str) -> Any:
        return self.env.action_space

    def observation_space(self, role: str) -> Any:
        return self.env.observation_space

    def reset(self, **arguments: Any) -> None:
        self.observations[SOLE_ROLE], self.infos[SOLE_ROLE] = self.env.reset(**arguments)
        self.acting = [SOLE_ROLE]

    def step(self, actions: Mapping[str, int]) -> dict[str, float]:
        seen, reward, terminated, self.truncated, info = self.env.step(actions[SOLE_ROLE])
        self._note({SOLE_ROLE: seen}, {SOLE_ROLE: info})
        self.acting = [] if terminated or self.truncated else [SOLE_ROLE]
        return {SOLE_ROLE: reward}


class _Parallel(Driver):
    def reset(self, **arguments: Any) -> None:
        self._note(*self.env.reset(**arguments))
        self.acting = list(map(str, self.env.agents))

    def step(self, actions: Mapping[str, int]) -> dict[str, float]:
        seen, rewards, _, truncations, infos = self.env.step(
            {self.ids[role]: action for role, action in actions.items()}
        )
        self._note(seen, infos)
        self.acting, self.truncated = list(map(str, self.env.agents)), any(truncations.values())
        return {str(agent): reward for agent, reward in rewards.items()}


class _InTurns(Driver):
    """A step is one agent's turn. The turns in which finished agents leave are taken at once."""

    def reset(self, **arguments: Any) -> None:
        self.env.reset(**arguments)
        self._next_turn()

    def step(self, actions: Mapping[str, int]) -> dict[str, float]:
        self.env.step(actions[self.acting[0]])
        rewards = {str(agent): reward for agent, reward in self.env.rewards.items()}
        self._next_turn()
        return rewards

    def _next_turn(self) -> None:
        env = self.env
        self._note({agent: env.observe(agent) for agent in env.agents}, env.infos)
        self.truncated = any(env.truncations.values())
        while env.agents and any(env.last(observe=False)[2:4]):
            env.step(None)
        self.acting = [str(env.agent_selection)] if env.agents else []


def driver_of(env: Any) -> Driver:
    for kind, driver in ((gymnasium.Env, _Single), (ParallelEnv, _Parallel), (AECEnv, _InTurns)):
        if isinstance(env, kind):
            return driver(env)
    raise InputError(
        "a world's factory must return a Gymnasium env, a PettingZoo parallel or AEC env, or a "
        f"WorldSpec, and this one returns a {type(env).__name__}"
    )
