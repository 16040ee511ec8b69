"""The plain path: the processor, then one whole forward pass, for every job. Nothing is shared."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from agents.protocol import Vector
from agents.vlm.adapter import Adapter
from agents.vlm.prompts import Job, Result
from agents.vlm.taps import Tap, Taps, follows_reply

_PER_TOKEN = {"attention_mask": 1, "token_type_ids": 0, "mm_token_type_ids": 0}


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
                inputs = _extended(inputs, result.written[-1])
                logits = self._forward(job, inputs).logits
            if (token := int(logits.argmax())) in self._adapter.stop_ids:
                break
            result.written.append(token)
        return result

    def _forward(self, job: Job, inputs: dict[str, Any]) -> Result:
        tokens = self._adapter.tokens(job.prompt)
        length = inputs["input_ids"].shape[1]
        tap = Tap.of(job, tokens, lambda index: index - length)
        for placed, rows in tap.edits:
            if follows_reply(placed):
                rows += range(len(tokens.ids) - length, 0)
        # Given a count, some models run their late layers on that many tokens only.
        last = 1 if job.first_touched(tokens) == length - 1 else torch.tensor([length - 1])
        keep = {"logits_to_keep": last} if self._trims else {}
        with self._taps.attached([tap]):
            output = self._adapter.model(**inputs, **keep, use_cache=False)
        return Result(output.logits[0, -1].float(), tap.recorded)


def _extended(inputs: dict[str, Any], token: int) -> dict[str, Any]:
    added = {**_PER_TOKEN, "input_ids": token}
    return {
        name: torch.nn.functional.pad(value, (0, 1), value=added[name]) if name in added else value
        for name, value in inputs.items()
    }
