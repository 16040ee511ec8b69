"""A language agent as a policy: it gives answers, and tells how likely each of their parts is.

Every prompt is built by the agent's own code, so it is the prompt of play, token for token.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from agents import Agent, Request, replies
from agents.lm.agent import LanguageAgent
from agents.lm.gradients import TokenScores, fast_engine, token_scores
from agents.lm.prompts import Job
from agents.lm.wording import Wording
from agents.protocol import Sampling, Thought
from agents.scaffolds.chain import after_thoughts, thinking_prompt
from agents.scaffolds.drafts import CUT_OFF, Draft
from relay_env import InputError

_AS_LEARNED = Sampling(temperature=1.0)  # any other would not be the policy whose gradient is taken


@dataclass(frozen=True)
class Answer:
    """All that a model did for one question.

    Attributes:
        request: As it was finally put, with any chain of thought as its `thought`.
        choice: The option, or None if there was no legal answer.
        thought_ended: The chain of thought stopped by itself, within its limit.
        reply: Under the generate read-out, the tokens of the written answer.
        reply_ended: The same for those.
        options: The options' log-probabilities, if sampling kept them with their gradients.
    """

    request: Request
    choice: int | None
    thought_ended: bool = False
    reply: tuple[int, ...] | None = None
    reply_ended: bool = False
    options: Tensor | None = field(default=None, compare=False)

    @property
    def well_formed(self) -> bool:
        """Whether there is an answer, and any chain of thought came to an end."""
        return self.choice is not None and (self.thought_ended or not self.request.thought)

    @property
    def length(self) -> int:
        """How many parts the model chose: each token, each stop, and a scored option as one."""
        thought = self.request.thought.tokens if self.request.thought else ()
        last = self.choice is not None if self.reply is None else len(self.reply) + self.reply_ended
        return len(thought) + self.thought_ended + last


class Scores(NamedTuple):
    """For each part of an answer, its log-probability, and the entropy of a choice among options.

    That entropy is 0 for a written token.
    """

    log_probabilities: Tensor
    entropies: Tensor


def language_model(agent: Any) -> LanguageAgent:
    """The local model inside an agent's wording and chain of thought. Any other is refused."""
    while hasattr(agent, "agent"):
        agent = agent.agent
    fast_engine(agent)
    options = agent.options
    if options.memory == "notes" or options.reasoning == "perspective" or options.restate_chain:
        raise InputError(
            "of the scaffolds only --reasoning chain can be tuned, and without --restate-chain"
        )
    model: LanguageAgent = agent
    return model


class Policy:
    """The answers of `agent`, which may have `--prompts`, `--reasoning chain` and any read-out."""

    def __init__(self, agent: Agent) -> None:
        self.agent = language_model(agent)
        self.options, self._adapter = self.agent.options, self.agent.adapter
        self._wording = Wording.read(self.options.prompts) if self.options.prompts else Wording()
        self.reasons = self.options.reasoning == "chain"
        self.writes_reply = self.options.readout == "generate"

    def taught(self, request: Request, choice: int, reasoning: str = "") -> Answer:
        """The answer that takes `choice`, after this `reasoning` if the agent reasons."""
        request = self._reworded(request)
        if self.reasons:
            request = replace(
                request, thought=Thought(thinking_prompt(request), self._encoded(reasoning))
            )
        if not self.writes_reply:
            return Answer(request, choice, self.reasons)
        reply = json.dumps({"answer": request.question.options[choice]})
        return Answer(request, choice, self.reasons, self._encoded(reply), reply_ended=True)

    def sampled(self, requests: Sequence[Request], one_pass: bool = False) -> list[Answer]:
        """An answer drawn for each request, by its `seed` alone. Equal prompts are run once.

        With `one_pass`, where nothing is written, the pass that is sampled from also serves
        `scores`. Its activations are held until then.
        """
        drafts = [Draft(replace(self._reworded(one), sampling=_AS_LEARNED)) for one in requests]
        if one_pass and not (self.reasons or self.writes_reply):
            asked = [draft.request for draft in drafts]
            jobs = self._run([Answer(request, None) for request in asked])
            scored = zip(asked, map(self._options, asked, jobs), strict=True)
            return [Answer(one, _drawn(one, s.tolist()), options=s) for one, s in scored]
        waves: Any = [dict(enumerate(drafts))]
        if self.reasons:
            waves = after_thoughts(self.agent, drafts, self.options.reasoning_tokens)
        answers: dict[int, Answer] = {}
        for wave in waves:
            due = {number: draft.request for number, draft in wave.items() if not draft.fault}
            answer = self._written if self.writes_reply else self._chosen
            answered = dict(zip(due, answer(list(due.values())), strict=True))
            for number, draft in wave.items():
                ended = self.reasons and not draft.steps[-1].endswith(CUT_OFF)
                given = answered.get(number, Answer(draft.request, None))
                answers[number] = replace(given, thought_ended=ended)
        return [answers[number] for number in range(len(requests))]

    def _chosen(self, requests: Sequence[Request]) -> list[Answer]:
        decisions = zip(requests, self.agent.decide(requests), strict=True)
        return [Answer(request, _drawn(request, made.logits)) for request, made in decisions]

    def _written(self, requests: Sequence[Request]) -> list[Answer]:
        asked = [
            replace(one, question=replace(one.question, text=self.agent.prompt(one).text))
            for one in requests
        ]
        answers = {}
        for wave in self.agent.think(asked, self.options.max_new_tokens):
            for number, (reply, written) in wave.items():
                request = requests[number]
                choice, fault = replies.read(reply, request.question.options, self.options)
                legal = not fault and (request.allowed is None or request.allowed[choice])
                answer = Answer(request, choice if legal else None, reply=written.tokens)
                answers[number] = replace(answer, reply_ended=not reply.fault)
        return [answers[number] for number in range(len(requests))]

    def scores(self, answers: Sequence[Answer], among_options: bool) -> list[Scores]:
        """Those of each answer's `length` parts, with gradients. Shared prefixes are run once.

        Args:
            answers: From `taught` or `sampled`.
            among_options: A scored option counts against the other legal ones, as when it is
                sampled. If not, it counts against the whole vocabulary.
        """
        passes = iter(self._run([answer for answer in answers if answer.options is None]))
        return [
            self._scores(answer, next(passes) if answer.options is None else [], among_options)
            for answer in answers
        ]

    def _run(self, answers: Sequence[Answer]) -> list[list[TokenScores]]:
        """For each answer, the scores along its prompt, and after each stem of an option."""
        jobs = [self._jobs(answer) for answer in answers]
        written = {first: self._written_in(first) for first, *_ in jobs}
        places = {job: written.get(job, []) for needed in jobs for job in needed}
        scores = token_scores(fast_engine(self.agent), places)
        return [[scores[job] for job in needed] for needed in jobs]

    def _jobs(self, answer: Answer) -> list[Job]:
        prompt = self.agent.prompt(answer.request)
        if answer.reply is not None:
            return [Job(replace(prompt, stem=answer.reply))]
        return self.agent.spellings(tuple(answer.request.question.options)).jobs(Job(prompt))

    def _written_in(self, job: Job) -> list[int]:
        """The places of the thought's tokens and of its stop, and then those of the reply's."""
        tokens, thought = self._adapter.tokens(job.prompt), job.prompt.thought
        start = len(tokens.first_turn.ids) if tokens.first_turn else 0
        places = range(start, start + len(thought.tokens) + 1) if thought else ()
        return [*places, *range(tokens.last + 1, len(tokens.ids))]

    def _options(self, request: Request, passes: Sequence[TokenScores]) -> Tensor:
        spelled = self.agent.spellings(tuple(request.question.options))
        return spelled.scores(torch.stack([scores.next_token for scores in passes]))

    def _scores(self, answer: Answer, passes: Sequence[TokenScores], among_options: bool) -> Scores:
        request, parts, count = answer.request, [], 0
        if request.thought:
            count = len(request.thought.tokens) + 1
            parts.append(passes[0].tokens[: count - 1])
            if answer.thought_ended:
                parts.append(passes[0].stops[count - 1 : count])
        if answer.reply is not None:
            parts.append(passes[0].tokens[count:])
            if answer.reply_ended:
                parts.append(passes[0].stops[-1:])
        entropies = [torch.zeros_like(part) for part in parts]
        if answer.reply is None and answer.choice is not None:
            options = self._options(request, passes) if answer.options is None else answer.options
            legal = options if request.allowed is None else options[list(request.allowed)]
            total = legal.logsumexp(0, keepdim=True)
            parts.append(options[answer.choice, None] - (total if among_options else 0))
            entropies.append(total - legal.softmax(0) @ legal)
        return Scores(torch.cat(parts), torch.cat(entropies))

    def text_of(self, answer: Answer) -> str:
        """Any chain of thought, and then the answer, for a person to read."""
        request = answer.request
        lines = [self._adapter.reply(request.thought.tokens)] if request.thought else []
        if answer.reply is not None:
            lines.append(self._adapter.reply(answer.reply))
        elif answer.choice is not None:
            lines.append(f"Answer: {request.question.options[answer.choice]}")
        return "\n".join(line.strip() for line in lines)

    def _reworded(self, request: Request) -> Request:
        return replace(request, question=self._wording(request.question))

    def _encoded(self, text: str) -> tuple[int, ...]:
        """As a reply to a prompt. The name of a control token stays plain text."""
        template = self._adapter.template
        space = " " if template.ends_in_colon or not template.source else ""
        encode = self._adapter.tokenizer.encode
        return tuple(encode(space + text, add_special_tokens=False, split_special_tokens=True))


def _drawn(request: Request, logits: Any) -> int:
    """A legal option, with the softmax of `logits` as its chance."""
    noisy = np.random.default_rng(request.seed).gumbel(size=len(logits)) + logits
    return int(np.where(request.allowed or True, noisy, -np.inf).argmax())
