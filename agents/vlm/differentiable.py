"""Packed passes that keep their gradients, on cached frame features. Tuning is built on them."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from agents.protocol import Request
from agents.vlm.agent import VLMAgent
from agents.vlm.engine import Engine
from agents.vlm.packing import Pack, Tree
from agents.vlm.prompts import Job
from relay_env import InputError

_PACK_TOKENS = 2048


def fast_engine(agent: object) -> Engine:
    if not isinstance(agent, VLMAgent) or agent.engine is None:
        raise InputError(
            "tuning needs a vision-language model on the fast path: a family with an adapter, "
            "and neither --video nor --engine reference"
        )
    return agent.engine


def log_probabilities(agent: VLMAgent, requests: Sequence[Request]) -> Tensor:
    """(requests, options), as the agent's decisions would give them. Edits are not applied."""
    packs = [Pack()]
    for request in requests:
        job = Job(agent.prompt(request))
        # No prefix comes from the cache, since its keys and values need gradients too.
        while not packs[-1].add(
            job, agent.adapter.tokens(job.prompt), _PACK_TOKENS, lambda _: None
        ):
            packs.append(Pack())
    rows = torch.cat([_logits(agent, pack) for pack in packs]).float().log_softmax(-1)
    ids = {o: agent.adapter.option_ids(o) for o in {one.question.options for one in requests}}
    return torch.stack(
        [
            torch.stack([row[option].logsumexp(0) for option in ids[request.question.options]])
            for row, request in zip(rows, requests, strict=True)
        ]
    )


def _logits(agent: VLMAgent, pack: Pack) -> Tensor:
    adapter, device = agent.adapter, agent.model.device
    segments = [*pack.new, *pack.leaves]
    ids = [token for s in segments for token in s.tokens.ids[s.start : s.end]]
    positions = torch.cat([s.tokens.positions[..., s.start : s.end] for s in segments], dim=-1)
    with torch.no_grad():
        frames = fast_engine(agent).encoded([one for s in segments for one in s.pictures])
    ends = list(accumulate(map(len, segments)))[-len(pack.leaves) :]
    output = agent.model(
        input_ids=torch.tensor([ids], device=device),
        position_ids=positions.to(device),
        attention_mask=adapter.mask(Tree(segments, device).reach(len(ids))),
        use_cache=False,
        logits_to_keep=torch.tensor(ends) - 1,
        **({"mm_encoder_outputs": {"image": adapter.join(frames)}} if frames else {}),
    )
    logits: Tensor = output.logits[0]
    return logits
