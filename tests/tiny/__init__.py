"""Tiny random models with each family's real model and processor classes. Nothing is downloaded."""

import math
from pathlib import Path

import torch
from transformers.pytorch_utils import Conv1D

from tests.tiny.families import BUILDERS
from tests.tiny.text import TEXT_BUILDERS


def build(family="smolvlm", seed=0):
    """A fresh fp32 `(model, processor or tokenizer)`. It leaves the global random stream alone."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model, processor = (BUILDERS | TEXT_BUILDERS)[family]()
        _enliven(model)
    return model.eval().requires_grad_(False), processor


def save(folder, family="smolvlm", seed=0):
    """Write a checkpoint that `agents.load(folder)` opens."""
    for part in build(family, seed):
        part.save_pretrained(folder)
    return Path(folder)


@torch.no_grad()
def _enliven(model):
    """At the default scale attention is uniform, so a wrong position or frame would not show."""
    for module in model.modules():
        if isinstance(module, torch.nn.Linear | torch.nn.Conv2d | torch.nn.Conv3d):
            module.weight.normal_(std=1 / math.sqrt(module.weight[0].numel()))
        if isinstance(module, Conv1D):
            module.weight.normal_(std=1 / math.sqrt(module.nx))
    for name, weight in model.named_parameters():
        if name.endswith("mm_input_projection_weight"):  # Gemma 3 starts it at zero
            weight.normal_(std=1 / math.sqrt(len(weight)))
    model.get_input_embeddings().weight.normal_(std=0.3)
