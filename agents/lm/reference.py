"""The plain path: the processor, then one whole forward pass, for every job. Nothing is shared."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from agents.lm.adapter import Adapter, extended
from agents.lm.hooks import Tap, Taps
from agents.lm.prompts import Job, Result
from agents.lm.sampling import Sampler
from agents.protocol import Vector


class Reference:
    """Runs each job alone, and writes on the model's own cache. The fast path must equal it."""

    def __init__(self, adapter: Adapter, taps: Taps) -> None:
        self.adapter, self.taps = adapter, taps
        self._trims = "logits_to_keep" in inspect.signature(adapter.model.forward).parameters

    def run(self, jobs: Iterable[Job]) -> Iterator[Result]:
        """A result for each job, in order."""
        return map(self._run, jobs)

    def gradients(
        self, jobs: Sequence[Job], sites: tuple[str, ...], objective: Callable[[Tensor], Tensor]
    ) -> dict[str, Vector]:
        """The gradient of `objective` at each site, at the last token of the prompt.

        The jobs share that prompt and differ in their stems. `objective` takes their logits,
        as (jobs, vocabulary).
        """
        last = self.adapter.tokens(jobs[0].prompt).last
        return self.taps.gradients(
            sites, lambda: objective(torch.stack(list(map(self.logits, jobs)))), last
        )

    def logits(self, job: Job) -> Tensor:
        """Those of the token after the prompt, with their gradients."""
        return self._whole(job, self._inputs(job))[0].logits

    def _inputs(self, job: Job) -> dict[str, Any]:
        return self.adapter.placed(self.adapter.inputs(job.prompt))

    @torch.no_grad()
    def _run(self, job: Job) -> Result:
        inputs = self._inputs(job)
        result, cache = self._whole(job, inputs)
        logits, written = result.logits, result.written
        sampler = Sampler([job.sampling], [np.random.default_rng(job.seed)], logits.device)
        until_switch = self.adapter.rope_switch - inputs["input_ids"].shape[1]
        while len(written) < job.new_tokens:
            if written and len(written) - 1 == until_switch:
                again, cache = self._whole(job, extended(inputs, written))  # every key changes
                logits = again.logits
            elif written:
                logits = self._step(job, written, cache)
            if (token := int(sampler(logits[None]))) in self.adapter.stop_ids:
                break
            written.append(token)
        return result

    def _whole(self, job: Job, inputs: dict[str, Any]) -> tuple[Result, Any]:
        """A pass over the prompt and any written tokens. A job that writes also gets its cache."""
        tokens, length = self.adapter.tokens(job.prompt), inputs["input_ids"].shape[1]
        tap = Tap.of(job, tokens, 0, -length, length - len(tokens.ids))
        # Given a count, some models run their late layers on that many tokens only.
        last = 1 if tap.first_row == -1 else torch.tensor([length - 1])
        keep = {"logits_to_keep": last} if self._trims else {}
        with self.taps.attached([tap], batched=False):
            output = self.adapter.model(**inputs, **keep, use_cache=job.new_tokens > 1)
        return Result(output.logits[0, -1].float(), tap.records), output.get("cache")

    def _step(self, job: Job, written: list[int], cache: Any) -> Tensor:
        """The logits after the latest written token."""
        model, positions = self.adapter.model, self.adapter.tokens(job.prompt).positions
        inputs = {"input_ids": torch.tensor([written[-1:]])}
        if positions.ndim > 2:  # with several axes, they do not follow from the cache's length
            inputs["position_ids"] = positions[..., -1:] + len(written)
        tap = Tap.of_written(job, -1)
        with self.taps.attached([tap], batched=False):
            output = model(**self.adapter.placed(inputs), cache=cache, use_cache=True)
        logits: Tensor = output.logits[0, -1].float()
        return logits
