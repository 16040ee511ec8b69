"""An agent that plans from an explicit model. The model is the world's; no rule of it is here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from agents.protocol import Abilities, Decision, Request
from agents.sites import Site, require_sites
from relay_env import View


class Mind(Protocol):
    """An immutable state of belief."""

    def after(self, view: View) -> "Mind": ...

    def best(self) -> Sequence[int]:
        """The options of the role's `primitive` question that its plan rates highest."""


@dataclass(frozen=True, eq=False)
class Planner:
    """`start` gives a role's mind before it has seen anything. Chance settles ties.

    `roles` are those that it can play, or None for any.
    """

    name: str
    start: Callable[[str], Mind]
    roles: tuple[str, ...] | None = None

    @property
    def sites(self) -> Mapping[str, Site]:
        return {}

    @property
    def abilities(self) -> Abilities:
        return Abilities(roles=self.roles)

    @property
    def identity(self) -> dict[str, Any]:
        return {"name": self.name, "privileged": False}

    def observe(self, memories: Sequence[Mind], observations: Sequence[View]) -> list[Mind]:
        return [mind.after(view) for mind, view in zip(memories, observations, strict=True)]

    def decide(self, requests: Sequence[Request]) -> list[Decision]:
        return [_decide(request) for request in requests]


def _decide(request: Request) -> Decision:
    require_sites({}, [*request.record, *(s for p in request.edits for s in p.edit.writes)])
    best = list(request.memory.best())
    logits = np.full(len(request.question.options), -np.inf)
    logits[best] = 0.0
    return Decision(logits, temperature=float(len(best) > 1))
