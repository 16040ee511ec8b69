"""The plain path: the processor, then one whole forward pass, for every job. Nothing is shared."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from agents.lm.adapter import Adapter, extended
from agents.lm.hooks import Tap, Taps
from agents.lm.prompts import Job, Result
from agents.protocol import Vector


class Reference:
    """Runs each job alone. The fast path is held against it."""

    def __init__(self, adapter: Adapter, taps: Taps) -> None:
        self._adapter = adapter
        self._taps = taps
        self._trims = "logits_to_keep" in inspect.signature(adapter.model.forward).parameters

    def run(self, jobs: Iterable[Job]) -> Iterator[Result]:
        return map(self._run, jobs)

    def gradients(
        self, job: Job, sites: tuple[str, ...], objective: Callable[[Tensor], Tensor]
    ) -> dict[str, Vector]:
        """The gradient of `objective(logits)` at the last token of each site."""
        inputs = self._adapter.placed(self._adapter.inputs(job.prompt))
        return self._taps.gradients(sites, lambda: objective(self._forward(job, inputs).logits))

    def logits(self, job: Job) -> Tensor:
        """Those of the token after the prompt, with their gradients."""
        return self._forward(job, self._adapter.placed(self._adapter.inputs(job.prompt))).logits

    @torch.no_grad()
    def _run(self, job: Job) -> Result:
        inputs = self._adapter.placed(self._adapter.inputs(job.prompt))
        result = self._forward(job, inputs)
        logits = result.logits
        while len(result.written) < job.new_tokens:
            if result.written:
                inputs = extended(inputs, result.written[-1:])
                logits = self._forward(job, inputs).logits
            if (token := int(logits.argmax())) in self._adapter.stop_ids:
                break
            result.written.append(token)
        return result

    def _forward(self, job: Job, inputs: dict[str, Any]) -> Result:
        tokens = self._adapter.tokens(job.prompt)
        length = inputs["input_ids"].shape[1]
        tap = Tap.of(job, tokens, lambda index: index - length, length - len(tokens.ids))
        # Given a count, some models run their late layers on that many tokens only.
        last = 1 if job.first_touched(tokens) == length - 1 else torch.tensor([length - 1])
        keep = {"logits_to_keep": last} if self._trims else {}
        with self._taps.attached([tap], batched=False):
            output = self._adapter.model(**inputs, **keep, use_cache=False)
        return Result(output.logits[0, -1].float(), tap.recorded)
