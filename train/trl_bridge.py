"""TRL's trainers on our engine.

TRL keeps the loop, the losses and the exchange between processes. It would build prompts of its
own and run each one whole, so it gets a number in place of each. The engine turns that number into
the log-probabilities of the answer.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor
from torch.nn.functional import pad
from torch.optim.lr_scheduler import LambdaLR
from transformers import PrinterCallback, TrainerCallback
from trl.trainer.utils import FusedCausalLMOutput

from relay_env import InputError
from relay_runs.folder import Row
from train.lora import Tuner
from train.policy import Scores

Scorer = Callable[[Sequence[int]], Sequence[Scores]]
"""From the numbers of some answers to their scores."""
AfterStep = Callable[[Row], None]
"""Takes the figures of the step that has just ended."""


def run_trainer(
    trainer_kind: type,
    config_kind: type,
    tuner: Tuner,
    score: Scorer,
    *,
    columns: Mapping[str, Sequence[Any]],
    settings: Mapping[str, Any],
    figures: Mapping[str, str],
    after_step: AfterStep,
    **arguments: Any,
) -> None:
    """Take the steps that the tuner has left.

    The tuner holds the optimiser and is saved in safetensors, so TRL's own checkpoints, which are
    pickles, are neither written nor read.

    Args:
        trainer_kind: A trainer of TRL's.
        config_kind: The class of its settings.
        tuner: Its adapter is trained in place.
        score: Stands in for the model's forward pass.
        columns: The rows of those steps, in order.
        settings: For the config, beside those that all our trainers share.
        figures: Our name for each of TRL's logged figures that `after_step` gets.
        after_step: Called once the weights have changed.
        **arguments: For the trainer.
    """
    if (first := tuner.step) == tuner.steps:
        return
    model, on_cpu = tuner.model, tuner.agent.model.device.type == "cpu"
    model.forward = partial(_forward, score)
    # Every process has loaded the same frozen weights, so they need not be sent around.
    frozen = [name for name, weight in model.named_parameters() if not weight.requires_grad]
    model._ddp_params_and_buffers_to_ignore = [*frozen, *dict(model.named_buffers())]
    schedule = LambdaLR(tuner.optimiser, lambda step: tuner.rate_share(first + step))
    with TemporaryDirectory() as scratch, torch.random.fork_rng([]):
        config = type(config_kind.__name__, (_AsPlaced, config_kind), {})(
            output_dir=scratch,
            max_steps=tuner.steps - first,
            use_cpu=on_cpu,
            bf16=False,  # the agent's dtype holds
            activation_checkpointing=False,  # the engine does it where memory is short
            pad_to_multiple_of=None,
            router_aux_loss_coef=0.0,
            dataloader_pin_memory=False,
            remove_unused_columns=False,
            save_strategy="no",
            logging_steps=1,
            logging_nan_inf_filter=False,
            disable_tqdm=True,
            report_to="none",
            **settings,
        )
        trainer = type(trainer_kind.__name__, (_OnEngine, trainer_kind), {"tuner": tuner})(
            model=model,
            args=config,
            train_dataset=Dataset.from_dict(dict(columns)),
            processing_class=tuner.agent.adapter.processor,
            optimizers=(tuner.optimiser, schedule),
            callbacks=[_Steps(tuner, figures, after_step)],
            **arguments,
        )
        trainer.accelerator.device_placement = False
        trainer.remove_callback(PrinterCallback)
        trainer.train()


def _forward(score: Scorer, input_ids: Tensor, **_: Any) -> Any:
    """A row of `input_ids` is an answer's number, and then a place for each of its parts."""
    scores, room = score(input_ids[:, 0].tolist()), input_ids.shape[1] - 1

    def padded(rows: Sequence[Tensor]) -> Tensor:
        return torch.stack([pad(row.to(input_ids.device), (0, room - len(row))) for row in rows])

    parts, entropies = zip(*scores, strict=True)
    log_probs, mask = padded(parts), padded([torch.ones_like(row) for row in parts]).bool()
    likely = mask & (log_probs > math.log(0.5))
    return FusedCausalLMOutput(
        log_probs=log_probs, entropy=padded(entropies), label_mask=mask, is_top1=likely
    )


class _AsPlaced:
    """For a config: the model stays on the devices that `--device` gave it."""

    place_model_on_device = False
    n_gpu = 1


class _OnEngine:
    """For a trainer: the engine's dropout-free passes, and its remedies when memory runs out."""

    tuner: Tuner
    accelerator: Any

    def training_step(self, *arguments: Any) -> Any:
        def attempt() -> Any:
            self.tuner.optimiser.zero_grad()
            with self.tuner.at_depth():
                return super(_OnEngine, self).training_step(*arguments)  # type: ignore[misc]

        # One of several processes cannot repeat a step alone.
        return self.tuner.back_off(attempt) if self.accelerator.num_processes == 1 else attempt()

    def _prepare_inputs(self, inputs: Any) -> Any:
        self.tuner.agent.model.eval()
        return super()._prepare_inputs(inputs)  # type: ignore[misc]

    def _send_telemetry(self) -> None:
        """TRL would tell its makers of each training."""


class _Steps(TrainerCallback):
    def __init__(self, tuner: Tuner, figures: Mapping[str, str], after_step: AfterStep) -> None:
        self._tuner, self._figures, self._after_step = tuner, figures, after_step

    def on_log(self, *_: Any, logs: Mapping[str, float], **__: Any) -> None:
        if "loss" not in logs:  # the closing summary
            return
        if not math.isfinite(logs["loss"] + logs["grad_norm"]):
            raise InputError(f"the loss is not finite at step {self._tuner.step}; lower --rate")
        self._tuner.count_step()
        self._after_step({ours: logs[theirs] for theirs, ours in self._figures.items()})
