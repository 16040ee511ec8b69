"""SFT or GRPO from start to end: the checks, the adapter, the trainer and the checkpoints."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from agents import Agent
from agents.lm.peft_adapters import CONFIG_FILE
from agents.lm.wording import Wording
from agents.reworded import Reworded
from relay_env import InputError
from relay_runs.folder import Row, Run
from relay_runs.progress import say
from train import processes
from train.checkpoints import Training, evenly, resume, tune
from train.examples import Example
from train.frames import connector_of
from train.lora import Tuner
from train.policy import Policy
from train.tasks import Material

_ENTROPY = 0.5
_GROUP, _FREE_GROUP = 8, 32  # tries at a task, and those where one pass serves them all


@dataclass(frozen=True)
class Method:
    """The options of `relay train sft`, or with a `reward` those of `relay train grpo`."""

    steps: int
    examples: int
    rank: int
    rate: float
    checkpoints: int
    seed: int
    reasoning: str
    frame_rank: int = 0
    shallow_steps: int = 0
    reward: str | None = None
    group: int | None = None
    entropy: float | None = None
    shuffle_rewards: bool = False

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Method":
        """From a command's options by name."""
        return cls(**{one.name: options[one.name] for one in fields(cls) if one.name in options})

    def require_suits(self, material: Material) -> None:
        """Refuse what can be seen to fail before a model is loaded."""
        if self.examples % processes.count():
            raise InputError(f"--examples must be a multiple of the {processes.count()} processes")
        if self.shallow_steps and (self.reward or processes.count() > 1):
            raise InputError("--shallow-steps is for SFT in one process; leave it out")
        if self.shallow_steps >= self.steps:
            raise InputError("--shallow-steps must leave some of --steps to the whole model")
        taught_chains = self.reasoning == "chain" and not self.reward
        if taught_chains and not all(example.reasoning for example in material.tasks):
            raise InputError(
                "SFT with --reasoning chain copies given chains of thought, so it needs a file of "
                "questions with one in each row's column `reasoning`. GRPO needs none"
            )

    def check(self, material: Material, agent: Agent) -> list[str]:
        """Refuse a model that cannot be tuned, or that the longest example does not fit.

        Returns any warnings.
        """
        policy = Policy(agent)
        self._connector(policy, material)
        if examples := [task for task in material.tasks if isinstance(task, Example)]:
            longest = max(examples, key=Example.size)
            answer = policy.taught(longest.request(agent), longest.right, longest.reasoning)
            policy.agent.prompt(answer.request)
        if self.entropy and policy.writes_reply:
            return ["--entropy has no effect under --readout generate."]
        return []

    def tune(
        self, run: Run, agent: Agent, material: Material, beliefs: Callable[[Agent], Row]
    ) -> None:
        """Tune `agent` in place, or go on from where the run was stopped.

        At each checkpoint it is asked the validation examples as in play. `beliefs` then measures
        it too, without any chain of thought, which a probe does not follow.
        """
        tuner, training = self._prepared(run.path, agent, material)
        direct: Any = tuner.agent
        if prompts := direct.options.prompts:
            direct = Reworded(direct, Wording.read(prompts))

        def scores() -> Row:
            say(f"Checking the model at step {tuner.step}")
            examples, figures = material.validation, beliefs(direct)
            decisions = agent.decide([example.request(agent) for example in examples])
            right = [
                one.is_answered_by(made) for one, made in zip(examples, decisions, strict=True)
            ]
            return figures | {"validation_accuracy": float(np.mean(right))} if right else figures

        name = "Tuning by GRPO" if self.reward else "Tuning by SFT"
        tune(run, name, tuner, training, evenly(self.steps, self.checkpoints), scores)

    def follow(self, folder: Path, agent: Agent, material: Material) -> None:
        """Take the same steps as the first process does in `folder`, and write nothing."""
        if not (folder / CONFIG_FILE).exists():
            self._prepared(folder, agent, material)[1](lambda _: None)

    def _connector(self, policy: Policy, material: Material) -> Any:
        return connector_of(policy.agent, next(material.clips())) if self.frame_rank else None

    def _prepared(self, folder: Path, agent: Agent, material: Material) -> tuple[Tuner, Training]:
        from train.grpo import grpo  # TRL takes seconds to import, which a finished run is spared
        from train.sft import sft

        policy = Policy(agent)
        first_steps = self.shallow_steps or self.steps
        tuner = Tuner(
            *(policy.agent, first_steps, self.rank, self.rate, self.seed),
            polish=self.steps - first_steps,
            shallow=bool(self.shallow_steps),
            slow_share=1,
            connector=self._connector(policy, material),
            frame_rank=self.frame_rank,
        )
        if not resume(folder, tuner) and tuner.frame_map:
            tuner.frame_map.fit(material.clips(), self.seed)
        if not self.reward:
            return tuner, partial(sft, tuner, policy, material.tasks)
        by_return = self.reward == "return"
        costly = by_return or policy.reasons or policy.writes_reply
        settings: dict[str, Any] = {
            "group": self.group or (_GROUP if costly else _FREE_GROUP),
            "entropy": (0.0 if by_return else _ENTROPY) if self.entropy is None else self.entropy,
            "shuffle_rewards": self.shuffle_rewards,
        }
        tasks, role = material.tasks, material.role
        return tuner, partial(grpo, tuner, policy, tasks, role=role, seed=self.seed, **settings)
