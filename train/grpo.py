"""Group-relative policy optimisation: sample a task several times, and favour the better tries.

There is no KL term. A task is one question, rewarded if its answer is right, or one episode,
rewarded by its return.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from trl import GRPOConfig, GRPOTrainer

import agents
from agents import Decision, Request
from relay_env import Episode, View
from relay_runs.folder import Row
from train import processes
from train.examples import Example
from train.lora import Tuner
from train.policy import Answer, Policy, Scores
from train.trl_bridge import AfterStep, run_trainer

FORMAT_WEIGHT = 0.2  # of a well-formed answer, where a right one earns 1
_FIGURES = {"rewards/task/mean": "reward", "frac_reward_zero_std": "groups_without_signal"}
_WRITING = {"rewards/form/mean": "format_rate", "completions/mean_length": "reply_length"}

Task = Example | Episode
Seed = tuple[int, ...]


@dataclass(frozen=True)
class Rollout:
    """One try at a task: the model's `answers`, and the `reward` that they earned."""

    answers: Sequence[Answer]
    reward: float

    @property
    def form(self) -> float:
        """The share of the answers that are well formed."""
        return float(np.mean([answer.well_formed for answer in self.answers] or [True]))


def grpo(
    tuner: Tuner,
    policy: Policy,
    tasks: Sequence[Task],
    after_step: AfterStep,
    *,
    group: int,
    role: str,
    seed: int,
    entropy: float = 0.0,
    shuffle_rewards: bool = False,
) -> None:
    """Go on from the tuner's step. A sample depends on the seed and its task's number alone.

    Args:
        tuner: Its adapter is trained in place.
        policy: The agent that it is on.
        tasks: Those of all the tuner's steps, in order.
        after_step: Takes each step's figures.
        group: How often each task is tried.
        role: The role that the model plays in an episode. The world's expert plays the others.
        seed: For the samples.
        entropy: The weight of a bonus for staying unsure among the options.
        shuffle_rewards: A control: deal each group's rewards out to its tries at random.
    """
    size, writes = len(tasks) // tuner.steps, policy.reasons or policy.writes_reply
    rollouts: list[Rollout] = []

    def roll_out(prompts: Sequence[str], _: object) -> dict[str, Any]:
        numbers = [int(prompt) for prompt in prompts[::group]]
        tries = [(tasks[number], (seed, number, k)) for number in numbers for k in range(group)]
        rollouts[:] = rolled_out(policy, tries, role)
        paid = np.array([(one.reward, one.form) for one in rollouts]).reshape(-1, group, 2)
        for number, rewards in zip(numbers, paid, strict=True) if shuffle_rewards else ():
            np.random.default_rng([seed, number, group]).shuffle(rewards)
        lengths = [sum(answer.length for answer in one.answers) for one in rollouts]
        return {
            "prompt_ids": [[number] for number in range(len(rollouts))],
            "completion_ids": [[0] * max(1, length) for length in lengths],
            "logprobs": None,
            "paid": paid.reshape(-1, 2).tolist(),
        }

    def task(paid: Sequence[Sequence[float]], **_: Any) -> list[float]:
        return [reward for reward, _ in paid]

    def form(paid: Sequence[Sequence[float]], **_: Any) -> list[float]:
        return [share for _, share in paid]

    def score(numbers: Sequence[int]) -> list[Scores]:
        return _scores(tuner, policy, [rollouts[number] for number in numbers])

    def with_sample(figures: Row) -> None:
        if writes and rollouts[0].answers:
            figures = figures | {"sample": policy.text_of(rollouts[0].answers[0])}
        after_step(figures)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You are using `rollout_func`")
        run_trainer(
            *(GRPOTrainer, GRPOConfig, tuner, score),
            columns={"prompt": list(map(str, range(tuner.step * size, len(tasks))))},
            settings={
                "per_device_train_batch_size": size // processes.count() * group,
                "num_generations": group,
                "shuffle_dataset": False,
                "reward_weights": [1.0, FORMAT_WEIGHT],
                "beta": 0.0,
                "entropy_coef": entropy,
                "loss_type": "dapo",
                "scale_rewards": "group",
                "mask_truncated_completions": False,
            },
            figures=_FIGURES | _WRITING if writes else _FIGURES,
            after_step=with_sample,
            reward_funcs=[task, form],
            rollout_func=roll_out,
        )


def rolled_out(policy: Policy, tries: Sequence[tuple[Any, Seed]], role: str) -> list[Rollout]:
    """A rollout for each task and seed. The tasks are all examples, or all episodes."""
    tasks, seeds = zip(*tries, strict=True)
    if isinstance(tasks[0], Episode):
        player = _Player(policy, seeds)
        rows = agents.run({role: player}, tasks, batch_size=len(tasks))
        return [Rollout(a, row["return"]) for a, row in zip(player.answers, rows, strict=True)]
    requests = {example: example.request(policy.agent) for example in dict.fromkeys(tasks)}
    seeded = [replace(requests[example], seed=seed) for example, seed in tries]
    answers = policy.sampled(seeded, one_pass=True)
    return [
        Rollout([answer], float(answer.choice == example.right))
        for answer, example in zip(answers, tasks, strict=True)
    ]


def _scores(tuner: Tuner, policy: Policy, rollouts: Sequence[Rollout]) -> list[Scores]:
    """Each rollout's scores: those of its answers, one after another."""
    scores = iter(policy.scores([a for one in rollouts for a in one.answers], among_options=True))
    joined = [zip(*(next(scores) for _ in one.answers), strict=True) for one in rollouts]
    # An episode may ask nothing. Other processes still wait for a gradient of every weight.
    zero = torch.stack([0 * weight.sum().cpu() for weight in tuner.weights]).sum()[None]
    return [Scores(*(list(map(torch.cat, parts)) or (zero, zero))) for parts in joined]


class _Player:
    """An agent that samples its answers, and keeps those of each episode, in their order.

    With no answer it takes the first legal option, so that the episode still has a return.
    """

    def __init__(self, policy: Policy, seeds: Sequence[Seed]) -> None:
        self._policy, self._seeds = policy, seeds
        self.abilities = replace(policy.agent.abilities, margins=False, gradients=False)
        self.sites: dict[str, Any] = {}
        self.answers: list[list[Answer]] = []

    def start(self, role: str) -> Any:
        self.answers.append([])
        return len(self.answers) - 1, self._policy.agent.start(role)

    def observe(self, memories: Sequence[Any], observations: Sequence[View]) -> list[Any]:
        histories = self._policy.agent.observe([history for _, history in memories], observations)
        return [(number, now) for (number, _), now in zip(memories, histories, strict=True)]

    def decide(self, requests: Sequence[Request]) -> list[Decision]:
        numbers = [request.memory[0] for request in requests]
        seeded = [
            replace(request, memory=request.memory[1], seed=(*self._seeds[k], len(self.answers[k])))
            for k, request in zip(numbers, requests, strict=True)
        ]
        decisions = []
        for number, answer in zip(numbers, self._policy.sampled(seeded), strict=True):
            self.answers[number].append(answer)
            first_legal = int(np.argmax(answer.request.allowed or [True]))
            choice = first_legal if answer.choice is None else answer.choice
            decisions.append(Decision.certain(choice, answer.request.question))
        return decisions
