"""Tuning a VLM's decoder with LoRA. The vision tower is frozen, so a frame is encoded once."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import peft
import torch

from agents.checkpoint import (
    Checkpoint,
    load_checkpoint,
    optimiser_tensors,
    restore_optimiser,
    save_checkpoint,
)
from agents.vlm.agent import VLMAgent
from agents.vlm.differentiable import fast_engine, log_probabilities
from agents.vlm.tuned import save_adapter
from relay_env import InputError
from train.objectives import Objective

TRAINER_FILE = "trainer.safetensors"
FROZEN_SHARE = 1 / 3  # of the layers, from the first; no gradient has to pass through them
_WARM_UP = 0.05


class Tuner:
    """Puts LoRA on every linear map of the agent's later decoder layers, in place."""

    def __init__(self, agent: VLMAgent, steps: int, rank: int, rate: float, seed: int) -> None:
        fast_engine(agent)
        self.agent, self.step = agent, 0
        self._steps, self._rate, self._seed = steps, rate, seed
        self._base = agent.identity
        layers = agent.adapter.layers
        tuned = {
            module
            for layer in layers[int(FROZEN_SHARE * len(layers)) :]
            for module in layer.modules()
            if isinstance(module, torch.nn.Linear)
        }
        names = [name for name, module in agent.model.named_modules() if module in tuned]
        self._config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=names)
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            self._model = peft.get_peft_model(agent.model, self._config).eval()
        self._weights = [one for one in self._model.parameters() if one.requires_grad]
        self._optimiser = torch.optim.AdamW(self._weights, rate, (0.9, 0.98), weight_decay=0.0)

    def run(self, objective: Objective, until: int) -> Iterator[dict[str, float]]:
        """Each step's figures. A step's batch depends on the seed and its number alone."""
        while self.step < until:
            done = self.step / self._steps
            rng = np.random.default_rng([self._seed, self.step])
            loss, figures = objective(partial(log_probabilities, self.agent), rng, done)
            if not loss.isfinite():
                raise InputError(f"the loss is not finite at step {self.step}; lower --rate")
            self._optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self._weights, 1.0)
            rising = min(1.0, (self.step + 1) / (_WARM_UP * self._steps))
            for group in self._optimiser.param_groups:
                group["lr"] = self._rate * rising * (1 + math.cos(math.pi * done)) / 2
            self._optimiser.step()
            self.step += 1
            self.agent.forget(keep_frames=True)
            yield {"step": self.step, "loss": loss.item(), **figures}

    def save_adapter(self, folder: Path) -> None:
        """A folder that peft loads, and `agents.load`."""
        save_adapter(folder, self._config, peft.get_peft_model_state_dict(self._model), self._base)

    def save(self, file: Path) -> None:
        weights = peft.get_peft_model_state_dict(self._model)
        trainer = optimiser_tensors(self._optimiser)
        save_checkpoint(file, Checkpoint("lora", {}, weights, trainer, {"step": self.step}))

    def restore(self, file: Path) -> None:
        checkpoint = load_checkpoint(file)
        if set(checkpoint.weights) != set(peft.get_peft_model_state_dict(self._model)):
            raise InputError(f"{file} holds the weights of another model; delete it to start anew")
        peft.set_peft_model_state_dict(self._model, dict(checkpoint.weights))
        restore_optimiser(self._optimiser, checkpoint.trainer)
        self.step = checkpoint.progress["step"]
        self.agent.forget(keep_frames=True)
