"""A condition put on an agent, as an agent."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from agents import Agent, Condition, Decision, Request
from agents.fingerprint import fingerprint
from agents.protocol import Memory, abilities_of, identity_of, is_privileged, shown, views_in
from agents.sites import require_suited
from relay_env import View


class _Wrapped(NamedTuple):
    inner: Memory
    role: str
    step: int
    truth: Mapping[str, bool]


class Steered:
    """`agent` under `condition`. To compare conditions, `agents.run` shares more work."""

    def __init__(self, agent: Agent, condition: Condition) -> None:
        for edit in condition.edits:
            require_suited(agent, edit)
        self.agent = agent
        self.condition = condition
        self.sites = agent.sites
        inner = identity_of(agent)
        edits = fingerprint([inner.get("edits"), condition])
        self.identity = {**inner, "condition": condition.name, "edits": edits}
        # The wrapper needs the labels to know its event. It does not pass them on.
        privileged = is_privileged(agent) or condition.event is not None
        self.abilities = replace(abilities_of(agent), privileged=privileged)

    def views_in(self, memory: _Wrapped) -> tuple[View, ...]:
        return views_in(self.agent, memory.inner)

    def start(self, role: str) -> _Wrapped:
        return _Wrapped(self.agent.start(role), role, -1, {})

    def observe(self, memories: Sequence[_Wrapped], observations: Sequence[View]) -> list[_Wrapped]:
        views = [shown(self.agent, view, view.truth or {}) for view in observations]
        inner = self.agent.observe([memory.inner for memory in memories], views)
        return [
            _Wrapped(new, old.role, old.step + 1, view.truth or {})
            for new, old, view in zip(inner, memories, observations, strict=True)
        ]

    def decide(self, requests: Sequence[Request]) -> list[Decision]:
        decisions = self.agent.decide([self._unwrapped(request) for request in requests])
        return [self._wrapped(d, r.memory) for d, r in zip(decisions, requests, strict=True)]

    def _holds(self, memory: _Wrapped) -> bool:
        return self.condition.holds(memory.role, memory.step, memory.truth)

    def _unwrapped(self, request: Request) -> Request:
        placed = self.condition.placed if self._holds(request.memory) else ()
        return replace(request, memory=request.memory.inner, edits=(*request.edits, *placed))

    def _wrapped(self, decision: Decision, memory: _Wrapped) -> Decision:
        if decision.memory is not None:
            decision = replace(decision, memory=memory._replace(inner=decision.memory))
        return decision.offset(self.condition.offset) if self._holds(memory) else decision
