"""Tuning a VLM on the team's return alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from agents import Agent, Request
from relay_env import Episode, InputError
from relay_env.world import World, expert_actions
from train.lora import Batch, Objective

LEAN, ANCHOR = -3.0, 0.01  # the mean margin in logits, and how hard it is held there


@dataclass(frozen=True)
class Stops:
    """The decisions of a holder that never lets go. `returns[t]` is the team's return if it lets
    go at decision t instead, and the last entry if it never does."""

    requests: list[Request]
    returns: list[float]


def stops(agent: Agent, episode: Episode, role: str) -> Stops:
    world, memory, total = episode.start(), agent.start(role), 0.0
    requests: list[Request] = []
    returns = []
    while world.agents:
        [memory] = agent.observe([memory], [world.view(role)])
        actions, turn = expert_actions(world), world.turn(role, "decision")
        # A question on another matter is no chance to stop, so the expert answers it.
        first = requests[0].question if requests else turn.question
        if turn.question and first and turn.question.label == first.label:
            requests.append(Request(memory, turn.question))
            returns.append(
                total + _finished(world.clone(), {**actions, role: turn.actions[1]}, role)
            )
            actions[role] = turn.actions[0]
        total += world.step(actions)[1][role]
    return Stops(requests, [*returns, total])


def _finished(world: World, actions: dict[str, int], role: str) -> float:
    total: float = world.step(actions)[1][role]
    while world.agents:
        total += world.step(expert_actions(world))[1][role]
    return total


def expected_return(margins: Tensor, returns: Tensor) -> Tensor:
    """Of a policy that lets go at decision t with probability sigmoid(margins[t])."""
    holds = torch.nn.functional.logsigmoid(-margins).cumsum(0)
    reached = torch.cat([holds.new_zeros(1), holds])
    log_chances = reached + torch.cat([torch.nn.functional.logsigmoid(margins), holds.new_zeros(1)])
    return log_chances.exp() @ returns


def reinforced(agent: Agent, episodes: Sequence[Episode], role: str, batch: int) -> Objective:
    """The policy gradient of the team's return. It sees no label.

    A holder decides only when to let go, so the expectation over its choices is summed and not
    sampled. That is what REINFORCE would give with endless rollouts of each layout.
    """

    # Where twins call for opposite decisions, there is one, and neither answer is the safe one.
    usual = 0.0 if episodes[0].spec and episodes[0].spec.correct else LEAN

    def objective(step: Batch) -> tuple[Tensor, dict[str, float]]:
        drawn: list[Stops] = []
        distinct: dict[Request, int] = {}
        while len(distinct) < batch and len(drawn) < batch:
            drawn.append(stops(agent, episodes[int(step.rng.integers(len(episodes)))], role))
            for request in drawn[-1].requests:
                distinct.setdefault(request, len(distinct))
        if not distinct:
            raise InputError(f"{role} has no decision to make in these episodes")
        scores = step.score(list(distinct))
        margins = scores[:, 1] - scores[:, 0]

        def value(margins: Tensor) -> Tensor:
            each = [
                expected_return(
                    margins[[distinct[request] for request in one.requests]],
                    margins.new_tensor(one.returns),
                )
                for one in drawn
            ]
            return torch.stack(each).mean()

        # Left free, the margins all fall within a few steps to where no gradient is left. So the
        # return moves only their differences, and their mean is held where the policy explores.
        lean = margins.mean() - usual
        loss = ANCHOR * lean**2 - value(margins - lean)
        return loss, {"return": value(margins.detach()).item()}

    return objective
