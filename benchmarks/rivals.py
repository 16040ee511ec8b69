"""Other ways to answer the matrix's questions under its edits.

Each takes prompts about one clip, and for each edited layer the vectors (conditions, width) to add
to the heads at the last token. It returns logits (prompts, conditions, vocabulary).
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from agents.lm.agent import LanguageAgent
from agents.lm.prompts import Prompt

Vectors = Mapping[int, Tensor]
_PER_TOKEN = ("input_ids", "attention_mask", "position_ids", "token_type_ids", "mm_token_type_ids")


def inputs_of(agent: LanguageAgent, prompt: Prompt) -> dict[str, Any]:
    return agent.adapter.placed(agent.adapter.inputs(prompt))


def _count(vectors: Vectors) -> int:
    return len(next(iter(vectors.values())))


@contextmanager
def _hooked(agent: LanguageAgent, vectors: Vectors) -> Iterator[None]:
    with ExitStack() as stack:
        for layer, added in vectors.items():

            def hook(_: Any, args: Any, added: Tensor = added) -> None:
                args[0][:, -1] += added

            projection = agent.adapter.layers[layer].self_attn.o_proj
            stack.enter_context(projection.register_forward_pre_hook(hook))
        yield


@torch.no_grad()
def by_hooks(agent: LanguageAgent, prompts: Sequence[Prompt], vectors: Vectors) -> Tensor:
    """What the prompts share runs once. Each one's conditions run as a batch on copies of it."""
    model, count = agent.model, _count(vectors)
    tokens = [agent.adapter.tokens(prompt) for prompt in prompts]
    columns = list(zip(*(one.ids for one in tokens), strict=False))
    shared = next((i for i, one in enumerate(columns) if len(set(one)) > 1), len(columns) - 1)
    # Qwen would count on from the prompt that it saw last, so positions are always given.
    first = inputs_of(agent, prompts[0]) | {"position_ids": tokens[0].positions.to(model.device)}
    first |= {name: first[name][..., :shared] for name in _PER_TOKEN if name in first}
    prefix = model(**first, use_cache=True, logits_to_keep=1).cache
    logits = []
    for one in tokens:
        cache, ids = copy.deepcopy(prefix), torch.tensor([one.ids], device=model.device)
        run = partial(model, cache=cache, use_cache=True, logits_to_keep=1)
        positions = one.positions.to(model.device)
        if shared < len(one.ids) - 1:
            run(input_ids=ids[:, shared:-1], position_ids=positions[..., shared:-1])
        cache.batch_repeat_interleave(count)
        last, place = (x[..., -1:].repeat_interleave(count, -2) for x in (ids, positions))
        with _hooked(agent, vectors):
            logits.append(run(input_ids=last, position_ids=place).logits[:, -1])
    return torch.stack(logits)


def by_hooks_alone(agent: LanguageAgent, prompts: Sequence[Prompt], vectors: Vectors) -> Tensor:
    """The same, with a prefix cache for each prompt."""
    return torch.cat([by_hooks(agent, [prompt], vectors) for prompt in prompts])


def _batch(
    agent: LanguageAgent, prompt: Prompt, count: int, encoded: bool = False
) -> dict[str, Any]:
    """The prompt once for each condition, with nothing computed that is not needed."""
    inputs = inputs_of(agent, prompt)
    batch: dict[str, Any] = {"logits_to_keep": 1, "use_cache": False}
    if encoded and prompt.pictures:
        assert agent.engine
        frames = agent.engine.encoded(prompt.pictures)
        batch["mm_encoder_outputs"] = {"image": agent.adapter.join(frames * count)}
        positions = agent.adapter.tokens(prompt).positions.to(agent.model.device)
        batch["position_ids"] = positions.repeat_interleave(count, -2)
        inputs = {name: inputs[name] for name in _PER_TOKEN if name in inputs}
    return {name: torch.cat([one] * count) for name, one in inputs.items()} | batch


def _paths(agent: LanguageAgent, layers: Sequence[int]) -> list[str]:
    names = {module: name for name, module in agent.model.named_modules()}
    return [names[agent.adapter.layers[layer].self_attn.o_proj] for layer in layers]


@cache
def _wrapped(agent: LanguageAgent) -> Any:
    """nnsight's wrapper stays on the modules, so it gets a copy that shares their weights."""
    from nnsight import NNsight

    return NNsight(copy.deepcopy(agent.model, {id(one): one for one in agent.model.parameters()}))


@torch.no_grad()
def by_nnsight(
    agent: LanguageAgent, prompts: Sequence[Prompt], vectors: Vectors, encoded: bool = False
) -> Tensor:
    """One trace for each prompt, with a row for each condition.

    With `encoded`, the frames' features come free from the engine's cache.
    """
    model, layers = _wrapped(agent), sorted(vectors)
    projections = [model.get(path) for path in _paths(agent, layers)]
    found = []
    for prompt in prompts:
        with model.trace(**_batch(agent, prompt, _count(vectors), encoded)):
            for layer, projection in zip(layers, projections, strict=True):
                projection.input[:, -1] += vectors[layer]
            logits = model.output.logits[:, -1].save()
        found.append(logits)
    return torch.stack(found)


@torch.no_grad()
def by_pyvene(agent: LanguageAgent, prompts: Sequence[Prompt], vectors: Vectors) -> Tensor:
    """pyvene has no table of SmolVLM's parts, so it gets an empty one, and their paths."""
    import pyvene

    pyvene.type_to_dimension_mapping.setdefault(type(agent.model), {})
    pyvene.type_to_module_mapping.setdefault(type(agent.model), {})
    layers = sorted(vectors)
    config = pyvene.IntervenableConfig(
        [{"component": f"{path}.input"} for path in _paths(agent, layers)],
        intervention_types=pyvene.AdditionIntervention,
    )
    model, found = pyvene.IntervenableModel(config, agent.model), []
    for prompt in prompts:
        batch = _batch(agent, prompt, _count(vectors))
        _, output = model(
            batch,
            unit_locations={"base": batch["input_ids"].shape[1] - 1},
            source_representations=[vectors[layer][:, None] for layer in layers],
        )
        found.append(output.logits[:, -1])
    return torch.stack(found)
