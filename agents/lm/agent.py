"""A text model or a vision-language model as an Agent."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cache, cached_property, lru_cache, partial
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor

from agents import replies
from agents.checksums import tensors_checksum
from agents.lm import gradients, precision
from agents.lm.bounded_cache import Store
from agents.lm.context import History, remembered
from agents.lm.devices import if_it_fits, upload
from agents.lm.engine import Engine
from agents.lm.hooks import Taps
from agents.lm.identity import fingerprint, settings_checksums
from agents.lm.option_scoring import Spellings
from agents.lm.options import VLMOptions
from agents.lm.prompts import Job, Prompt, Tokens
from agents.lm.reference import Reference
from agents.noise import MemoryRanOutError
from agents.protocol import Abilities, Decision, Request, Vector
from agents.replies import Reply
from agents.sites import Site
from agents.token_choices import parse_tokens
from agents.vlm.families import adapter_for
from relay_env import InputError, View
from relay_runs.columns import side_by_side

Ask = tuple[Job, tuple[str, ...]]
"""A job, and the options of its question."""

_ANSWER_BYTES, _DECISION_BYTES = 2**27, 2**13  # the second allows for the edits in its key
_ROWS_AT_ONCE = 64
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
        self.model = model.eval()
        family = adapter_for(model.config.model_type)
        self.adapter = family(model, processor, options.frame_size, options.video)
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
        self.spellings = lru_cache(256)(partial(Spellings, self.adapter.tokenizer))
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
        text = replies.asking(question, self.options.readout)
        prompt = Prompt(question.briefing, request.memory, text)
        if self._new_tokens:
            return self._fitted(prompt, self._new_tokens)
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
        prompts: dict[tuple[int, int], Prompt] = {}
        for request in requests:  # many differ only in their edits
            if (asked := (id(request.memory), id(request.question))) not in prompts:
                prompts[asked] = self.prompt(request)
        asks = [self._ask(r, prompts[id(r.memory), id(r.question)]) for r in requests]
        found = {ask: kept for ask in asks if (kept := self._answers.get(_key(ask))) is not None}
        if missing := [ask for ask in dict.fromkeys(asks) if ask not in found]:
            found |= self._answer(missing)
        decisions = self._with_attention([found[ask] for ask in asks], asks, requests)
        return list(map(self._with_gradients, decisions, asks, requests))

    def write(self, requests: Sequence[Request], max_tokens: int) -> list[Reply]:
        """Greedy free text in reply to each question's own words, under the request's edits."""
        jobs = []
        for request in requests:
            prompt = Prompt(request.question.briefing, request.memory, request.question.text)
            fitted = self._fitted(prompt, max_tokens)
            jobs.append(Job(fitted, tuple(request.edits), new_tokens=max_tokens))
        keys = {job: (_key((job, ())), max_tokens) for job in jobs}
        found: dict[Job, Any] = {job: self._answers.get(key) for job, key in keys.items()}
        missing = sorted((j for j in found if found[j] is None), key=lambda j: _place(j.prompt))
        with self._guarded(missing):
            for job, result in zip(missing, self._path.run(missing), strict=True):
                found[job] = self._reply(result.written, max_tokens)
                self._answers.put(keys[job], found[job], _DECISION_BYTES)
        return [found[job] for job in jobs]

    def _reply(self, written: list[int], limit: int) -> Reply:
        """A control token that the model spelled out could not go into a later prompt."""
        text = self.adapter.reply(written)
        for token in self.adapter.control_tokens:
            text = text.replace(token, " ")
        return Reply(text, "cut_off" if len(written) == limit else None)

    @property
    def _path(self) -> Engine | Reference:
        return self.engine or self.reference

    @contextmanager
    def _guarded(self, jobs: Iterable[Job]) -> Iterator[None]:
        """Refuses an edit under which the model overflows."""
        edited = any(job.edits for job in jobs)
        try:
            with precision.refusing_overflow(self.model) if edited else nullcontext():
                yield
        except InputError:
            if self.engine:  # a NaN spreads to all the tokens of its pass, and so to their prefixes
                self.engine.prefixes.clear()
            raise

    def log_probabilities(self, requests: Sequence[Request]) -> Tensor:
        """(requests, options), with gradients to the weights and to the tensors of the edits."""
        return gradients.log_probabilities(self, requests)

    def _ask(self, request: Request, prompt: Prompt) -> Ask:
        parse_tokens(request.record_at, "record_at")
        edits, record = tuple(request.edits), tuple(request.record)
        job = Job(prompt, edits, record, request.record_at, self._new_tokens)
        return job, tuple(request.question.options)

    def _answer(self, asks: list[Ask]) -> dict[Ask, Decision]:
        by_question: dict[tuple[Prompt, tuple[str, ...]], list[Job]] = defaultdict(list)
        for job, options in asks:
            by_question[job.prompt, options].append(job)
        groups = []
        for prompt, options in sorted(by_question, key=lambda asked: _place(asked[0])):
            jobs = sorted(by_question[prompt, options], key=lambda job: bool(job.edits))
            # The unedited output comes first, as the yardstick for the edits' damage.
            groups.append(([Job(prompt), *jobs] if jobs[0].edits else jobs, options))

        queue = [(job, options) for jobs, options in groups for job in jobs]
        with self._guarded(job for job, _ in queue):
            kept, table = self._run(groups)
            if np.isnan(table).any():
                raise precision.overflow(self.model)
        numbers = iter(table)

        answers, wanted, text_of = {}, set(asks), cache(self._text)
        for ask, (written, activations) in zip(queue, kept, strict=True):
            job, options = ask
            damage, *logits = islice(numbers, 1 if self._new_tokens else 1 + len(options))
            if ask in wanted:
                kl, text = max(0.0, damage) if job.edits else 0.0, text_of(job.prompt)
                fields = {"activations": activations, "kl": kl, "prompt": text}
                answers[ask] = decision = self._decision(written, logits, options, **fields)
                size = side_by_side(activations, job.record).nbytes if job.record else 0
                self._answers.put(_key(ask), decision, _DECISION_BYTES + size)
        return answers

    def _run(
        self, groups: list[tuple[list[Job], tuple[str, ...]]]
    ) -> tuple[list[tuple[list[int], Mapping[str, Vector]]], list[float]]:
        """Each job's reply and records; and in one flat list, each job's KL and option scores."""
        spellings = [None if self._new_tokens else self.spellings(options) for _, options in groups]
        results = self._path.run(
            needed
            for (jobs, _), spelled in zip(groups, spellings, strict=True)
            for job in jobs
            for needed in (spelled.jobs(job) if spelled else [job])
        )
        kept, tables = [], []
        for spelled, alike in groupby(zip(spellings, groups, strict=True), itemgetter(0)):
            stems = len(spelled.stems) if spelled else 1
            unedited = np.concatenate([np.arange(len(jobs)) == 0 for _, (jobs, _) in alike])
            yardsticks: list[Tensor] = []
            for firsts in np.split(unedited, range(_ROWS_AT_ONCE, len(unedited), _ROWS_AT_ONCE)):
                some = list(islice(results, stems * len(firsts)))
                logits = torch.stack([result.logits for result in some])
                logprobs = logits.log_softmax(-1).unflatten(0, (-1, stems))
                # The first rows may belong to the last prompt of the rows before.
                own = logprobs[upload(np.flatnonzero(firsts), logits.device), 0]
                plain = torch.cat([own, *yardsticks])
                yardsticks = [own[-1:]] if firsts.any() else yardsticks
                kl = _divergence(plain, upload(firsts.cumsum() - 1, logits.device), logprobs[:, 0])
                scores = [spelled.scores(logprobs)] if spelled else []
                tables.append(torch.cat([kl, *scores], dim=1).flatten())
                kept += [(result.written, result.activations) for result in some[::stems]]
        # One copy from the device for all the answers: each copy would wait for the GPU.
        return kept, torch.cat(tables).tolist()

    def _text(self, prompt: Prompt) -> str:
        """The prompt as the model gets it, with each run of image tokens as [frame]."""
        tokens = self.adapter.tokens(prompt)
        if (text := self._texts.get(tokens)) is None:
            edges = [0, *chain.from_iterable(tokens.spans), len(tokens.ids)]
            between = [tokens.ids[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True)]
            text = "[frame]".join(map(self.adapter.tokenizer.decode, between))
            self._texts[tokens] = text
        return text

    def _decision(
        self, written: list[int], scores: list[float], options: tuple[str, ...], **fields: Any
    ) -> Decision:
        if self.options.readout == "generate":
            reply = self._reply(written, self._new_tokens)
            choice, fault = replies.read(reply, options, self.options)
            logits = np.where(np.arange(len(options)) == choice, 0.0, -np.inf)
            fields |= {"reply": reply.text, "fault": fault}
        else:
            logits = np.array(scores)
            mass = float(np.exp(logits).sum())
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
            patterns = gradients.attention(self, list(jobs.values()), heads)
            for number, job in jobs.items():
                wanted = {head: patterns[job][head] for head in requests[number].attention}
                decisions[number] = replace(decisions[number], attention=wanted)
        return decisions

    def _with_gradients(self, decision: Decision, ask: Ask, request: Request) -> Decision:
        if not request.gradients:
            return decision
        (job, options), sites = ask, tuple(request.gradients)

        if len((spelled := self.spellings(options)).stems) > 1:
            raise InputError(
                f"gradients at a site need options that begin with different tokens, and "
                f"{', '.join(options)} do not; reword them"
            )

        def margin(logits: Tensor) -> Tensor:
            scores = spelled.scores(logits[None])
            return scores[-1] - scores[:-1].logsumexp(0)

        return replace(decision, gradients=self.reference.gradients(job, sites, margin))


def _divergence(unedited: Tensor, which: Tensor, logprobs: Tensor) -> Tensor:
    """(rows, 1): the KL of each row of `logprobs` from the row `which` of `unedited`."""
    chances = unedited.exp()[which]
    terms = unedited[which].sub_(logprobs).mul_(chances)
    return terms.masked_fill_(chances == 0, 0).sum(-1, keepdim=True)


def _place(prompt: Prompt) -> tuple[str, list[tuple[bytes, str]]]:
    """Sorts prompts so that those with a prefix in common stand together."""
    return prompt.briefing, [shown.key for shown in prompt.views]


def _key(ask: Ask) -> Hashable:
    """Names the frames by their hashes, so that a cached answer does not keep them alive."""
    job, options = ask
    prompt = job.prompt
    frames = tuple(shown.key for shown in prompt.views)
    return prompt.briefing, frames, prompt.text, job.edits, job.record, job.record_at, options
