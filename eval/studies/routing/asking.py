"""Showing an agent the clips of a pair, and reading its margin under each question."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from agents import Agent, Decision, Placed, Request
from agents.protocol import Memory, abilities_of, control_of, watched
from interventions.bridging import NO_MARGIN
from interventions.recording import Moment, gathered
from probes import Activations
from relay_env import InputError, Question
from relay_env.pairs import CELLS, Clip, Pair, Quiz
from relay_runs.folder import Row

Plan = Mapping[str, Sequence[Request]]
"""Requests by condition."""


@dataclass(frozen=True)
class Asker:
    """An agent that does not read questions gets its own turn's question in place of each."""

    agent: Agent
    role: str
    quiz: Quiz

    @property
    def reads(self) -> bool:
        return abilities_of(self.agent).questions

    def memory(self, clip: Clip) -> Memory:
        return watched(self.agent, self.role, clip)

    def _asked(self, pair: Pair, question: Question) -> Question:
        own = pair.turns[control_of(self.agent)].question
        return question if self.reads or own is None else own

    def belief(self, pair: Pair, memories: Sequence[Memory], **fields: Any) -> list[Request]:
        question = self._asked(pair, (pair.quiz or self.quiz).belief)
        return [Request(seen, question, **fields) for seen in memories]

    def cells(self, pair: Pair, memories: Sequence[Memory], **fields: Any) -> list[Request]:
        """Each memory under each cell's question."""
        questions = [self._asked(pair, question) for question in (pair.quiz or self.quiz).cells]
        return [Request(seen, question, **fields) for seen in memories for question in questions]

    def margin(self, pair: Pair, decision: Decision) -> float:
        """Yes against No; or for an agent that picks actions, their two actions."""
        no, yes = 0, 1
        if not self.reads:
            actions = pair.turns[control_of(self.agent)].actions
            no, yes = map(actions.index, pair.turns["decision"].actions)
        margin = float(decision.logits[yes] - decision.logits[no])
        if not np.isfinite(margin):
            raise InputError(NO_MARGIN)
        return round(margin, 6)

    def margins(self, pair: Pair, plan: Plan) -> dict[str, list[float]]:
        """All conditions go to the agent at once, so that it can share their work."""
        decisions = iter(self.agent.decide(list(chain.from_iterable(plan.values()))))
        return {name: [self.margin(pair, next(decisions)) for _ in plan[name]] for name in plan}

    def recorded(self, pair: Pair, sites: tuple[str, ...], controls: bool = True) -> Activations:
        """The pair's two clips under the belief question, ready for `probes.fit`."""
        clips = pair.seen, pair.unseen
        requests = self.belief(pair, [self.memory(clip) for clip in clips], record=sites)
        found = [
            Moment(request, clip is pair.seen, pair.family, clip[-1])
            for request, clip in zip(requests, clips, strict=True)
        ]
        source = {"role": self.role, "label": "belief", "contrast": "state", "token": "last"}
        source |= {"briefing": self.quiz.belief.briefing, "question": self.quiz.belief.text}
        return gathered(self.agent, sites, found, self.agent.decide(requests), source, controls)


def edited(
    requests: Sequence[Request], edits: Sequence[Any], tokens: str = "last"
) -> list[Request]:
    """Each request under its own edit."""
    return [
        Request(request.memory, request.question, (Placed(edit, tokens),))
        for request, edit in zip(requests, edits, strict=True)
    ]


def others(values: Sequence[Any]) -> list[Any]:
    """For each clip and cell, the other clip's value in that cell."""
    return [*values[len(CELLS) :], *values[: len(CELLS)]]


def pair_rows(
    pair: Pair, margins: Mapping[str, list[float]], fields: Mapping[str, Row]
) -> list[Row]:
    """A row for each condition, with any `fields` that it has."""
    about = {"pair": pair.name, "family": pair.family}
    return [{**about, "condition": n, **fields.get(n, {}), "margins": margins[n]} for n in margins]
