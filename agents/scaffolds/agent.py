"""A language agent inside its scaffolds, as an agent."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from agents.lm.options import SCAFFOLD_OPTIONS, VLMOptions
from agents.protocol import Decision, Memory, Request, abilities_of, identity_of, repeats, views_in
from agents.scaffolds.chain import after_thoughts, with_thoughts
from agents.scaffolds.drafts import Draft, Writer
from agents.scaffolds.notes import with_notes
from agents.scaffolds.perspective import with_perspectives
from relay_env import View

_REASONERS = {"chain": with_thoughts, "perspective": with_perspectives}


class Scaffolded:
    """Has `agent` keep notes or reason before each answer. Its sites are those of the answer.

    Args:
        agent: Any agent that has `write`. For notes it must keep every view that it is shown.
        options: Their `memory`, `frames`, `reasoning`, `reasoning_tokens`, `steer_during` and
            `restate_chain`.
    """

    def __init__(self, agent: Writer, options: VLMOptions) -> None:
        self.agent, self.options = agent, options
        self.sites = agent.sites
        self.abilities = abilities_of(agent)
        self.repeats = repeats(agent)
        continues = hasattr(agent, "think") and not options.restate_chain
        self._second_turn = options.reasoning == "chain" and continues

    @property
    def identity(self) -> dict[str, Any]:
        in_use = self.options.identity
        names = in_use.keys() & {"memory", *SCAFFOLD_OPTIONS}
        form = {"second_turn": True} if self._second_turn else {}
        return identity_of(self.agent) | {name: in_use[name] for name in sorted(names)} | form

    def views_in(self, memory: Memory) -> tuple[View, ...]:
        """All that can bear on the answer, through a note or directly."""
        return views_in(self.agent, memory)

    def start(self, role: str) -> Memory:
        return self.agent.start(role)

    def observe(self, memories: Sequence[Memory], observations: Sequence[View]) -> list[Memory]:
        return self.agent.observe(memories, observations)

    def decide(self, requests: Sequence[Request]) -> list[Decision]:
        decisions = {}
        for drafts in self._drafts(requests):
            # After a fault an answer is not worth paying for, but a study may need the activations.
            due = {n: draft.final for n, draft in drafts.items() if self.sites or not draft.fault}
            answers = dict(
                zip(due, self.agent.decide(list(due.values())) if due else (), strict=True)
            )
            for number, draft in drafts.items():
                decisions[number] = self._finished(answers.get(number), draft, requests[number])
        return [decisions[number] for number in range(len(requests))]

    def log_probabilities(self, requests: Sequence[Request]) -> Any:
        """Gradients pass through the answer only, and not through what was written before it."""
        model: Any = self.agent
        finals = {n: draft.final for wave in self._drafts(requests) for n, draft in wave.items()}
        return model.log_probabilities([finals[number] for number in range(len(requests))])

    def _drafts(self, requests: Sequence[Request]) -> Iterator[dict[int, Draft]]:
        """Each request, by its number, as it is put after all the writing. They come in waves."""
        options, when = self.options, self.options.steer_during
        drafts = [Draft(replace(one, edits=()) if when == "answer" else one) for one in requests]
        if options.memory == "notes":
            drafts = with_notes(self.agent, drafts, options.frames, options.reasoning_tokens)
        if self._second_turn:
            waves = after_thoughts(self.agent, drafts, options.reasoning_tokens)
        elif reasoner := _REASONERS.get(options.reasoning):
            waves = iter([dict(enumerate(reasoner(self.agent, drafts, options.reasoning_tokens)))])
        else:
            waves = iter([dict(enumerate(drafts))])
        for wave in waves:
            yield {n: self._for_answer(draft, requests[n]) for n, draft in wave.items()}

    def _for_answer(self, draft: Draft, request: Request) -> Draft:
        """If only the reasoning is steered, it is read anew, so that just its words have effect."""
        edits, thought = request.edits, draft.request.thought
        if self.options.steer_during == "reasoning":
            edits, thought = (), thought and replace(thought, edits=())
        return replace(draft, request=replace(draft.request, edits=edits, thought=thought))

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
