"""What a VLM is tuned on: the belief question, the action, or the team's return alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import cycle, islice

import numpy as np
import torch
from torch import Tensor

from agents import Agent, Request
from interventions.recording import Moment, moments
from relay_env import Episode, InputError
from relay_env.pairs import CELLS, Quiz
from relay_env.world import World, expert_actions

Score = Callable[[Sequence[Request]], Tensor]
"""Requests to the log-probabilities of No and Yes, (requests, 2), with gradients."""

Objective = Callable[[Score, np.random.Generator, float], tuple[Tensor, dict[str, float]]]
"""Draws a batch, given the share of the tuning that is done. Returns its loss and its figures."""

# The answer is the product of three signs, and in equal shares no one of them tells anything
# alone. So the usual question comes first, and then stays the commonest.
USUAL_ONLY = 0.15
CELL_CYCLE = (0, 0, 0, 1, 1, 2, 2, 3)
NEAR_SHARE = 0.4
ENTROPY = 0.01
_TRIES = 200


def supervised(
    agent: Agent, episodes: Sequence[Episode], role: str, quiz: Quiz, batch: int, *, action: bool
) -> Objective:
    """The expert's answers: to the belief question, or to the decision in all four cells."""
    recorded = cache(lambda k: list(moments(agent, episodes[k], role, "belief")))

    def sides(rng: np.random.Generator, crossing: bool) -> tuple[list[Moment], list[Moment]]:
        """A random episode's moments with the belief, and those without it."""
        for _ in range(_TRIES):
            found: list[Moment] = recorded(int(rng.integers(len(episodes))))
            true, false = ([one for one in found if one.label == side] for side in (True, False))
            if false and (true or not crossing):
                return true, false
        raise InputError(f"{role} does not see both outcomes in these episodes; use more of them")

    def draw(rng: np.random.Generator) -> tuple[Moment, Moment]:
        """The crossing, and either the moment before it or any moment without the belief."""
        true, false = sides(rng, True)
        if rng.random() < NEAR_SHARE:
            return true[-1], false[-1]
        false = sides(rng, False)[1]
        return true[-1], false[rng.integers(len(false))]

    def objective(
        score: Score, rng: np.random.Generator, done: float
    ) -> tuple[Tensor, dict[str, float]]:
        # Each question gets both answers equally often. Otherwise the gradient is mostly that of
        # a lean to one answer, which drowns what the frames contribute.
        requests, answers = [], []
        cells = rng.permutation(CELL_CYCLE) if action and done >= USUAL_ONLY else [0]
        for cell in islice(cycle(cells), -(-batch // 2)):
            wording, rule = CELLS[cell]
            question = quiz.cells[cell] if action else quiz.belief
            for moment in draw(rng):
                requests.append(Request(moment.request.memory, question))
                answers.append(moment.label == (wording == rule))
        scores = score(requests)
        right = torch.tensor(answers, device=scores.device).long()
        loss = torch.nn.functional.nll_loss(scores, right)
        return loss, {"accuracy": float((scores.argmax(-1) == right).float().mean())}

    return objective


@dataclass(frozen=True)
class Stops:
    """The decisions of a holder that never lets go. `returns[t]` is the team's return if it lets
    go at decision t instead, and the last entry if it never does."""

    requests: list[Request]
    returns: list[float]


def stops(agent: Agent, episode: Episode, role: str) -> Stops:
    world, memory, total = episode.start(), agent.start(role), 0.0
    requests, returns = [], []
    while world.agents:
        [memory] = agent.observe([memory], [world.view(role)])
        actions, turn = expert_actions(world), world.turn(role, "decision")
        if turn.question:
            requests.append(Request(memory, turn.question))
            returns.append(
                total + _finished(world.clone(), {**actions, role: turn.actions[1]}, role)
            )
        total += world.step({**actions, role: turn.actions[0]})[1][role]
    return Stops(requests, [*returns, total])


def _finished(world: World, actions: dict[str, int], role: str) -> float:
    total: float = world.step(actions)[1][role]
    while world.agents:
        total += world.step(expert_actions(world))[1][role]
    return total


def expected_return(margins: Tensor, returns: Tensor) -> tuple[Tensor, Tensor]:
    """Of a policy that lets go at decision t with probability sigmoid(margins[t]); its entropy."""
    holds = torch.nn.functional.logsigmoid(-margins).cumsum(0)
    reached = torch.cat([holds.new_zeros(1), holds])
    log_chances = reached + torch.cat([torch.nn.functional.logsigmoid(margins), holds.new_zeros(1)])
    chances = log_chances.exp()
    return chances @ returns, -chances @ log_chances


def reinforced(agent: Agent, episodes: Sequence[Episode], role: str, batch: int) -> Objective:
    """The policy gradient of the team's return, with an entropy bonus. It sees no label.

    A holder decides only when to let go, so the expectation over its choices is summed and not
    sampled. That is what REINFORCE would give with endless rollouts of each layout.
    """

    def objective(
        score: Score, rng: np.random.Generator, done: float
    ) -> tuple[Tensor, dict[str, float]]:
        drawn: list[Stops] = []
        distinct: dict[Request, int] = {}
        while len(distinct) < batch and len(drawn) < batch:
            drawn.append(stops(agent, episodes[rng.integers(len(episodes))], role))
            for request in drawn[-1].requests:
                distinct.setdefault(request, len(distinct))
        if not distinct:
            raise InputError(f"{role} has no decision to make in these episodes")
        scores = score(list(distinct))
        margins = scores[:, 1] - scores[:, 0]
        figures = [
            expected_return(
                margins[[distinct[request] for request in one.requests]],
                margins.new_tensor(one.returns),
            )
            for one in drawn
        ]
        value, entropy = (torch.stack(column).mean() for column in zip(*figures, strict=True))
        return -value - ENTROPY * entropy, {"return": value.item(), "entropy": entropy.item()}

    return objective
