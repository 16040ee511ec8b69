"""LoRA on a language model's decoder. A vision tower is frozen, so a frame is encoded once."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from agents import Request
from agents.checkpoint import (
    Checkpoint,
    load_checkpoint,
    optimiser_tensors,
    restore_optimiser,
    save_checkpoint,
)
from agents.lm.agent import LanguageAgent
from agents.lm.forward_override import forwards_replaced
from agents.lm.gradient_checkpointing import BackOff
from agents.lm.gradients import fast_engine
from agents.lm.peft_adapters import save_adapter
from relay_env import InputError
from train.frames import RATE_SHARE, FrameMap

TRAINER_FILE = "trainer.safetensors"
# At first the frames are a fraction of a percent of the last token's state. Keys and values can
# amplify them; at the same rate, the other maps only shake the answer.
_FAST, _SLOW_SHARE = (".k_proj.", ".v_proj."), 0.1
_WARM_UP = 5  # steps
_POLISH_SHARE, _SHALLOW_FLOOR = 0.2, 0.4


@dataclass(frozen=True)
class Batch:
    """What an objective has for one step.

    `score` gives the log-probabilities of No and Yes, (requests, 2), with gradients. `done` is the
    share of the steps taken, and 1 while polishing.
    `notes` are the objective's own, and are saved with the checkpoint.
    """

    score: Callable[[Sequence[Request]], Tensor]
    rng: np.random.Generator
    done: float
    notes: dict[str, Any]


Objective = Callable[[Batch], tuple[Tensor, dict[str, float]]]
"""Draws a batch, and returns its loss and its figures."""


class Tuner:
    """Puts LoRA on every linear map of the agent's decoder layers, in place.

    The rate falls to 0 over `steps`, and once more, from lower down, over `polish` further steps.
    Keys and values learn at that rate, and the other maps at `slow_share` of it. With a
    `connector`, that map gets an adapter of `frame_rank` too. If `shallow`, only the first third of
    the layers run until the polishing.

    Attributes:
        step: How many steps have been taken, of `steps` in all.
        model: The agent's model inside peft's.
        weights: Those of the adapter that learn.
        frame_map: The connector's part, if there is one. It must be fitted or restored.
    """

    def __init__(
        self,
        agent: LanguageAgent,
        steps: int,
        rank: int,
        rate: float,
        seed: int,
        polish: int = 0,
        slow_share: float = _SLOW_SHARE,
        connector: torch.nn.Linear | None = None,
        frame_rank: int = 0,
        shallow: bool = False,
    ) -> None:
        fast_engine(agent)
        self.agent, self.step, self.steps = agent, 0, steps + polish
        self._steps, self._rate, self._seed = steps, rate, seed
        self._polish, self._shallow = polish, shallow
        self._notes: dict[str, Any] = {}
        self.back_off = BackOff()
        self._base = agent.identity
        tuned = {
            module
            for layer in agent.adapter.layers
            for module in layer.modules()
            if isinstance(module, torch.nn.Linear | Conv1D)
        }
        names = [name for name, module in agent.model.named_modules() if module in tuned]
        transposed = any(isinstance(module, Conv1D) for module in tuned)  # as in GPT-2
        apart = {name: frame_rank for name, m in agent.model.named_modules() if m is connector}
        self._config = peft.LoraConfig(
            r=rank,
            lora_alpha=2 * rank,
            target_modules=[*names, *apart],
            rank_pattern=apart,
            alpha_pattern=apart,
            fan_in_fan_out=transposed,
        )
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            self.model = peft.get_peft_model(agent.model, self._config).eval()
        self.frame_map = FrameMap(agent, agent.model.get_submodule(*apart)) if apart else None
        fast: list[Tensor] = []
        slow: list[Tensor] = []
        seeing: list[Tensor] = []
        for name, weight in self.model.named_parameters():
            if weight.requires_grad and any(part in name for part in apart):
                seeing.append(weight)
            elif weight.requires_grad:
                (fast if any(part in name for part in _FAST) else slow).append(weight)
        self.weights = [*fast, *slow, *seeing]
        groups = [{"params": fast, "share": 1.0}, {"params": slow, "share": slow_share}]
        groups += [{"params": seeing, "share": RATE_SHARE, "lr": rate * RATE_SHARE}] * bool(seeing)
        self.optimiser = torch.optim.Adam(groups, rate, (0.9, 0.98))

    def run(self, objective: Objective, until: int) -> Iterator[dict[str, float]]:
        """Each step's figures."""
        while self.step < until:
            figures, self._notes = self.back_off(partial(self._gradients, objective))
            torch.nn.utils.clip_grad_norm_(self.weights, 1.0)
            for group in self.optimiser.param_groups:
                group["lr"] = self._rate * self.rate_share(self.step) * group["share"]
            self.optimiser.step()
            self.count_step()
            yield {"step": self.step, **figures}

    def learn(self, objective: Objective, after_step: Callable[[dict[str, float]], None]) -> None:
        """Take all the steps that are left, and pass on each one's figures."""
        for figures in self.run(objective, self.steps):
            after_step(figures)

    def at_depth(self) -> AbstractContextManager[None]:
        """Inside, the layers that this step leaves out pass their input on as it is."""
        layers, shallow = self.agent.adapter.layers, self._shallow and self.step < self._steps
        skipped = layers[math.ceil(len(layers) / 3) :] if shallow else []
        return forwards_replaced(skipped, lambda _: lambda states, *args, **kwargs: states)

    def count_step(self) -> None:
        """The optimiser has changed the weights, so what the agent has cached is stale."""
        self.step += 1
        self.agent.forget(keep_frames=True)

    def _gradients(self, objective: Objective) -> tuple[dict[str, float], dict[str, Any]]:
        """The step's figures, and its notes. These are a copy, so the step can be tried again."""
        done, notes = min(1.0, self.step / self._steps), deepcopy(self._notes)
        rng = np.random.default_rng([self._seed, self.step])
        loss, figures = objective(Batch(self.agent.log_probabilities, rng, done, notes))
        if not loss.isfinite():
            raise InputError(f"the loss is not finite at step {self.step}; lower --rate")
        self.optimiser.zero_grad()
        loss.backward()
        return {"loss": loss.item(), **figures}, notes

    def rate_share(self, step: int) -> float:
        """The share of the highest rate that this step learns at."""
        steps, height, floor = self._steps, 1.0, 0.0
        if step >= steps and self._polish:
            step, steps, height = step - steps, self._polish, _POLISH_SHARE
        elif self._shallow:  # there is more to learn after it, so it does not come to rest
            steps, floor = self.steps, _SHALLOW_FLOOR
        fall = max(floor, (1 + math.cos(math.pi * step / steps)) / 2)
        return height * min(1.0, (step + 1) / _WARM_UP) * fall

    def _adapter(self) -> dict[str, Tensor]:
        """Left to decide about the embeddings, peft would ask the hub."""
        return dict(peft.get_peft_model_state_dict(self.model, save_embedding_layers=False))

    def save_adapter(self, folder: Path) -> None:
        """A folder that peft loads, and `agents.load`."""
        weights = self._adapter()
        if self.agent.model.tower_in_bfloat16:  # the products that it learned with saw no more bits
            weights = {name: weight.bfloat16() for name, weight in weights.items()}
        save_adapter(folder, self._config, weights, self._base)

    def save(self, file: Path) -> None:
        weights = self._adapter()
        trainer = optimiser_tensors(self.optimiser)
        save_checkpoint(
            file,
            Checkpoint("lora", {}, weights, trainer, {"step": self.step, "notes": self._notes}),
        )

    def restore(self, file: Path) -> None:
        checkpoint = load_checkpoint(file)
        if set(checkpoint.weights) != set(self._adapter()):
            raise InputError(f"{file} holds the weights of another model; delete it to start anew")
        peft.set_peft_model_state_dict(self.model, dict(checkpoint.weights))
        restore_optimiser(self.optimiser, checkpoint.trainer)
        self.step, self._notes = checkpoint.progress["step"], checkpoint.progress["notes"]
        self.agent.forget(keep_frames=True)
