"""Wrappers that fit any of the worlds to another library."""

from collections.abc import Mapping
from typing import Any

from pettingzoo.utils import BaseParallelWrapper

from relay_env.base import Report


class NumericInfo(BaseParallelWrapper):
    """Gives `info` numbers only, and the same keys on every step, as TorchRL needs.

    `info["outcome"]` becomes an index into `env.outcomes`. It is 0 while the episode runs.

    Args:
        env: A world in its parallel form, wrapped or not.
    """

    def reset(self, seed: int | None = None, options: Mapping[str, Any] | None = None) -> Report:
        observations, infos = self.env.reset(seed=seed, options=options)
        return observations, self._numbered(infos)

    def step(self, actions: Mapping[str, int]) -> tuple[dict[str, Any], ...]:
        *results, infos = self.env.step(actions)
        return *results, self._numbered(infos)

    def _numbered(self, infos: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
        outcomes = self.unwrapped.outcomes
        return {
            role: {**info, "outcome": outcomes.index(info.get("outcome", ""))}
            for role, info in infos.items()
        }
