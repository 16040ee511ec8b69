"""Packed passes that keep their gradients: to a model's weights, or to the tensors of an edit."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from agents.lm import attention_patterns
from agents.lm.adapter import Adapter
from agents.lm.devices import free_bytes
from agents.lm.engine import Engine
from agents.lm.forward_override import forwards_replaced
from agents.lm.gradient_checkpointing import pack_tokens, run_packs, thrift_for
from agents.lm.packing import Pack
from agents.lm.prompts import Job, Prompt, Tokens
from agents.lm.reference import Reference
from agents.protocol import Vector
from agents.sites import Site
from relay_env import InputError

_CPU_BLOCK = 256  # tokens; attention over a whole pack would be half of a step's time


def fast_engine(agent: object) -> Engine:
    """The agent's engine, which tuning needs."""
    if not isinstance(engine := getattr(agent, "engine", None), Engine):
        raise InputError(
            "tuning needs a local language model on the fast path: a family with an adapter, and "
            "neither --video nor --engine reference. Only `relay train sft` and `relay train grpo` "
            "take --reasoning"
        )
    return engine


def logits_of(
    reference: Reference, engine: Engine | None, jobs: Sequence[Job]
) -> dict[Job, Tensor]:
    """Each job's logits after its prompt, from the engine where it serves the job.

    Under the dtype `mixed` the decoder's products are taken in bfloat16, which is several times
    faster and exact enough to learn from.
    """
    logits = {}
    if engine:
        packs = _packs(engine, list(filter(engine.serves, jobs)), engine.adapter.tokens)
        logits = _by_job(engine, packs, partial(_logits, engine), engine.adapter.layers)
    with _products_in_bfloat16(reference.adapter):
        return logits | {job: reference.logits(job) for job in jobs if job not in logits}


class TokenScores(NamedTuple):
    """Log-probabilities along one prompt.

    Attributes:
        tokens: For each place that was asked for, that of the token which stands there.
        stops: For each such place and then after the prompt, that of any token which ends a reply.
        next_token: Those of the token after the prompt, over the vocabulary.
    """

    tokens: Tensor
    stops: Tensor
    next_token: Tensor


def token_scores(engine: Engine, places: Mapping[Job, Sequence[int]]) -> dict[Job, TokenScores]:
    """The scores of each job at these indices of its tokens. The weights must be learning."""
    adapter, stop_ids = engine.adapter, sorted(engine.adapter.stop_ids)
    if not all(map(engine.serves, places)):
        raise InputError(f"this model can be tuned on up to {adapter.rope_switch} tokens at a time")
    block = _CPU_BLOCK if adapter.model.device.type == "cpu" else None

    def scores(pack: Pack) -> list[TokenScores]:
        rows = [
            pack.rows_of(leaf, [place - 1 for place in (*places[job], leaf.end)])
            for job, leaf in zip(pack.jobs, pack.leaves, strict=True)
        ]
        logits = engine.forward(pack, block, [row for of_job in rows for row in of_job])[0]
        by_job = logits.log_softmax(-1).split(list(map(len, rows)))
        results = []
        for job, leaf, along in zip(pack.jobs, pack.leaves, by_job, strict=True):
            ids = [leaf.tokens.ids[place] for place in places[job]]
            tokens, stops = along[list(range(len(ids))), ids], along[:, stop_ids].logsumexp(-1)
            results.append(TokenScores(tokens, stops, along[-1].clone()))
        return results

    # Prompts that begin alike then fall into one pack.
    jobs = sorted(places, key=lambda job: [shown.key for shown in job.prompt.views])
    return _by_job(engine, _packs(engine, jobs, adapter.tokens), scores, adapter.layers)


def attention(
    reference: Reference, engine: Engine | None, jobs: Sequence[Job], heads: Sequence[Site]
) -> dict[Job, dict[str, Vector]]:
    """For each job, the attention patterns of these heads at the tokens that it records at."""
    adapter = reference.adapter
    patterns: dict[Job, dict[str, Vector]] = {}
    with attention_patterns.watching(adapter, heads) as weights:
        if engine:
            for pack in _packs(engine, list(filter(engine.serves, jobs)), adapter.tokens):
                _logits(engine, pack)
                patterns |= attention_patterns.of_pack(adapter, pack, weights)
        for job in jobs:
            if job not in patterns:
                reference.logits(job)
                patterns[job] = attention_patterns.of_prompt(adapter, job, weights)
    return patterns


class _DeepEnoughError(Exception):
    """Ends a forward pass, and carries its result."""


def after_frames(engine: Engine, prompts: Sequence[Prompt], layer: int) -> Tensor:
    """(prompts, width): a layer's output at the first token after the frames.

    No later layer or token runs, so for an early layer this costs a small part of a whole pass.
    """

    def shortened(prompt: Prompt) -> Tokens:
        tokens = engine.adapter.tokens(prompt)
        end = tokens.at("question")[0] + 1
        return replace(tokens, ids=tokens.ids[:end], positions=tokens.positions[..., :end])

    def state(pack: Pack) -> Tensor:
        def stop(_: object, args: object, output: Tensor) -> None:
            raise _DeepEnoughError(output[0, -len(pack.jobs) :].clone())

        try:
            with layers[-1].register_forward_hook(stop):
                return _logits(engine, pack)
        except _DeepEnoughError as stopped:
            states: Tensor = stopped.args[0]
            return states

    jobs = [Job(prompt) for prompt in prompts]
    layers = engine.adapter.layers[: layer + 1]
    states = _by_job(engine, _packs(engine, jobs, shortened), state, layers)
    return torch.stack([states[job] for job in jobs]).float()


def _by_job(
    engine: Engine, packs: list[Pack], work: Callable[[Pack], Any], layers: Sequence[Any]
) -> dict[Job, Any]:
    """The rows that `work` gives for each pack, in which only `layers` run."""

    def run(pack: Pack) -> Any:
        with _products_in_bfloat16(engine.adapter):
            return work(pack)

    if not packs:
        return {}
    model = engine.adapter.model
    lengths = [sum(map(len, [*pack.new, *pack.leaves])) for pack in packs]
    thrift = thrift_for(layers, lengths, free_bytes(model.device), model.tower_in_bfloat16)
    outputs = run_packs(layers, [partial(run, pack) for pack in packs], thrift)
    pairs = zip(packs, outputs, strict=True)
    return {job: row for pack, rows in pairs for job, row in zip(pack.jobs, rows, strict=True)}


@contextmanager
def _products_in_bfloat16(adapter: Adapter) -> Iterator[None]:
    """Only inside the layers, so the residual stream and the read-out stay in float32."""
    layers = adapter.layers if adapter.model.tower_in_bfloat16 else ()
    autocast = partial(torch.autocast, adapter.model.device.type, torch.bfloat16)
    with forwards_replaced(layers, lambda layer: autocast()(layer.forward)):
        yield


def _packs(engine: Engine, jobs: Sequence[Job], tokens: Callable[[Prompt], Tokens]) -> list[Pack]:
    """A pack for each briefing, or more. Cached prefixes serve unless the weights are learning."""
    learning = any(weight.requires_grad for weight in engine.adapter.model.parameters())
    cached: Any = {}.get if learning else engine.prefixes.get
    by_briefing: dict[str, list[Pack]] = {}
    for job in dict.fromkeys(jobs):
        packs = by_briefing.setdefault(job.prompt.briefing, [Pack()])
        while not packs[-1].add(job, tokens(job.prompt), pack_tokens(), cached):
            packs.append(Pack())
    return [pack for packs in by_briefing.values() for pack in packs]


def _logits(engine: Engine, pack: Pack) -> Tensor:
    return engine.forward(pack, block=None)[0]
