"""Packed passes that keep their gradients: to a model's weights, or to the tensors of an edit."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import accumulate
from operator import add
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from agents.lm import attention_patterns
from agents.lm.engine import Engine
from agents.lm.forward_override import forwards_replaced
from agents.lm.gradient_checkpointing import free_bytes, pack_tokens, run_packs, thrift_for
from agents.lm.hooks import Tap
from agents.lm.packing import Pack, Tree
from agents.lm.prefix_cache import cache_of
from agents.lm.prompts import Job, Prompt, Tokens
from agents.protocol import Request, Vector
from agents.sites import require_sites
from relay_env import InputError

if TYPE_CHECKING:
    from agents.lm.agent import LanguageAgent


def fast_engine(agent: object) -> Engine:
    """The agent's engine, which tuning needs."""
    if not isinstance(engine := getattr(agent, "engine", None), Engine):
        raise InputError(
            "tuning needs a local language model on the fast path: a family with an adapter, "
            "and none of --video, --engine reference, --reasoning and --memory notes"
        )
    return engine


def log_probabilities(agent: "LanguageAgent", requests: Sequence[Request]) -> Tensor:
    """(requests, options), under the requests' edits, as the agent's decisions would give them.

    Under the dtype `mixed` the decoder's products are taken in bfloat16, which is several times
    faster and exact enough to learn from. Measurements come from `decide`.
    """
    spellings = [agent.spellings(tuple(request.question.options)) for request in requests]
    needed = [
        spelled.jobs(Job(agent.prompt(request), tuple(request.edits)))
        for spelled, request in zip(spellings, requests, strict=True)
    ]
    jobs = [job for own in needed for job in own]
    if agent.engine is None:
        with _products_in_bfloat16(agent):
            logits = {job: agent.reference.logits(job) for job in jobs}
    else:
        packs = _packs(agent, jobs, agent.adapter.tokens)
        logits = _by_job(agent, packs, partial(_logits, agent), agent.adapter.layers)
    return torch.stack(
        [
            spelled.scores(torch.stack([logits[job] for job in own]).float().log_softmax(-1))
            for spelled, own in zip(spellings, needed, strict=True)
        ]
    )


def attention(
    agent: "LanguageAgent", jobs: Sequence[Job], heads: Collection[str]
) -> dict[Job, dict[str, Vector]]:
    """For each job, the attention patterns of these heads at the tokens that it records at."""
    require_sites(agent.sites, heads)
    adapter, patterns = agent.adapter, {}
    with attention_patterns.watching(adapter, [agent.sites[head] for head in heads]) as weights:
        if agent.engine is None:
            for job in jobs:
                agent.reference.logits(job)
                patterns[job] = attention_patterns.of_prompt(adapter, job, weights)
        else:
            for pack in _packs(agent, jobs, adapter.tokens):
                _logits(agent, pack)
                patterns |= attention_patterns.of_pack(adapter, pack, weights)
    return patterns


class _DeepEnoughError(Exception):
    """Ends a forward pass, and carries its result."""


def after_frames(agent: "LanguageAgent", requests: Sequence[Request], layer: int) -> Tensor:
    """(requests, width): a layer's output at the first token after the frames.

    No later layer or token runs, so for an early layer this costs a small part of a whole pass.
    """

    def shortened(prompt: Prompt) -> Tokens:
        tokens = agent.adapter.tokens(prompt)
        end = tokens.at("question")[0] + 1
        return replace(tokens, ids=tokens.ids[:end], positions=tokens.positions[..., :end])

    def state(pack: Pack) -> Tensor:
        def stop(_: object, args: object, output: Tensor) -> None:
            raise _DeepEnoughError(output[0, -len(pack.jobs) :].clone())

        try:
            with layers[-1].register_forward_hook(stop):
                return _logits(agent, pack)
        except _DeepEnoughError as stopped:
            found: Tensor = stopped.args[0]
            return found

    jobs = [Job(agent.prompt(request)) for request in requests]
    layers = agent.adapter.layers[: layer + 1]
    states = _by_job(agent, _packs(agent, jobs, shortened), state, layers)
    return torch.stack([states[job] for job in jobs]).float()


def _by_job(
    agent: "LanguageAgent", packs: list[Pack], work: Callable[[Pack], Tensor], layers: Sequence[Any]
) -> dict[Job, Tensor]:
    """The rows that `work` gives for each pack, in which only `layers` run."""

    def run(pack: Pack) -> Tensor:
        with _products_in_bfloat16(agent):
            return work(pack)

    lengths = [sum(map(len, [*pack.new, *pack.leaves])) for pack in packs]
    free, casts = free_bytes(agent.model.device), agent.model.tower_in_bfloat16
    thrift = thrift_for(layers, lengths, free, casts)
    found = run_packs(layers, [partial(run, pack) for pack in packs], thrift)
    pairs = zip(packs, found, strict=True)
    return {job: row for pack, rows in pairs for job, row in zip(pack.jobs, rows, strict=True)}


@contextmanager
def _products_in_bfloat16(agent: "LanguageAgent") -> Iterator[None]:
    """Only inside the layers, so the residual stream and the read-out stay in float32."""
    layers = agent.adapter.layers if agent.model.tower_in_bfloat16 else ()
    device = agent.model.device.type
    with forwards_replaced(layers, lambda own: torch.autocast(device, torch.bfloat16)(own.forward)):
        yield


def _packs(
    agent: "LanguageAgent", jobs: Sequence[Job], tokens: Callable[[Prompt], Tokens]
) -> list[Pack]:
    """A pack for each briefing, or more. Cached prefixes serve unless the weights are learning."""
    learning = any(weight.requires_grad for weight in agent.model.parameters())
    cached: Any = {}.get if learning else fast_engine(agent).prefixes.get
    packs: dict[str, list[Pack]] = {}
    for job in dict.fromkeys(jobs):
        own = packs.setdefault(job.prompt.briefing, [Pack()])
        while not own[-1].add(job, tokens(job.prompt), pack_tokens(), cached):
            own.append(Pack())
    return [pack for own in packs.values() for pack in own]


def _logits(agent: "LanguageAgent", pack: Pack) -> Tensor:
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
