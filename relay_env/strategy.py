"""A scripted player that needs no memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from relay_env.errors import InputError
from relay_env.world import View


@dataclass(frozen=True)
class Strategy:
    """For `WorldSpec.players`. It can `pick` an option from its latest `View.observation` alone.

    If that gives a list of options, chance decides among them.
    """

    roles: tuple[str, ...]
    pick: Callable[[Any], int | list[int]]
    sight: Any = None

    def __call__(self, role: str) -> "Strategy":
        if role not in self.roles:
            raise InputError(f"this scripted agent plays {' or '.join(self.roles)}, not {role}")
        return self

    def after(self, view: View) -> "Strategy":
        return replace(self, sight=view.observation)

    def best(self) -> list[int]:
        picked = self.pick(self.sight)
        return picked if isinstance(picked, list) else [int(picked)]
