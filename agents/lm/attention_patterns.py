"""Where heads attend. Fused kernels never form the weights, so these passes attend eagerly."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from agents.lm.adapter import Adapter
from agents.lm.decoder_parts import attention_module
from agents.lm.packing import Pack, Segment
from agents.lm.prompts import Job
from agents.protocol import Vector
from agents.sites import Site
from agents.token_choices import parse_tokens
from relay_env import InputError

Weights = dict[str, Tensor]
"""By head, the (queries, keys) of one forward pass."""


@contextmanager
def watching(adapter: Adapter, heads: Sequence[Site]) -> Iterator[Weights]:
    """Inside, each forward pass leaves the weights of these heads in the dict."""
    for head in heads:
        if head.kind != "head":
            raise InputError(f"only heads have attention patterns, and {head.name} is none")
    weights: Weights = {}

    def keep(head: Site, module: Any, args: Any, output: tuple[Tensor, ...]) -> None:
        weights[head.name] = output[1][0, head.index].to("cpu", torch.float32, copy=True)

    config = adapter.text_config
    with ExitStack() as stack, torch.no_grad():
        stack.callback(setattr, config, "_attn_implementation", config._attn_implementation)
        config._attn_implementation = "eager"
        for head in heads:
            module = attention_module(adapter.layers[head.layer])
            stack.enter_context(module.register_forward_hook(partial(keep, head)))
        yield weights


def of_prompt(adapter: Adapter, job: Job, weights: Weights) -> dict[str, Vector]:
    """The job's patterns, from a pass that held its prompt alone."""
    return _cut(job, adapter, weights, np.arange(-len(adapter.tokens(job.prompt).ids), 0))


def of_pack(adapter: Adapter, pack: Pack, weights: Weights) -> dict[Job, dict[str, Vector]]:
    """Each job's patterns, from a packed pass."""
    segments: list[Segment] = [*pack.old, *pack.new, *pack.leaves]
    ends = np.cumsum(list(map(len, segments)))
    places = {
        segment.key: np.arange(end - len(segment), end) - ends[-1]
        for segment, end in zip(segments, ends, strict=True)
    }
    prompts = [np.hstack([places[key] for key in (*one.ancestors, one.key)]) for one in pack.leaves]
    return {
        job: _cut(job, adapter, weights, prompt)
        for job, prompt in zip(pack.jobs, prompts, strict=True)
    }


def _cut(job: Job, adapter: Adapter, weights: Weights, places: NDArray[Any]) -> dict[str, Vector]:
    """`places` holds where each token of the prompt lies in the pass, counted from its end."""
    queries = places[adapter.tokens(job.prompt).at(job.record_at)]
    rows = 0 if parse_tokens(job.record_at).is_single else slice(None)
    return {head: table.numpy()[np.ix_(queries, places)][rows] for head, table in weights.items()}
