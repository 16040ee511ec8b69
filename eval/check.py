"""`relay check`: hold a model's fast path against the reference path."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

import agents
import relay_env
from agents import Placed, Request, VLMOptions
from agents.sites import Seen
from agents.vlm.agent import VLMAgent
from agents.vlm.prompts import Job
from interventions import Shift
from relay_env import InputError
from relay_env.world import expert_actions

FP32_TOLERANCE = 1e-3
_HALF_ROUNDINGS = 16  # in 16 bits, how many roundings of the largest logit two paths may differ by


@dataclass(frozen=True)
class Check:
    """Verify a model: the fast path against the reference, batches against single prompts, and
    that images and edits matter. The status is 1 if a check fails."""

    agent: str
    """A hub id or a folder."""
    seed: int = 0
    """Picks the frames and the edits."""
    vlm: VLMOptions = field(default_factory=lambda: VLMOptions(dtype="float32"))


@dataclass(frozen=True)
class Finding:
    """`difference` is the largest over the vocabulary; None where the check does not apply."""

    claim: str
    difference: float | None
    bound: float
    must_differ: bool = False

    @property
    def passed(self) -> bool:
        if self.difference is None:
            return True
        return self.difference > self.bound if self.must_differ else self.difference <= self.bound


@dataclass(frozen=True)
class _Gate:
    """An edit that is no fixed shift, and that reads an earlier site."""

    reads: tuple[str, ...]
    writes: tuple[str, ...]

    def __call__(self, site: str, z: Tensor, seen: Seen) -> Tensor:
        return z * (seen.joined(self.reads)[:, :1].to(z.device).tanh() - 1)


def check(options: Check) -> list[Finding]:
    agent = agents.load(options.agent, **asdict(options.vlm))
    if not isinstance(agent, VLMAgent):
        raise InputError(f"{options.agent} is a scripted agent; relay check takes a model")
    # On a GPU, convolutions would otherwise round their inputs to 10 bits.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        return verify(agent, options.seed)


def verify(agent: VLMAgent, seed: int = 0) -> list[Finding]:
    first, second = (_request(agent, one) for one in relay_env.episodes(3, seed=seed)[::2])
    long, short = (
        Job(agent.prompt(first)),
        Job(agent.prompt(replace(first, memory=first.memory[-1:]))),
    )
    other = Job(agent.prompt(replace(second, memory=second.memory[-1:])))
    edited = [replace(long, edits=(placed,)) for placed in _edits(agent, first, seed)]
    jobs = [long, short, other, *edited]

    reference = torch.stack([result.logits for result in agent.reference.run(jobs)])
    half = agent.model.dtype != torch.float32
    rounding = torch.finfo(agent.model.dtype).eps * float(reference.abs().max())
    bound = _HALF_ROUNDINGS * rounding if half else FP32_TOLERANCE

    def fast(batch: Sequence[Job]) -> Tensor:
        agent.forget()
        return torch.stack(
            [result.logits for result in (agent.engine or agent.reference).run(batch)]
        )

    together, agreement, batching = reference, None, None
    if agent.engine:
        together = fast(jobs)
        # Long passes attend in blocks, which these few jobs would not need.
        usual, agent.engine.block = agent.engine.block, 1
        try:
            in_blocks = fast(jobs)
        finally:
            agent.engine.block = usual
        agreement = _apart(torch.stack([together, in_blocks]), reference)
        batching = _apart(together, torch.cat([fast([job]) for job in jobs]))
    floor = rounding if half else bound
    weakest = min(_apart(together[0], logits) for logits in together[3:])
    return [
        Finding("the fast path equals the reference", agreement, bound),
        Finding("batched equals single", batching, bound),
        Finding("the image matters", _apart(together[1], together[2]), floor, must_differ=True),
        Finding("every edit matters", weakest, floor, must_differ=True),
    ]


def _apart(one: Tensor, other: Tensor) -> float:
    return float((one - other).abs().max())


def _request(agent: VLMAgent, episode: relay_env.Episode) -> Request:
    """The holder's question, a few steps after it gripped."""
    world, memory, asked = episode.start(), agent.start("holder_0"), []
    while world.agents:
        [memory] = agent.observe([memory], [world.view("holder_0")])
        if question := world.turn("holder_0", "decision").question:
            asked.append(Request(memory, question))
        world.step(expert_actions(world))
    return asked[-1]


def _edits(agent: VLMAgent, request: Request, seed: int) -> list[Placed]:
    """Edits of every kind of site and at the vision tokens, each as large as what it edits."""
    rng = np.random.default_rng(seed)
    [plain] = agent.decide([replace(request, record=tuple(agent.sites))])
    last = max(site.layer for site in agent.sites.values())

    def names(kind: str, layer: int) -> tuple[str, ...]:
        return tuple(name for name, s in agent.sites.items() if (s.kind, s.layer) == (kind, layer))

    def noise(*sites: str) -> Shift:
        values = plain.activations
        return Shift({s: rng.standard_normal(len(values[s])) * values[s].std() for s in sites})

    return [
        Placed(noise(*names("head", last // 2), *names("attn_out", last))),
        Placed(_Gate(names("residual", 0), names("head", last))),
        Placed(noise(*names("residual", 0)), "vision"),
    ]
