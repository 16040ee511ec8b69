"""A language agent inside its scaffolds, as an agent."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from agents.lm.options import SCAFFOLD_OPTIONS, VLMOptions
from agents.protocol import Decision, Memory, Request, abilities_of, identity_of, views_in
from agents.scaffolds.chain import with_thoughts
from agents.scaffolds.drafts import Draft, Writer
from agents.scaffolds.notes import with_notes
from agents.scaffolds.perspective import with_perspectives
from relay_env import View

_REASONERS = {"chain": with_thoughts, "perspective": with_perspectives}


class Scaffolded:
    """Has `agent` keep notes or reason before each answer. Its sites are those of the answer.

    Args:
        agent: Any agent that has `write`. For notes it must keep every view that it is shown.
        options: Their `memory`, `frames`, `reasoning`, `reasoning_tokens` and `steer_during`.
    """

    def __init__(self, agent: Writer, options: VLMOptions) -> None:
        self.agent, self.options = agent, options
        self.sites = agent.sites
        self.abilities = abilities_of(agent)

    @property
    def identity(self) -> dict[str, Any]:
        own = self.options.identity
        names = own.keys() & {"memory", *SCAFFOLD_OPTIONS}
        return identity_of(self.agent) | {name: own[name] for name in sorted(names)}

    def views_in(self, memory: Memory) -> tuple[View, ...]:
        """All that can bear on the answer, through a note or directly."""
        return views_in(self.agent, memory)

    def start(self, role: str) -> Memory:
        return self.agent.start(role)

    def observe(self, memories: Sequence[Memory], observations: Sequence[View]) -> list[Memory]:
        return self.agent.observe(memories, observations)

    def decide(self, requests: Sequence[Request]) -> list[Decision]:
        drafts = self._drafts(requests)
        # After a fault an answer is not worth paying for, but a study may need the activations.
        due = [n for n, draft in enumerate(drafts) if self.sites or not draft.fault]
        found = dict(zip(due, self.agent.decide([drafts[n].final for n in due]), strict=True))
        return [self._finished(found.get(n), drafts[n], own) for n, own in enumerate(requests)]

    def log_probabilities(self, requests: Sequence[Request]) -> Any:
        """Gradients pass through the answer only, and not through what was written before it."""
        model: Any = self.agent
        return model.log_probabilities([draft.final for draft in self._drafts(requests)])

    def _drafts(self, requests: Sequence[Request]) -> list[Draft]:
        options, when = self.options, self.options.steer_during
        drafts = [Draft(replace(own, edits=()) if when == "answer" else own) for own in requests]
        if options.memory == "notes":
            drafts = with_notes(self.agent, drafts, options.frames, options.reasoning_tokens)
        if reasoner := _REASONERS.get(options.reasoning):
            drafts = reasoner(self.agent, drafts, options.reasoning_tokens)
        edits = (() if when == "reasoning" else request.edits for request in requests)
        return [
            replace(draft, request=replace(draft.request, edits=own))
            for draft, own in zip(drafts, edits, strict=True)
        ]

    def _finished(self, decision: Decision | None, draft: Draft, request: Request) -> Decision:
        thought = decision.reasoning if decision and not draft.fault else None
        reasoning = "\n\n".join(filter(None, [*draft.steps, thought])) or None
        if decision is None or draft.fault:
            kept = {name: getattr(decision, name, {}) for name in ("activations", "gradients")}
            question = request.question
            return Decision.certain(0, question, fault=draft.fault, reasoning=reasoning, **kept)
        # The agent's KL compares with no edit after the same reasoning, which an edit has changed.
        steered = request.edits and self.options.steer_during != "answer"
        return replace(decision, kl=None if steered else decision.kl, reasoning=reasoning)
