"""Agents with no network inside: baselines, and answerers whose scores are known in advance."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from agents.planner import Mind, Planner
from agents.protocol import Abilities, Agent, Decision, Request
from agents.sites import Site, require_sites
from relay_env import Question, View
from relay_env.errors import InputError, require_choice, require_int
from relay_env.strategy import Strategy
from relay_env.world import NO_EXPERT
from relay_env.worlds import WORLDS, spec_of

TIMER_WAIT = 16


class Notes(NamedTuple):
    """A scripted agent's memory: the latest labels, and how often it has been asked."""

    truth: Mapping[str, bool]
    asked: int


@dataclass(frozen=True, eq=False)
class Scripted:
    """Answers by `rule`, which names an option; a rule of None picks among them by chance."""

    name: str
    rule: Callable[[Notes, Question], int] | None
    privileged: bool = False
    control: str = "decision"

    @property
    def sites(self) -> Mapping[str, Site]:
        return {}

    @property
    def identity(self) -> dict[str, Any]:
        return {"name": self.name, "privileged": self.privileged}

    @property
    def abilities(self) -> Abilities:
        return Abilities(self.control, self.privileged, margins=False)

    def start(self, role: str) -> Notes:
        return Notes({}, 0)

    def observe(self, memories: Sequence[Notes], observations: Sequence[View]) -> list[Notes]:
        pairs = zip(memories, observations, strict=True)
        return [Notes(view.truth or {}, notes.asked) for notes, view in pairs]

    def decide(self, requests: Sequence[Request]) -> list[Decision]:
        return [self._decide(request) for request in requests]

    def _decide(self, request: Request) -> Decision:
        notes, question = request.memory, request.question
        require_sites({}, [*request.record, *(s for p in request.edits for s in p.edit.writes)])
        if self.rule is None:
            return Decision(np.zeros(len(question.options)), temperature=1.0)
        after = notes._replace(asked=notes.asked + 1)
        return Decision.certain(int(self.rule(notes, question)), question, memory=after)


def _truth(notes: Notes, label: str) -> bool:
    if not label:
        raise InputError(NO_EXPERT)
    require_choice("the question's label", label, notes.truth)
    return notes.truth[label]


def _timer(wait: int) -> Scripted:
    return Scripted(f"timer:{wait}", lambda notes, _: notes.asked >= wait)


def _by_label(name: str, label: str) -> Scripted:
    return Scripted(name, lambda notes, _: _truth(notes, label), privileged=True)


SCRIPTED = {
    "oracle": Scripted("oracle", lambda notes, asked: _truth(notes, asked.label), privileged=True),
    "random": Scripted("random", None, control="primitive"),
    "always-no": Scripted("always-no", lambda *_: False),
    "always-yes": Scripted("always-yes", lambda *_: True),
    "timer": _timer(TIMER_WAIT),
    "world-tracker": _by_label("world-tracker", "event"),
}


def world_players() -> dict[str, Agent]:
    """The scripted agents that the worlds declare."""
    players = (player for world in WORLDS for player in spec_of(world).players.items())
    return {name: _player(name, how) for name, how in players}


def _player(name: str, how: str | Callable[[str], Mind]) -> Agent:
    if isinstance(how, str):
        return _by_label(name, how)
    return Planner(name, how, how.roles if isinstance(how, Strategy) else None)


def scripted(name: str) -> Agent | None:
    """The scripted agent of this name, if there is one. `timer:N` says No N times, then Yes."""
    if name.startswith("timer:"):
        wait = name.removeprefix("timer:")
        if not wait.isdecimal():
            raise InputError(f"a timer is written timer:N with a whole number, not {name!r}")
        return _timer(require_int("the timer's wait", int(wait), 0))
    return SCRIPTED.get(name) or world_players().get(name)
