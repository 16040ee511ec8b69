"""`relay check`: hold a model's fast path against the reference path."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

import agents
import relay_env
from agents import Placed, Request
from agents.lm.agent import LanguageAgent
from agents.lm.precision import dtype_name
from agents.lm.prompts import Job
from agents.noise import noise_floor
from agents.protocol import abilities_of
from agents.sites import Seen
from eval.core.tools import Check
from interventions import Shift
from relay_env import InputError
from relay_env.world import expert_actions
from relay_runs.progress import say

FP32_TOLERANCE = 1e-3
_ROUNDING_RATIO = 3  # how much further from float32 the fast path may be than the reference path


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
    """Load the model, `verify` it, and print its noise floor."""
    agent = agents.load(options.agent, **asdict(options.vlm))
    if not isinstance(agent, LanguageAgent):
        raise InputError(
            f"{options.agent} is a script or a policy, or is behind a server or a scaffold; relay "
            "check takes a model that runs here, with no --reasoning, --prompts or notes"
        )
    findings = verify(agent, options.seed)
    if abilities_of(agent).margins:
        request = _request(agent, relay_env.episodes(1, seed=options.seed)[0])
        edits = _edits(agent, request, options.seed)
        floor = noise_floor(agent, [replace(request, edits=(placed,)) for placed in edits])
        say(
            f"Noise floor in {dtype_name(agent.model)}, on one prompt with {len(edits)} edits: "
            f"rounding moves a margin by up to {floor.margin:.1e} logits, and an edit's effect by "
            f"up to {floor.effect:.1e}."
        )
    return findings


def verify(agent: LanguageAgent, seed: int = 0) -> list[Finding]:
    """The paths are compared in float32 whatever the dtype, since rounding would hide a fault."""
    first, second = (_request(agent, episode) for episode in relay_env.episodes(3, seed=seed)[::2])
    long = Job(agent.prompt(first))
    short, other = (Job(agent.prompt(replace(r, memory=r.memory[-1:]))) for r in (first, second))
    edited = [replace(long, edits=(placed,)) for placed in _edits(agent, first, seed)]
    jobs = [long, short, other, *edited]

    def logits(batch: Sequence[Job], path: str, float32: bool = True) -> Tensor:
        with agent.afresh(float32):
            engine = None if path == "reference" else agent.engine
            if engine and path == "blocks":  # as long passes do, and these few jobs would not
                engine.block = 1
            return torch.stack([result.logits for result in (engine or agent.reference).run(batch)])

    reference = logits(jobs, "reference")
    together, agreement, batching = reference, None, None
    if agent.engine:
        together = logits(jobs, "fast")
        agreement = _apart(torch.stack([together, logits(jobs, "blocks")]), reference)
        batching = _apart(together, torch.cat([logits([job], "fast") for job in jobs]))
    bound = FP32_TOLERANCE
    if max(agreement or 0, batching or 0) > bound:  # some models round that much by themselves
        with _last_bits_changed(agent, seed):
            bound = max(bound, _ROUNDING_RATIO * _apart(logits(jobs, "reference"), reference))
    view = _apart(together[1], together[2])
    weakest = min(_apart(together[0], row) for row in together[3:])
    findings = [
        Finding("the fast path equals the reference", agreement, bound),
        Finding("batched equals single", batching, bound),
        Finding(
            f"the {'narration' if agent.obs == 'text' else 'image'} matters",
            view,
            bound,
            must_differ=True,
        ),
        Finding("every edit matters", weakest, bound, must_differ=True),
    ]
    if agent.engine and (dtype := dtype_name(agent.model)) != "float32":
        plain, *fast = (
            _apart(logits(jobs, path, float32=False), reference)
            for path in ("reference", "fast", "blocks")
        )
        claim = f"in {dtype}, it rounds about as the reference does"
        findings.append(Finding(claim, max(fast), _ROUNDING_RATIO * plain + bound))
    return findings


def _last_bits_changed(agent: LanguageAgent, seed: int) -> RemovableHandle:
    """Moves the embeddings by float32's own step, so that every later sum is rounded anew."""
    generator = torch.Generator().manual_seed(seed)

    def jitter(_: object, __: object, embedded: Tensor) -> Tensor:
        noise = torch.randn(embedded.shape, generator=generator).to(embedded)
        return embedded * (1 + torch.finfo(torch.float32).eps * noise)

    handle: RemovableHandle = agent.model.get_input_embeddings().register_forward_hook(jitter)
    return handle


def _apart(logits: Tensor, other: Tensor) -> float:
    return float((logits - other).abs().max())


def _request(agent: LanguageAgent, episode: relay_env.Episode) -> Request:
    """The holder's question, a few steps after it gripped."""
    world, memory, asked = episode.start(), agent.start("holder_0"), []
    while world.agents:
        [memory] = agent.observe([memory], [world.view("holder_0")])
        if question := world.turn("holder_0", "decision").question:
            asked.append(Request(memory, question))
        world.step(expert_actions(world))
    return asked[-1]


def _edits(agent: LanguageAgent, request: Request, seed: int) -> list[Placed]:
    """Edits of every kind of site and at the views' tokens, each as large as what it edits."""
    rng = np.random.default_rng(seed)
    [plain] = agent.decide([replace(request, record=tuple(agent.sites))])
    # The last layer of a hybrid model may have no heads.
    layers = sorted({site.layer for site in agent.sites.values() if site.kind == "head"})
    middle, last = layers[(len(layers) - 1) // 2], layers[-1]

    def names(kind: str, layer: int) -> tuple[str, ...]:
        return tuple(name for name, s in agent.sites.items() if (s.kind, s.layer) == (kind, layer))

    def noise(*sites: str) -> Shift:
        values = plain.activations
        return Shift({s: rng.standard_normal(len(values[s])) * values[s].std() for s in sites})

    return [
        Placed(noise(*names("head", middle), *names("attn_out", last))),
        Placed(_Gate(names("residual", 0), names("head", last))),
        Placed(noise(*names("residual", 0)), "vision"),
    ]
