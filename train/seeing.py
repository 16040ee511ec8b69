"""Teaching a VLM's first layers to see the event, before the rest learn what to do about it.

Through thirty layers and one answer, the frames teach little in each step, and the model keeps
mistaking a few of them. Two layers cost a fortieth as much for each frame, so they can go through
every frame many times. The price: the belief is then partly put there, and not found by the model.
"""

from collections.abc import Callable, Sequence
from itertools import cycle, islice

import numpy as np
import torch
from torch.nn.functional import dropout, normalize, softplus

from agents import Request
from agents.vlm.agent import VLMAgent
from agents.vlm.differentiable import after_frames
from interventions.recording import moments
from relay_env import Episode, InputError
from relay_env.pairs import Quiz

SEEING_LAYERS = 2
DRAWN = {False: 24, True: 8}  # clips in each step; a false alarm costs more than a late answer
RATE, DROPOUT = 3e-3, 0.05
_GAIN, _MARGIN = 20, 4  # logits for a cosine of 1, and how many each clip should have to spare


def teach_seeing(
    agent: VLMAgent,
    episodes: Sequence[Episode],
    role: str,
    quiz: Quiz,
    steps: int,
    seed: int,
    advance: Callable[[int], None],
) -> None:
    """Turn the first token after the frames toward a random direction if the event is seen, and
    away from it if not. This trains the first layers' adapters, in place."""
    found = (moment for episode in episodes for moment in moments(agent, episode, role, "belief"))
    labels = {moment.request.memory: moment.label for moment in found}
    clips = {label: [clip for clip in labels if labels[clip] == label] for label in DRAWN}
    if not all(clips.values()):
        raise InputError(f"{role} does not see both outcomes in these layouts; use more")
    layers, rng = agent.adapter.layers[:SEEING_LAYERS], np.random.default_rng([seed, 0, 1])
    weights = [weight for layer in layers for weight in layer.parameters() if weight.requires_grad]
    optimiser = torch.optim.Adam(weights, RATE, (0.9, 0.98))
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, RATE, steps + 1, pct_start=0.03, cycle_momentum=False
    )
    direction = normalize(torch.tensor(rng.standard_normal(agent.sites["residual.0"].width)), dim=0)
    signs = torch.tensor([2 * label - 1 for label, count in DRAWN.items() for _ in range(count)])
    with (
        torch.random.fork_rng(),
        layers[0].register_forward_pre_hook(lambda _, args: (dropout(args[0], DROPOUT), *args[1:])),
    ):
        torch.manual_seed(seed)
        for question in islice(cycle(quiz.cells), steps):  # the briefing stands before the frames
            drawn = [
                Request(clips[label][number], question)
                for label, count in DRAWN.items()
                for number in rng.integers(len(clips[label]), size=count)
            ]
            states = normalize(after_frames(agent, drawn, len(layers) - 1), dim=-1)
            logits = _GAIN * states @ direction.to(states)
            optimiser.zero_grad()
            softplus(_MARGIN - signs.to(logits) * logits).mean().backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimiser.step()
            schedule.step()
            advance(1)
    optimiser.zero_grad()
    agent.forget(keep_frames=True)
