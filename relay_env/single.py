"""Any world as a Gymnasium env for one role. The world's expert plays the others."""

from collections.abc import Mapping
from typing import Any

import gymnasium

from relay_env.errors import require_choice
from relay_env.world import expert_actions


class SingleRole(gymnasium.Env[Any, Any]):
    """`world` is a PettingZoo parallel env that is also a `World`. `info` is the role's own."""

    def __init__(self, world: Any, role: str) -> None:
        require_choice("role", role, world.possible_agents)
        self.world, self.role = world, role
        self.observation_space = world.observation_space(role)
        self.action_space = world.action_space(role)
        self.metadata = world.metadata
        self.render_mode = world.render_mode

    def reset(
        self, *, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observations, infos = self.world.reset(seed=seed, options=options)
        super().reset(seed=seed)
        return observations[self.role], infos[self.role]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        results = self.world.step({**expert_actions(self.world), self.role: action})
        observation, reward, terminated, truncated, info = (part[self.role] for part in results)
        return observation, reward, terminated, truncated, info

    def render(self) -> Any:
        return self.world.render()

    def close(self) -> None:
        self.world.close()
