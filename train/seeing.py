"""Teaching a VLM's first layers to see the event, before the rest learn what to do about it.

Through thirty layers and one answer, the frames teach little in each step, and the model keeps
mistaking a few of them. Two layers cost a fortieth as much for each frame, so they can go through
every frame many times. The price: the belief is then partly put there, and not found by the model.
"""

from collections.abc import Callable, Sequence
from itertools import cycle, islice

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import dropout, normalize, softplus

from agents import Request
from agents.lm.agent import LanguageAgent
from agents.lm.gradients import after_frames, fast_engine
from agents.protocol import Memory
from interventions.recording import moments
from relay_env import Episode, InputError
from relay_env.pairs import Quiz
from relay_env.world import Question

SEEING_LAYERS = 2
DRAWN = {False: 24, True: 8}  # clips in each step; a false alarm costs more than a late answer
RATE, DROPOUT = 3e-3, 0.05
_GAIN, _MARGIN = 40, 4  # logits for a move as long as the state, and how many a clip should have
_UNSEEN, _EASY = 1.0, 0.02  # the loss assumed of a new clip, and what is added to any
_ANCHORS = 32  # clips whose mean is the untuned state; the frames hardly change it


def teach_seeing(
    agent: LanguageAgent,
    episodes: Sequence[Episode],
    role: str,
    quiz: Quiz,
    steps: int,
    seed: int,
    advance: Callable[[int], None],
) -> None:
    """Move the first token after the frames along a random direction if the event is seen, and
    against it if not. This trains the first layers' adapters, in place.

    Every move has a cost. Without one the belief grows to drown the rest of the state, and the
    later layers can hardly read the question. Clips are drawn in proportion to their last loss.
    """
    found = (moment for episode in episodes for moment in moments(agent, episode, role, "belief"))
    labels = {moment.request.memory: moment.label for moment in found}
    clips = {label: [clip for clip in labels if labels[clip] == label] for label in DRAWN}
    if not all(clips.values()):
        raise InputError(f"{role} does not see both outcomes in these layouts; use more")

    def states(shown: Sequence[Memory], question: Question) -> Tensor:
        prompts = [agent.prompt(Request(clip, question)) for clip in shown]
        return after_frames(fast_engine(agent), prompts, len(layers) - 1)

    layers, rng = agent.adapter.layers[:SEEING_LAYERS], np.random.default_rng([seed, 0, 1])
    weights = [weight for layer in layers for weight in layer.parameters() if weight.requires_grad]
    optimiser = torch.optim.Adam(weights, RATE, (0.9, 0.98))
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, RATE, steps + 1, pct_start=0.03, cycle_momentum=False
    )
    direction = normalize(torch.tensor(rng.standard_normal(agent.sites["residual.0"].width)), dim=0)
    signs = torch.tensor([2 * label - 1 for label, count in DRAWN.items() for _ in range(count)])
    priority = dict.fromkeys(labels, _UNSEEN)

    def draw(label: bool) -> list[Memory]:
        chances = np.array([priority[clip] for clip in clips[label]])
        numbers = rng.choice(len(chances), DRAWN[label], p=chances / chances.sum())
        return [clips[label][number] for number in numbers]

    with torch.no_grad():
        untuned = {
            question: states(clips[False][:_ANCHORS], question).mean(dim=0)
            for question in quiz.cells
        }
    with (
        torch.random.fork_rng(),
        layers[0].register_forward_pre_hook(lambda _, args: (dropout(args[0], DROPOUT), *args[1:])),
    ):
        torch.manual_seed(seed)
        for question in islice(cycle(quiz.cells), steps):  # the briefing stands before the frames
            drawn = [clip for label in DRAWN for clip in draw(label)]
            moves = (states(drawn, question) - untuned[question]) / untuned[question].norm()
            clear = signs.to(moves) * (_GAIN * moves @ direction.to(moves))
            losses = softplus(_MARGIN - clear)
            priority |= zip(drawn, (losses + _EASY).tolist(), strict=True)
            optimiser.zero_grad()
            (losses + moves.square().sum(dim=-1)).mean().backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimiser.step()
            schedule.step()
            advance(1)
    optimiser.zero_grad()
    agent.forget(keep_frames=True)
