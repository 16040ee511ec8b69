"""A question on its way to a language agent, and what a scaffold needs of that agent."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from agents.protocol import Agent, Memory, Request, Thought
from agents.replies import Reply, free_text

CUT_OFF = " [cut off]"
"""Follows any part of a decision's reasoning that reached the limit of tokens."""


class Writer(Agent, Protocol):
    """An agent that also writes free text. Its memory is a tuple, with one item for each view."""

    def write(self, requests: Sequence[Request], max_tokens: int) -> list[Reply]:
        """A reply to each question's text, under the request's edits."""


def written(agent: Writer, requests: Sequence[Request], max_tokens: int) -> list[Reply]:
    """What the agent writes, without any thought. A refusal or an empty text has its fault."""
    return list(map(free_text, agent.write(requests, max_tokens)))


def serves(piece: Reply) -> bool:
    """Whether a note or a chain of thought can be used. A cut one can, if it has begun."""
    return piece.fault is None or (piece.fault == "cut_off" and bool(piece.text))


@dataclass(frozen=True)
class Draft:
    """A request as the scaffolds have changed it so far, with the `steps` that the model wrote."""

    request: Request
    steps: tuple[str, ...] = ()
    fault: str | None = None
    note: str = ""

    @property
    def final(self) -> Request:
        """The request as it is put: any note stands between the briefing and the views."""
        if not self.note:
            return self.request
        question = self.request.question
        briefing = f"{question.briefing}\nYour note on what came before: {self.note}\n".lstrip()
        return replace(self.request, question=replace(question, briefing=briefing))

    def asking(self, text: str) -> Request:
        """A request for free text, with the same briefing, views, edits and sampling."""
        request = self.with_text(text).final
        sampled: dict[str, Any] = {"sampling": request.sampling, "seed": request.seed}
        return Request(request.memory, request.question, request.edits, **sampled)

    def after(self, title: str, reply: Reply, whole: bool = False) -> "Draft":
        """With one more step. One that is cut off still serves, unless it is needed `whole`."""
        cut = reply.fault == "cut_off"
        fault = None if serves(reply) and not whole else reply.fault
        step = f"{title}:\n{reply.text}{CUT_OFF if cut else ''}"
        return replace(self, steps=(*self.steps, step), fault=self.fault or fault)

    def with_text(self, text: str) -> "Draft":
        question = replace(self.request.question, text=text)
        return replace(self, request=replace(self.request, question=question))

    def with_thought(self, thought: Thought) -> "Draft":
        return replace(self, request=replace(self.request, thought=thought))

    def with_memory(self, memory: Memory, note: str = "") -> "Draft":
        return replace(self, request=replace(self.request, memory=memory), note=note)
