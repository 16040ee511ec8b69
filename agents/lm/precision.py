"""Which parts of a model compute in which dtype. docs/precision.md gives the reasons."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial, update_wrapper
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from agents.lm.decoder_parts import decoder_layers, final_norm
from agents.lm.forward_override import forwards_replaced
from relay_env.errors import InputError, require_choice

NATIVE_VARIABLE = "RELAY_NATIVE_BFLOAT16"
_LARGEST = 1e17  # a norm sums thousands of squares, and float32 ends at 3e38


def has_native_bfloat16(device: torch.device) -> bool:
    """Where it has to be emulated, bfloat16 is several times slower than float32."""
    if stated := os.environ.get(NATIVE_VARIABLE):
        require_choice(NATIVE_VARIABLE, stated, ("0", "1"))
        return stated == "1"
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    # Every CPU with AMX has this too. The public `get_capabilities` is missing in older releases.
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def resolve_dtype(name: str, devices: Iterable[torch.device]) -> Any:
    """The dtype that `auto` stands for on these devices. Any other name stands for itself."""
    if name != "auto":
        return name
    return "mixed" if all(map(has_native_bfloat16, devices)) else "float32"


def weights_dtype(name: str) -> torch.dtype:
    """How the weights are held under a resolved dtype."""
    dtype: torch.dtype = getattr(torch, "float32" if name == "mixed" else name)
    return dtype


def dtype_name(model: Any) -> str:
    """The resolved dtype of a prepared model."""
    return "mixed" if model.tower_in_bfloat16 else str(model.dtype).removeprefix("torch.")


def or_halve(dtype: torch.dtype) -> str:
    """The end of a list of remedies for a lack of memory, given the weights' dtype."""
    cost = "which halves the memory, but can round margins by more than an edit moves them"
    return f", or --dtype bfloat16, {cost}" if dtype == torch.float32 else ""


def prepare(model: Any, dtype: str) -> None:
    """Give the model a float32 read-out and true float32 products, in place and for every caller.

    Under `mixed`, the vision tower's products are taken in bfloat16. Its weights stay as they are.
    A text model under `mixed` answers in float32, and only learns with bfloat16 products.
    """
    tower = model.get_encoder("image")  # the model itself, if it has no tower
    mixed = dtype == "mixed" and (tower is not model or not hasattr(model.config, "vision_config"))
    if mixed and model.dtype != torch.float32:
        raise InputError(f"the dtype mixed needs a model loaded in float32, not in {model.dtype}")
    if not hasattr(model, "tower_in_bfloat16"):
        model.tower_in_bfloat16 = mixed
        _wrap(model, partial(_exactly, model))
        if tower is not model:
            _wrap(tower, partial(_as_tower, model))
        for module in (final_norm(model), model.get_output_embeddings()):
            if module is not None:
                _wrap(module, partial(_in_float32, module))
    elif dtype != "auto" and mixed != model.tower_in_bfloat16:
        raise InputError(
            f"another agent runs this model in {dtype_name(model)}; load it again for {dtype}"
        )


def _wrap(module: Any, around: Callable[..., Any]) -> None:
    """A pair of hooks would not do: an interrupt skips the second, and leaves its state behind."""
    module.forward = update_wrapper(partial(around, module.forward), module.forward)


@contextmanager
def full_products(device: torch.device) -> Iterator[None]:
    """Turns off TF32 and autocast, which a program or a container may have on for its own work."""
    backends: Any = torch.backends
    kernels = (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul)
    with ExitStack() as stack:
        for kernel in kernels:
            stack.callback(setattr, kernel, "fp32_precision", kernel.fp32_precision)
            kernel.fp32_precision = "ieee"
        stack.enter_context(torch.autocast(device.type, enabled=False))
        yield


def _exactly(model: Any, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with full_products(model.device):
        return forward(*args, **kwargs)


def _as_tower(model: Any, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not model.tower_in_bfloat16:
        return forward(*args, **kwargs)
    with torch.autocast(model.device.type, torch.bfloat16):
        return _floats(forward(*args, **kwargs))


def _in_float32(module: Any, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The float32 weights are copies made for this call, since the embeddings may share them."""
    own = module._parameters
    module._parameters = _floats(own)
    try:
        return forward(*_floats(args), **kwargs)
    finally:
        module._parameters = own


def _floats(tree: Any) -> Any:
    return tree_map_only(Tensor, lambda x: x.float() if x.is_floating_point() else x, tree)


@contextmanager
def widened(model: Any) -> Iterator[None]:
    """The model computes in float32. Its decoder layers are widened in turn, so that it fits."""
    layers = decoder_layers(model)
    inside = {weight for layer in layers for weight in layer.parameters()}
    with ExitStack() as stack:
        stack.callback(setattr, model, "tower_in_bfloat16", model.tower_in_bfloat16)
        model.tower_in_bfloat16 = False
        stack.enter_context(_widened(w for w in model.parameters() if w not in inside))
        stack.enter_context(forwards_replaced(layers, _widening))
        yield


def _widening(layer: Any) -> Callable[..., Any]:
    return update_wrapper(partial(_layer_in_float32, layer, layer.forward), layer.forward)


def _layer_in_float32(layer: Any, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with _widened(layer.parameters()):
        return forward(*args, **kwargs)


def _widened(weights: Iterable[nn.Parameter]) -> AbstractContextManager[Any]:
    """From 16 bits to 32 and back loses nothing, so no copy is kept."""

    def cast(weight: nn.Parameter, dtype: torch.dtype) -> None:
        weight.data = weight.data.to(dtype)

    with ExitStack() as stack:
        for weight in (w for w in weights if w.dtype in (torch.bfloat16, torch.float16)):
            stack.callback(cast, weight, weight.dtype)
            cast(weight, torch.float32)
        return stack.pop_all()


@contextmanager
def refusing_overflow(model: Any) -> Iterator[None]:
    """Raises, on leaving, if a value in the decoder was not finite or too large to normalise.

    The logits would not show it: a norm whose sum of squares overflows gives zeros.
    """
    peaks: dict[torch.device, list[Tensor]] = defaultdict(list)

    def watch(_: nn.Module, args: tuple[Tensor, ...]) -> None:
        peaks[args[0].device] += args[0].aminmax()

    with ExitStack() as stack:
        for module in model.get_decoder().modules():
            if "Norm" in type(module).__name__:
                stack.enter_context(module.register_forward_pre_hook(watch))
        yield
    if not all(torch.stack(own).float().abs().max() < _LARGEST for own in peaks.values()):
        raise overflow(model)


def overflow(model: Any) -> InputError:
    """The error for values that have left the range of the model's dtype."""
    wider = ", or a dtype other than float16" if model.dtype == torch.float16 else ""
    return InputError(f"the model's values overflowed or are NaN; use a weaker edit{wider}")
