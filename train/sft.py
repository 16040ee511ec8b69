"""Supervised tuning: plain cross-entropy on the right answers, and on given chains of thought."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from trl import SFTConfig, SFTTrainer

from train import processes
from train.examples import Example
from train.lora import Tuner
from train.policy import Answer, Policy, Scores
from train.trl_bridge import AfterStep, run_trainer


def sft(tuner: Tuner, policy: Policy, examples: Sequence[Example], after_step: AfterStep) -> None:
    """Go on from the tuner's step. `examples` are those of all its steps, in order."""
    size = len(examples) // tuner.steps

    def answer(number: int) -> Answer:
        example = examples[number]
        return policy.taught(example.request(policy.agent), example.right, example.reasoning)

    def collate(rows: Sequence[Mapping[str, int]]) -> dict[str, Tensor]:
        numbers = torch.tensor([[row["example"]] for row in rows])
        ids = numbers.repeat(1, 1 + max(answer(row["example"]).length for row in rows))
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}

    def score(numbers: Sequence[int]) -> list[Scores]:
        return policy.scores(list(map(answer, numbers)), among_options=False)

    run_trainer(
        *(SFTTrainer, SFTConfig, tuner, score),
        columns={"example": range(tuner.step * size, len(examples))},
        settings={
            "per_device_train_batch_size": size // processes.count(),
            "train_sampling_strategy": "sequential",
            "dataset_kwargs": {"skip_prepare_dataset": True},
        },
        figures={"loss": "loss", "mean_token_accuracy": "accuracy"},
        after_step=after_step,
        data_collator=collate,
    )
