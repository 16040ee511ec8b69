"""The keyboard as a policy, in PettingZoo's manner."""

from typing import Any

from relay_env import keyboard
from relay_env.chain.codes import ACTIONS, STAY
from relay_env.errors import InputError, require_int
from relay_env.window import Window, captioned

_SIZE = 528


class ManualPolicy:
    """Arrows or WASD move, E releases, Space stays, Backspace resets, and Escape exits.

    `env` is the AEC or the parallel form. With no key pressed the agent stays, unless `wait` is
    set. The agent's own view is always shown, so `show_obs` changes nothing: an env that renders
    to a window has it there, and for any other the policy opens a window with that view alone.
    """

    def __init__(
        self, env: Any, agent_id: int = 0, show_obs: bool = False, *, wait: bool = False
    ) -> None:
        self.env, self.show_obs, self.wait = env, show_obs, wait
        self.agent_id = require_int("agent_id", agent_id, 0, len(env.possible_agents) - 1)
        self.agent: str = env.possible_agents[agent_id]
        self.default_action = STAY
        self.action_mapping = keyboard.bindings(ACTIONS)
        self._window: Window | None = None

    @property
    def available_agents(self) -> dict[str, int]:
        return {agent: number for number, agent in enumerate(self.env.possible_agents)}

    def __call__(self, observation: Any, agent: str) -> int:
        if agent != self.agent:
            raise InputError(f"this policy plays {self.agent}, and was asked about {agent}")
        world = self.env.unwrapped
        if world.render_mode != "human":
            self._window = self._window or Window("Relay Chain", world.metadata["render_fps"])
            self._window.show(captioned(world.view(agent).pixels(_SIZE), f"{agent} sees"))
        key = keyboard.next_key([*self.action_mapping, keyboard.BACKSPACE], self.wait)
        if key == keyboard.ESCAPE:
            self.close()
            self.env.close()
            raise SystemExit
        if key == keyboard.BACKSPACE:
            self.env.reset()
        return self.default_action if key is None else self.action_mapping.get(key, STAY)

    def close(self) -> None:
        """Close the policy's own window, if it opened one."""
        if self._window is not None:
            self._window.close()
            self._window = None
