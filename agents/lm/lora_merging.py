"""Merging a peft adapter into a model's weights, so that the model answers as peft's would.

Merged weights are not exact in 16 bits. So under the dtype `split`, a plain LoRA stays a float32
branch beside its layer, and a layer with any other kind of adapter is held in float32.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import peft
import torch
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor, nn

from agents.lm.identity import fingerprint, outline
from agents.lm.precision import weights_dtype


def merge(model: Any, config: Any, weights: Mapping[str, Tensor], dtype: str) -> str:
    """Merge in place, for a resolved `dtype`. Returns the merged weights' fingerprint.

    Each layer is merged in float32 on the CPU, and outlined before it is rounded. So the
    fingerprint is the same in every dtype and on every device.
    """
    split, start = dtype == "split", getattr(config, "init_lora_weights", True)
    if split and start not in (True, False, "gaussian"):  # such as PiSSA, which rewrites the base
        model.float()
    if split and getattr(config, "ensure_weight_tying", False):  # a later cast would undo its ties
        model.get_input_embeddings().float()
    wrapped = peft.get_peft_model(model, config)
    needed = set(peft.get_peft_model_state_dict(wrapped, save_embedding_layers=False))
    allowed = peft.get_peft_model_state_dict(wrapped, save_embedding_layers=True)
    if odd := sorted((needed - set(weights)) | (set(weights) - set(allowed))):
        raise ValueError(f"its config and its weights disagree on {odd[0]}")
    overwritten = {allowed[name].data_ptr() for name in weights}
    for weight in filter(Tensor.is_floating_point, model.parameters()):
        if weight.data_ptr() in overwritten:  # 16 bits would round the adapter's own tensors
            weight.data = weight.data.float()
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
        unmerged = base.weight.data.clone() if split and _is_plain_lora(layer) else None
        layer.to("cpu", torch.float32).merge(safe_merge=True)
        outlines |= {weight: outline(weight) for weight in base.parameters()}
        if unmerged is None:
            base.to(device, weights_dtype(dtype))
        else:
            base.weight.data = unmerged
            _add_branch(base, layer)
            base.to(device)
    with warnings.catch_warnings(action="ignore"):  # that these layers are merged, and untied
        wrapped.merge_and_unload()
    checksum = fingerprint(model.requires_grad_(False), outlines)
    if not split:
        for weight in filter(Tensor.is_floating_point, model.parameters()):
            weight.data = weight.data.to(weights_dtype(dtype))
    return checksum


def _is_plain_lora(layer: Any) -> bool:
    """Whether all that the layer adds to a linear map is `scaling * B A x`."""
    is_linear = type(layer) is peft.tuners.lora.Linear
    return is_linear and not layer.lora_variant and not any(layer.lora_bias.values())


def _add_branch(base: Any, layer: Any) -> None:
    [name] = layer.active_adapters
    base.register_buffer("lora_down", layer.lora_A[name].weight.detach().T)
    base.register_buffer("lora_up", layer.scaling[name] * layer.lora_B[name].weight.detach().T)
    base.forward = partial(_with_branch, base, base.forward)


def _with_branch(base: Any, forward: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    output = forward(x)
    rows = x.to(output.device).flatten(0, -2) @ base.lora_down
    return output.flatten(0, -2).addmm(rows, base.lora_up).view_as(output)
