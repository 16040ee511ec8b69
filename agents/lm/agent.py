"""A text model or a vision-language model as an Agent."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cache, cached_property, lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor

from agents import replies
from agents.checksums import tensors_checksum
from agents.lm import gradients, precision
from agents.lm.bounded_cache import Store
from agents.lm.chat_template import ChatTemplate
from agents.lm.context import History, remembered
from agents.lm.devices import if_it_fits
from agents.lm.engine import Engine
from agents.lm.families import adapter_for
from agents.lm.hooks import Taps
from agents.lm.identity import fingerprint, settings_checksums
from agents.lm.options import VLMOptions
from agents.lm.prompts import Job, Prompt, Tokens
from agents.lm.readout import Group, Readout, read_out
from agents.lm.reference import Reference
from agents.noise import MemoryRanOutError
from agents.protocol import Abilities, Decision, Request, Thought
from agents.replies import Reply
from agents.sites import Site, require_sites
from agents.thoughts import CLOSE, OPEN
from agents.token_choices import parse_tokens
from relay_env import InputError, View
from relay_env.errors import require_int
from relay_runs.columns import side_by_side

Ask = tuple[Job, tuple[str, ...]]
"""A job, and the options of its question."""

_ANSWER_BYTES, _DECISION_BYTES = 2**27, 2**13  # the second allows for the edits in its key
_HISTORY_BYTES = 2**30  # of keys and values, where whole histories have to stay in the cache


class LanguageAgent:
    """Wraps a loaded transformers model and its processor. Its memory is the views that it keeps.

    Answers are cached, so call `forget` after changing the model's weights.

    Args:
        model: A causal language model, or an image-text-to-text model. It gets a float32 read-out,
            in place.
        processor: Its tokenizer, or its processor with a chat template.
        options: How it plays. The model stays on its device and in its dtype, so `device` and
            `dtype` are for `agents.load`; only `dtype="mixed"` also acts here.
        name: What reports call it; by default, where the model was loaded from.
    """

    def __init__(
        self, model: Any, processor: Any, options: VLMOptions | None = None, name: str | None = None
    ) -> None:
        self.options = options = options or VLMOptions()
        self.name = name or model.name_or_path or type(model).__name__
        self.control = options.control
        self.repeats = not options.reply_temperature
        self.model = model.eval()
        family = adapter_for(model.config.model_type)
        self.adapter = family(model, processor, options.frame_size, options.video)
        self.adapter.template = ChatTemplate(processor, options.prompt_format)
        self.obs = options.obs or ("pixels" if self.adapter.sees else "text")
        if self.obs != "text" and not self.adapter.sees:
            raise InputError(f"{self.name} is a text model, and takes no pictures; use --obs text")
        if options.video and self.obs != "pixels":
            raise InputError(f"--video shows pictures alone, so it cannot go with --obs {self.obs}")
        precision.prepare(model, options.dtype)
        self.taps = taps = Taps(self.adapter.layers, self.adapter.heads)
        self.sites: Mapping[str, Site] = taps.sites
        self.reference = Reference(self.adapter, taps)
        fast = options.engine == "fast" and self.adapter.packs and not options.video
        self.engine = Engine(self.adapter, taps) if fast else None
        if self.engine and not options.windowed:
            self.engine.prefixes.budget = max(self.engine.prefixes.budget, _HISTORY_BYTES)
        self._answers: Store[Any] = Store(_ANSWER_BYTES)
        self._texts: LRUCache[Tokens, str] = LRUCache(1024)
        self.spellings = lru_cache(256)(self.adapter.spellings)
        self._aliases: dict[str, Mapping[str, str]] = {}

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that decides the answers. docs/models.md explains each key."""
        tensors = tensors_checksum(self.model.state_dict())
        weights = self._aliases.get(tensors) or {"weights": fingerprint(self.model)}
        return {
            **self.options.identity,
            **({} if self.obs == "pixels" else {"obs": self.obs}),
            "name": self.name,
            "family": self.model.config.model_type,
            "tensors": tensors,
            **weights,
            **settings_checksums(self.adapter),
            **self.adapter.template.identity,
            "engine": "fast" if self.engine else "reference",
            "device": str(self.model.device),
            "dtype": precision.dtype_name(self.model),
        }

    def known_as(self, weights: str, tensors: str) -> None:
        """Use these checksums in `identity`, for as long as the weights stay as they are."""
        now = tensors_checksum(self.model.state_dict())
        self._aliases[now] = {"weights": weights, "tensors": tensors}
        self.__dict__.pop("identity", None)

    @cached_property
    def abilities(self) -> Abilities:
        scored = self.options.readout == "score"
        return Abilities(self.control, margins=scored, gradients=scored, pictures=True, text=True)

    def views_in(self, memory: History) -> tuple[View, ...]:
        return tuple(shown.view for shown in memory)

    def forget(self, keep_frames: bool = False) -> None:
        """Empty every cache. Frames may be kept if the vision tower is as it was."""
        self.__dict__.pop("identity", None)
        self._answers.clear()
        if self.engine:
            if not keep_frames:
                self.engine.features.clear()
            self.engine.prefixes.clear()

    @contextmanager
    def afresh(self, float32: bool = False) -> Iterator[None]:
        """Answer from empty caches, and with `float32` in that dtype. Then all is as it was."""
        kept = self._answers, self.engine
        self._answers, self.engine = Store(_ANSWER_BYTES), self.engine and self.engine.emptied()
        try:
            with ExitStack() as stack:
                widen = partial(stack.enter_context, precision.widened(self.model))
                if float32 and not if_it_fits(lambda: widen() or True):
                    raise MemoryRanOutError("the model does not fit in memory in float32")
                yield
        finally:
            self._answers, self.engine = kept

    def start(self, role: str) -> History:
        return ()

    def observe(self, memories: Sequence[History], observations: Sequence[View]) -> list[History]:
        pairs = zip(memories, observations, strict=True)
        return [remembered(history, view, self.options, self.obs) for history, view in pairs]

    def prompt(self, request: Request) -> Prompt:
        """What the model is shown in order to answer the request."""
        question = request.question
        text = replies.asking(question, self.options.readout, request.allowed)
        prompt = Prompt(question.briefing, request.memory, text, thought=request.thought)
        if self._new_tokens:
            return self._fitted(prompt, self._new_tokens)
        if self.adapter.template.opens_thought:
            raise InputError(
                "this model's chat template opens a thought, so its next token is not the answer; "
                "use --readout generate, or the Instruct checkpoint"
            )
        stems = self.spellings(tuple(question.options)).stems
        return self._fitted(replace(prompt, lead=self.adapter.lead), max(map(len, stems)))

    def _fitted(self, prompt: Prompt, reply: int) -> Prompt:
        """Leaves room for `reply` tokens. From a window, the oldest views go for that, whole."""
        room = self.adapter.context - reply
        while (length := len(self.adapter.tokens(prompt).ids)) > room:
            if len(prompt.views) <= 1 or prompt.views[0].view.pinned or not self.options.windowed:
                remedies = [
                    "a model with a longer context",
                    *["--memory window"] * (not self.options.windowed),
                    *["fewer or smaller frames, or video where the family has it"]
                    * bool(prompt.pictures),
                ]
                raise InputError(
                    f"the prompt has {length} tokens, and the model's context leaves room for "
                    f"{room}; use {', or '.join(reversed(remedies))}"
                )
            prompt = replace(prompt, views=prompt.views[1:])
        return prompt

    @property
    def _new_tokens(self) -> int:
        return self.options.max_new_tokens if self.options.readout == "generate" else 0

    def decide(self, requests: Sequence[Request]) -> list[Decision]:
        prompts: dict[Hashable, Prompt] = {}
        asks = []
        for request in requests:  # many differ only in their edits
            asked = tuple(
                map(id, (request.memory, request.question, request.thought, request.allowed))
            )
            if asked not in prompts:
                prompts[asked] = self.prompt(request)
            asks.append((self._job(request, prompts[asked]), tuple(request.question.options)))
        decided = self._decided(asks)
        longer = {
            ask: (self._with_room_to_think(ask[0]), ask[1])
            for ask, decision in decided.items()
            if decision.fault == "cut_off" and decision.reasoning
        }
        decided |= self._decided(longer.values())
        decisions = [decided[longer.get(ask, ask)] for ask in asks]
        decisions = self._with_attention(decisions, asks, requests)
        return list(map(self._with_gradients, decisions, asks, requests))

    def _decided(self, asks: Iterable[Ask]) -> dict[Ask, Decision]:
        decided: dict[Ask, Any] = {ask: self._answers.get(_key(*ask)) for ask in asks}
        if missing := [ask for ask, decision in decided.items() if decision is None]:
            decided |= self._answer(missing)
        return decided

    def _with_room_to_think(self, job: Job) -> Job:
        """For a reply that reached its limit with a thought. The context bounds the new one."""
        room = self.adapter.context - len(self.adapter.tokens(job.prompt).ids)
        return replace(job, new_tokens=min(job.new_tokens + self.options.thinking_tokens, room))

    def write(self, requests: Sequence[Request], max_tokens: int) -> list[Reply]:
        """Free text of up to `max_tokens` in reply to each question's own words.

        Each is written under its request's edits, and sampled as that request or the options say.
        """
        jobs = [self._writing(request, max_tokens) for request in requests]
        written = {job: reply for wave in self._replies(jobs) for job, reply, _ in wave}
        return [written[job] for job in jobs]

    def think(
        self, requests: Sequence[Request], max_tokens: int
    ) -> Iterator[dict[int, tuple[Reply, Thought]]]:
        """As `write`, but gives the replies some at a time, by the numbers of their requests.

        Until the next ones are asked for, a request that carries one of these thoughts is answered
        on the keys and values that writing it left.
        """
        numbers = defaultdict(list)
        for number, request in enumerate(requests):
            numbers[replace(self._writing(request, max_tokens), keeps_cache=True)].append(number)
        for wave in self._replies(list(numbers)):
            thoughts: dict[int, tuple[Reply, Thought]] = {}
            for job, reply, tokens in wave:
                thought = Thought(job.prompt.text, tuple(tokens), job.edits)
                thoughts |= dict.fromkeys(numbers[job], (reply, thought))
            yield thoughts

    def _writing(self, request: Request, max_tokens: int) -> Job:
        require_int("max_tokens", max_tokens, 1)
        question = request.question
        prompt = Prompt(question.briefing, request.memory, question.text, thought=request.thought)
        job = Job(self._fitted(prompt, max_tokens), tuple(request.edits), new_tokens=max_tokens)
        return self._sampled(job, request)

    def _sampled(self, job: Job, request: Request) -> Job:
        shown = _place(job.prompt), job.prompt.text
        sampling, seed = self.options.sampling_for(request, shown)
        return replace(job, sampling=sampling, seed=seed)

    def _replies(self, jobs: Sequence[Job]) -> Iterator[list[tuple[Job, Reply, list[int]]]]:
        """Each job with its reply and that one's tokens, some at a time.

        A reply that is cut off with a thought comes last, written again with room to think.
        """
        shorter = defaultdict(list)
        for wave in self._waves(jobs):
            finished = []
            for job, tokens in wave.items():
                if (reply := self._reply(tokens, job.new_tokens)).fault and reply.thought:
                    shorter[self._with_room_to_think(job)].append(job)
                else:
                    finished.append((job, reply, tokens))
            yield finished
        for wave in self._waves(list(shorter)) if shorter else ():
            yield [
                (job, self._reply(tokens, longer.new_tokens), tokens)
                for longer, tokens in wave.items()
                for job in shorter[longer]
            ]

    def _waves(self, jobs: Sequence[Job]) -> Iterator[dict[Job, list[int]]]:
        """The tokens that each job writes: those known already, then a round of slots at a time."""
        known = {job: self._answers.get(_key(job)) for job in jobs}
        yield {job: tokens for job, tokens in known.items() if tokens is not None}
        missing = sorted((j for j in known if known[j] is None), key=lambda j: _place(j.prompt))
        results, size = self._path.run(missing), self.engine.slots if self.engine else 1
        for first in range(0, len(missing), size):
            with self._guarded(missing):
                wave = dict(zip(missing[first : first + size], results, strict=False))
            for job, result in wave.items():
                self._answers.put(_key(job), result.written, _DECISION_BYTES)
            with self.engine.holding(wave.values()) if self.engine else nullcontext():
                yield {job: result.written for job, result in wave.items()}

    def _reply(self, written: list[int], limit: int) -> Reply:
        """A control token that the model spelled out could not go into a later prompt."""
        text = self.adapter.reply(written)
        for token in self.adapter.control_tokens:
            if token not in (OPEN, CLOSE):  # these go when the thought is set apart
                text = text.replace(token, " ")
        return Reply(text, "cut_off" if len(written) == limit else None)

    @property
    def _path(self) -> Engine | Reference:
        return self.engine or self.reference

    @contextmanager
    def _guarded(self, jobs: Iterable[Job]) -> Iterator[None]:
        """Sets the hooks once for all passes, and refuses an edit that makes the model overflow."""
        edited = any(job.edits for job in jobs)
        try:
            with (
                self.taps.standing(),
                precision.refusing_overflow(self.model) if edited else nullcontext(),
            ):
                yield
        except InputError:
            if self.engine:  # a NaN spreads to all the tokens of its pass, and so to their prefixes
                self.engine.prefixes.clear()
            raise

    def log_probabilities(self, requests: Sequence[Request]) -> Tensor:
        """(requests, options), with gradients to the weights and to the tensors of the edits.

        It is for learning, and may round more than `decide` does.
        """
        spellings = [self.spellings(tuple(request.question.options)) for request in requests]
        needed = [
            spelled.jobs(Job(self.prompt(request), tuple(request.edits)))
            for spelled, request in zip(spellings, requests, strict=True)
        ]
        logits = gradients.logits_of(self.reference, self.engine, list(chain(*needed)))
        scores = [
            spelled.scores(torch.stack([logits[job] for job in jobs]).log_softmax(-1))
            for spelled, jobs in zip(spellings, needed, strict=True)
        ]
        return torch.stack(scores)

    def _job(self, request: Request, prompt: Prompt) -> Job:
        parse_tokens(request.record_at, "record_at")
        edits, record = tuple(request.edits), tuple(request.record)
        job = Job(prompt, edits, record, request.record_at, self._new_tokens)
        return self._sampled(job, request) if job.new_tokens else job

    def _answer(self, asks: list[Ask]) -> dict[Ask, Decision]:
        by_question: dict[tuple[Prompt, tuple[str, ...]], list[Job]] = defaultdict(list)
        for job, options in asks:
            by_question[job.prompt, options].append(job)
        groups: list[Group] = []
        queue: list[Ask | None] = []
        for prompt, options in sorted(by_question, key=lambda asked: _place(asked[0])):
            jobs = sorted(by_question[prompt, options], key=lambda job: bool(job.edits))
            # The unedited output comes first, as the yardstick for the edits' damage.
            yardstick = [Job(prompt)] if jobs[0].edits else []
            groups.append((yardstick + jobs, None if self._new_tokens else self.spellings(options)))
            queue += [*(None for _ in yardstick), *((job, options) for job in jobs)]
        with self._guarded(job for job, _ in asks):
            readouts = read_out(self._path.run, groups)
            if any(math.isnan(x) for readout in readouts for x in (readout.kl, *readout.scores)):
                raise precision.overflow(self.model)

        answers, text_of = {}, cache(self._text)
        for ask, readout in zip(queue, readouts, strict=True):
            if ask:
                job, activations = ask[0], readout.activations
                answers[ask] = decision = self._decision(ask, readout, text_of(job.prompt))
                size = side_by_side(activations, job.record).nbytes if job.record else 0
                self._answers.put(_key(*ask), decision, _DECISION_BYTES + size)
        return answers

    def _text(self, prompt: Prompt) -> str:
        """The prompt as the model gets it, with each run of image tokens as [frame]."""
        tokens = self.adapter.tokens(prompt)
        if (text := self._texts.get(tokens)) is None:
            edges = [0, *chain.from_iterable(tokens.spans), len(tokens.ids)]
            between = [tokens.ids[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True)]
            text = "[frame]".join(map(self.adapter.tokenizer.decode, between))
            self._texts[tokens] = text
        return text

    def _decision(self, ask: Ask, readout: Readout, prompt: str) -> Decision:
        job, options = ask
        kl = max(0.0, readout.kl) if job.edits else 0.0
        fields: dict[str, Any] = {"activations": readout.activations, "kl": kl, "prompt": prompt}
        if self.options.readout == "generate":
            reply = self._reply(readout.written, job.new_tokens)
            choice, fault = replies.read(reply, options, self.options)
            logits = np.where(np.arange(len(options)) == choice, 0.0, -np.inf)
            fields |= {"reply": reply.answer, "reasoning": reply.thought or None, "fault": fault}
        else:
            logits, mass = np.array(readout.scores), sum(map(math.exp, readout.scores))
            fields |= {"temperature": self.options.temperature, "answer_mass": mass}
        logits.flags.writeable = False
        return Decision(logits, **fields)

    def _with_attention(
        self, decisions: list[Decision], asks: list[Ask], requests: Sequence[Request]
    ) -> list[Decision]:
        """Patterns take a pass of their own, so that asking for them changes no answer."""
        jobs = {
            number: replace(asks[number][0], record=(), new_tokens=0)
            for number, request in enumerate(requests)
            if request.attention
        }
        if jobs:
            heads = {head for number in jobs for head in requests[number].attention}
            require_sites(self.sites, heads)
            sites = [self.sites[head] for head in heads]
            patterns = gradients.attention(self.reference, self.engine, list(jobs.values()), sites)
            for number, job in jobs.items():
                wanted = {head: patterns[job][head] for head in requests[number].attention}
                decisions[number] = replace(decisions[number], attention=wanted)
        return decisions

    def _with_gradients(self, decision: Decision, ask: Ask, request: Request) -> Decision:
        if not request.gradients:
            return decision
        (job, options), sites = ask, tuple(request.gradients)
        spelled = self.spellings(options)

        def margin(logits: Tensor) -> Tensor:
            scores = spelled.scores(logits.log_softmax(-1))
            return scores[-1] - scores[:-1].logsumexp(0)

        slopes = self.reference.gradients(spelled.jobs(job), sites, margin)
        return replace(decision, gradients=slopes)


def _place(prompt: Prompt) -> tuple[str, list[tuple[bytes, str]]]:
    """Sorts prompts so that those with a prefix in common stand together."""
    return prompt.briefing, [shown.key for shown in prompt.views]


def _key(job: Job, options: tuple[str, ...] = ()) -> Hashable:
    """Names the frames by their hashes, so that a cached answer does not keep them alive."""
    writing = job.new_tokens and (job.new_tokens, job.sampling, job.seed)
    # A set remembers its hash, and a reader's sites are too many to go through at each look-up.
    return frozenset([(job.prompt.key, job.edits, job.record, job.record_at, writing, options)])
