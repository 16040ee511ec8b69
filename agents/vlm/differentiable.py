"""Packed passes that keep their gradients: to a model's weights, or to the tensors of an edit."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import accumulate
from operator import add
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from agents.protocol import Request
from agents.vlm.engine import Engine
from agents.vlm.packing import Pack, Tree
from agents.vlm.prefixes import cache_of
from agents.vlm.prompts import Job, Prompt, Tokens
from agents.vlm.taps import Tap
from relay_env import InputError

if TYPE_CHECKING:
    from agents.vlm.agent import VLMAgent

_PACK_TOKENS = 1024


def fast_engine(agent: object) -> Engine:
    """The agent's engine, which tuning needs."""
    if not isinstance(engine := getattr(agent, "engine", None), Engine):
        raise InputError(
            "tuning needs a vision-language model on the fast path: a family with an adapter, "
            "and neither --video nor --engine reference"
        )
    return engine


def log_probabilities(agent: "VLMAgent", requests: Sequence[Request]) -> Tensor:
    """(requests, options), under the requests' edits, as the agent's decisions would give them.

    Under the dtype `mixed` the decoder's products are taken in bfloat16, which is several times
    faster and exact enough to learn from. Measurements come from `decide`.
    """
    jobs = [Job(agent.prompt(request), tuple(request.edits)) for request in requests]
    with _products_in_bfloat16(agent):
        if agent.engine is None:
            logits = {job: agent.reference.logits(job) for job in jobs}
        else:
            logits = {
                job: row
                for pack in _packs(agent, jobs, agent.adapter.tokens)
                for job, row in zip(pack.jobs, _logits(agent, pack), strict=True)
            }
    return torch.stack(
        [
            agent.option_scores(logits[job].float().log_softmax(-1), request.question.options)
            for job, request in zip(jobs, requests, strict=True)
        ]
    )


class _DeepEnoughError(Exception):
    """Ends a forward pass."""


def after_frames(agent: "VLMAgent", requests: Sequence[Request], layer: int) -> Tensor:
    """(requests, width): a layer's output at the first token after the frames.

    No later layer or token runs, so for an early layer this costs a small part of a whole pass.
    """

    def shortened(prompt: Prompt) -> Tokens:
        tokens = agent.adapter.tokens(prompt)
        end = tokens.at("question")[0] + 1
        return Tokens(tokens.ids[:end], tokens.positions[..., :end], tokens.spans)

    def stop(_: object, args: object, output: Tensor) -> None:
        states.update(zip(pack.jobs, output[0, -len(pack.jobs) :], strict=True))
        raise _DeepEnoughError

    jobs = [Job(agent.prompt(request)) for request in requests]
    states: dict[Job, Tensor] = {}
    with _products_in_bfloat16(agent), agent.adapter.layers[layer].register_forward_hook(stop):
        for pack in _packs(agent, jobs, shortened):
            with suppress(_DeepEnoughError):
                _logits(agent, pack)
    return torch.stack([states[job] for job in jobs]).float()


@contextmanager
def _products_in_bfloat16(agent: "VLMAgent") -> Iterator[None]:
    """Only inside the layers, so the residual stream and the read-out stay in float32."""
    with ExitStack() as stack:
        for layer in agent.adapter.layers if agent.model.tower_in_bfloat16 else ():
            stack.callback(setattr, layer, "forward", layer.forward)
            layer.forward = torch.autocast(agent.model.device.type, torch.bfloat16)(layer.forward)
        yield


def _packs(
    agent: "VLMAgent", jobs: Sequence[Job], tokens: Callable[[Prompt], Tokens]
) -> list[Pack]:
    """A pack for each briefing, or more. Cached prefixes serve unless the weights are learning."""
    learning = any(weight.requires_grad for weight in agent.model.parameters())
    cached: Any = {}.get if learning else fast_engine(agent).prefixes.get
    packs: dict[str, list[Pack]] = {}
    for job in dict.fromkeys(jobs):
        own = packs.setdefault(job.prompt.briefing, [Pack()])
        while not own[-1].add(job, tokens(job.prompt), _PACK_TOKENS, cached):
            own.append(Pack())
    return [pack for own in packs.values() for pack in own]


def _logits(agent: "VLMAgent", pack: Pack) -> Tensor:
    running, device = [*pack.new, *pack.leaves], agent.model.device
    ids, positions, images = fast_engine(agent).inputs(running)
    ends = list(accumulate(map(len, running)))[-len(pack.leaves) :]
    taps = [
        Tap.of(job, leaf.tokens, partial(add, end - len(ids) - leaf.end))
        for job, leaf, end in zip(pack.jobs, pack.leaves, ends, strict=True)
    ]
    with agent.taps.attached(taps):
        output = agent.model(
            input_ids=torch.tensor([ids], device=device),
            position_ids=positions.to(device),
            attention_mask=agent.adapter.mask(Tree([*pack.old, *running], device).reach(len(ids))),
            cache=cache_of(pack.old),
            use_cache=True,
            logits_to_keep=torch.tensor(ends) - 1,
            **images,
        )
    logits: Tensor = output.logits[0]
    return logits
