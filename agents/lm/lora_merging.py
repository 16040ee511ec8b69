"""Merging a peft adapter into a model's weights, so that the model answers as peft's would."""

import warnings
from collections import Counter
from collections.abc import Mapping
from typing import Any

import peft
import torch
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor, nn

from agents.lm.identity import fingerprint, outline


def merge(model: Any, config: Any, weights: Mapping[str, Tensor], dtype: torch.dtype) -> str:
    """Merge in place, and leave the model in `dtype`. Returns the merged weights' fingerprint.

    Each layer is merged in float32 on the CPU, and outlined before it is rounded. So the
    fingerprint is the same in every dtype and on every device.
    """
    wrapped = peft.get_peft_model(model, config)
    needed = set(peft.get_peft_model_state_dict(wrapped, save_embedding_layers=False))
    allowed = set(peft.get_peft_model_state_dict(wrapped, save_embedding_layers=True))
    if odd := sorted((needed - set(weights)) | (set(weights) - allowed)):
        raise ValueError(f"its config and its weights disagree on {odd[0]}")
    peft.set_peft_model_state_dict(wrapped, dict(weights))

    layers: list[Any] = [layer for layer in model.modules() if isinstance(layer, BaseTunerLayer)]
    uses = Counter(weight for _, weight in model.named_parameters(remove_duplicate=False))
    for base in (layer.get_base_layer() for layer in layers):
        # peft's update to one of two tied layers leaves the other alone.
        if uses[getattr(base, "weight", None)] > 1:
            base.weight = nn.Parameter(base.weight.clone(), requires_grad=False)
    outlines: dict[Tensor, bytes] = {}
    for layer in layers:
        base = layer.get_base_layer()
        device = next(base.parameters()).device
        layer.to("cpu", torch.float32).merge(safe_merge=True)
        outlines |= {weight: outline(weight) for weight in base.parameters()}
        base.to(device, dtype)
    with warnings.catch_warnings(action="ignore"):  # that these layers are merged, and untied
        wrapped.merge_and_unload()
    found = fingerprint(model.requires_grad_(False), outlines)
    for weight in filter(Tensor.is_floating_point, model.parameters()):
        weight.data = weight.data.to(dtype)
    return found
