"""A vision-language model as an Agent."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict, replace
from functools import cached_property, lru_cache, partial
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from agents.checksums import tensors_checksum
from agents.noise import MemoryRanOutError
from agents.protocol import Abilities, Decision, Request, Vector
from agents.sites import GROUPS, Site
from agents.vlm import differentiable, precision, replies
from agents.vlm.devices import if_it_fits, upload
from agents.vlm.engine import Engine
from agents.vlm.families import adapter_for
from agents.vlm.identity import fingerprint, settings_checksums
from agents.vlm.options import VLMOptions
from agents.vlm.prompts import Job, Picture, Prompt
from agents.vlm.reference import Reference
from agents.vlm.store import Store
from agents.vlm.taps import Taps
from relay_env import InputError, View
from relay_env.errors import require_choice

Frames = tuple[Picture, ...]  # the agent's memory
Ask = tuple[Job, tuple[str, ...]]
"""A job, and the options of its question."""

_ANSWER_BYTES, _DECISION_BYTES = 2**27, 2**13  # the second allows for the edits in its key
_ROWS_AT_ONCE = 64


class VLMAgent:
    """Wraps a loaded transformers model and its processor. Its memory is its latest frames.

    Answers are cached, so call `forget` after changing the model's weights.

    Args:
        model: An image-text-to-text model. It gets a float32 read-out, in place.
        processor: Its processor, with a chat template.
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
        precision.prepare(model, options.dtype)
        self.taps = taps = Taps(self.adapter.layers, self.adapter.heads)
        self.sites: Mapping[str, Site] = taps.sites
        self.reference = Reference(self.adapter, taps)
        fast = options.engine == "fast" and self.adapter.packs and not options.video
        self.engine = Engine(self.adapter, taps) if fast else None
        self._answers: Store[Decision] = Store(_ANSWER_BYTES)
        self._texts: Store[str] = Store(1024)
        self._option_ids = lru_cache(64)(self._ids_on)
        self._aliases: dict[str, Mapping[str, str]] = {}

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that decides the answers. docs/models.md explains each key."""
        tensors = tensors_checksum(self.model.state_dict())
        weights = self._aliases.get(tensors) or {"weights": fingerprint(self.model)}
        return {
            **asdict(self.options),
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

    def views_in(self, memory: Frames) -> tuple[View, ...]:
        return tuple(picture.view for picture in memory)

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

    def start(self, role: str) -> Frames:
        return ()

    def observe(self, memories: Sequence[Frames], observations: Sequence[View]) -> list[Frames]:
        return [self._observe(*pair) for pair in zip(memories, observations, strict=True)]

    def _observe(self, clip: Frames, view: View) -> Frames:
        picture = Picture(view, self.options.frame_size)
        if view.pinned:
            return (*clip, picture)
        # A repeat is skipped, so the prompt carries no clock and waiting costs nothing.
        if clip and np.array_equal(clip[-1].view.array, view.array):
            return clip
        return (*clip, picture)[-self.options.frames :]

    def prompt(self, request: Request) -> Prompt:
        """What the model is shown. If it would not fit the context, the oldest frames go, whole."""
        question = request.question
        text = f"{question.text} {replies.instruction(question.options, self.options.readout)}"
        prompt = Prompt(question.briefing, request.memory, text)
        room = self.adapter.context - self._new_tokens
        while (length := len(self.adapter.tokens(prompt).ids)) > room:
            if len(prompt.pictures) <= 1 or prompt.pictures[0].view.pinned:
                raise InputError(
                    f"the prompt has {length} tokens, and the model's context leaves room for "
                    f"{room}; use fewer or smaller frames, or video where the family has it"
                )
            prompt = replace(prompt, pictures=prompt.pictures[1:])
        return prompt

    @property
    def _new_tokens(self) -> int:
        return self.options.max_new_tokens if self.options.readout == "generate" else 0

    def decide(self, requests: Sequence[Request]) -> list[Decision]:
        asks = [self._ask(request) for request in requests]
        found = {ask: kept for ask in asks if (kept := self._answers.get(_key(ask))) is not None}
        if missing := [ask for ask in dict.fromkeys(asks) if ask not in found]:
            found |= self._answer(missing)
        decisions = [found[ask] for ask in asks]
        return list(map(self._with_gradients, decisions, asks, requests))

    def log_probabilities(self, requests: Sequence[Request]) -> Tensor:
        """(requests, options), with gradients to the weights and to the tensors of the edits."""
        return differentiable.log_probabilities(self, requests)

    def _ask(self, request: Request) -> Ask:
        require_choice("record_at", request.record_at, ("last", "vision_end", *GROUPS))
        edits, record = tuple(request.edits), tuple(request.record)
        job = Job(self.prompt(request), edits, record, request.record_at, self._new_tokens)
        return job, tuple(request.question.options)

    def _answer(self, asks: list[Ask]) -> dict[Ask, Decision]:
        by_question: dict[tuple[Prompt, tuple[str, ...]], list[Job]] = defaultdict(list)
        for job, options in asks:
            by_question[job.prompt, options].append(job)
        groups = []
        for prompt, options in sorted(
            by_question, key=lambda q: (q[0].briefing, [picture.key for picture in q[0].pictures])
        ):
            jobs = sorted(by_question[prompt, options], key=lambda job: bool(job.edits))
            # The unedited output comes first, as the yardstick for the edits' damage.
            groups.append(([Job(prompt), *jobs] if jobs[0].edits else jobs, options))

        queue = [(job, options) for jobs, options in groups for job in jobs]
        edited = any(job.edits for job, _ in queue)
        try:
            with precision.refusing_overflow(self.model) if edited else nullcontext():
                kept, table = self._run(groups)
            if np.isnan(table).any():
                raise precision.overflow(self.model)
        except InputError:
            if self.engine:  # a NaN spreads to all the tokens of its pass, and so to their prefixes
                self.engine.prefixes.clear()
            raise
        numbers = iter(table)

        answers, wanted = {}, set(asks)
        for ask, (written, activations) in zip(queue, kept, strict=True):
            job, options = ask
            damage, *logits = islice(numbers, 1 if self._new_tokens else 1 + len(options))
            if ask in wanted:
                kl, text = max(0.0, damage) if job.edits else 0.0, self._text(job.prompt)
                fields = {"activations": activations, "kl": kl, "prompt": text}
                answers[ask] = decision = self._decision(written, logits, options, **fields)
                size = sum(array.nbytes + 200 for array in activations.values())
                self._answers.put(_key(ask), decision, _DECISION_BYTES + size)
        return answers

    def _run(
        self, groups: list[tuple[list[Job], tuple[str, ...]]]
    ) -> tuple[list[tuple[list[int], dict[str, Vector]]], list[float]]:
        """Each job's reply and records; and in one flat list, each job's KL and option scores."""
        results = (self.engine or self.reference).run(job for jobs, _ in groups for job in jobs)
        kept, tables = [], []
        for jobs, options in groups:
            for first in range(0, len(jobs), _ROWS_AT_ONCE):
                some = list(islice(results, min(_ROWS_AT_ONCE, len(jobs) - first)))
                logprobs = torch.stack([result.logits for result in some]).log_softmax(-1)
                if first == 0:
                    unedited = logprobs[0]
                terms = unedited.exp() * (unedited - logprobs)
                kl = terms.masked_fill(unedited.exp() == 0, 0).sum(-1, keepdim=True)
                scores = [] if self._new_tokens else [self.option_scores(logprobs, options)]
                tables.append(torch.cat([kl, *scores], dim=1).flatten())
                kept += [(result.written, result.activations) for result in some]
        # One copy from the device for all the answers: each copy would wait for the GPU.
        return kept, torch.cat(tables).tolist()

    def _text(self, prompt: Prompt) -> str:
        """The prompt as the model gets it, with each run of image tokens as [frame]."""
        tokens = self.adapter.tokens(prompt)
        if (text := self._texts.get(tokens)) is None:
            edges = [0, *chain.from_iterable(tokens.spans), len(tokens.ids)]
            between = [tokens.ids[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True)]
            text = "[frame]".join(map(self.adapter.processor.tokenizer.decode, between))
            self._texts.put(tokens, text)
        return text

    def _ids_on(self, device: torch.device, options: tuple[str, ...]) -> list[Tensor]:
        return [upload(ids, device) for ids in self.adapter.option_ids(options)]

    def option_scores(self, logprobs: Tensor, options: tuple[str, ...]) -> Tensor:
        """From (..., vocabulary) to (..., options): each option summed over its spellings."""
        spellings = self._option_ids(logprobs.device, options)
        return torch.stack([logprobs[..., ids].logsumexp(-1) for ids in spellings], dim=-1)

    def _decision(
        self, written: list[int], scores: list[float], options: tuple[str, ...], **fields: Any
    ) -> Decision:
        if self.options.readout == "generate":
            reply = self.adapter.reply(written)
            choice = replies.parse(reply, options)
            logits = np.where(np.arange(len(options)) == (choice or 0), 0.0, -np.inf)
            fields |= {"reply": reply, "parsed": choice is not None}
        else:
            logits = np.array(scores)
            mass = float(np.exp(logits).sum())
            fields |= {"temperature": self.options.temperature, "answer_mass": mass}
        logits.flags.writeable = False
        return Decision(logits, **fields)

    def _with_gradients(self, decision: Decision, ask: Ask, request: Request) -> Decision:
        if not request.gradients:
            return decision
        (job, options), sites = ask, tuple(request.gradients)

        def margin(logits: Tensor) -> Tensor:
            scores = self.option_scores(logits, options)
            return scores[-1] - scores[:-1].logsumexp(0)

        return replace(decision, gradients=self.reference.gradients(job, sites, margin))


def _key(ask: Ask) -> Hashable:
    """Names the frames by their hashes, so that a cached answer does not keep them alive."""
    job, options = ask
    prompt = job.prompt
    frames = tuple(picture.key for picture in prompt.pictures)
    return prompt.briefing, frames, prompt.text, job.edits, job.record, job.record_at, options
