"""Which parts of a model compute in which dtype. docs/precision.md gives the reasons."""

import logging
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
from agents.lm.split_products import has_split_kernel, unsplit
from agents.lm.split_weights import narrow
from relay_env.errors import InputError, require_choice

NATIVE_VARIABLE = "RELAY_NATIVE_BFLOAT16"
_LARGEST = 1e17  # a norm sums thousands of squares, and float32 ends at 3e38
_PEAKS_KEPT = 1024

_log = logging.getLogger(__name__)

# On a CPU, oneDNN and torch keep a kernel for each shape of a bfloat16 product, and every pack has
# a new length. Their usual 1024 kernels take over 3 GB.
for _variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(_variable, "64")


def resolve_dtype(name: str, devices: Iterable[torch.device]) -> Any:
    """The dtype that `auto` stands for on these devices. Any other name stands for itself."""
    if name != "auto":
        return name
    if stated := os.environ.get(NATIVE_VARIABLE):
        require_choice(NATIVE_VARIABLE, stated, ("0", "1"))
    native = stated == "1" if stated else all(map(has_split_kernel, devices))
    return "split" if native else "float32"


def weights_dtype(name: str) -> torch.dtype:
    """The dtype of the weights under a resolved dtype, as the model's own code sees them."""
    dtype: torch.dtype = getattr(torch, "float32" if name in ("split", "mixed") else name)
    return dtype


def dtype_name(model: Any) -> str:
    """The resolved dtype of a prepared model."""
    if model.is_split:
        return "split"
    return "mixed" if model.tower_in_bfloat16 else str(model.dtype).removeprefix("torch.")


def or_halve(dtype: torch.dtype) -> str:
    """The end of a list of remedies for a lack of memory, given the weights' dtype."""
    if dtype != torch.float32:
        return ""
    return (
        ". A 16-bit checkpoint's weights take half the memory under --dtype split, with the same "
        "answers. --dtype bfloat16 halves everything, but can round margins by more than an edit "
        "moves them"
    )


def prepare(model: Any, dtype: str) -> None:
    """Give the model a float32 read-out and true float32 products, in place and for every caller.

    Under `split`, it becomes a float32 model whose matrices take 16 bits where that is exact.
    Under `mixed`, the vision tower's products are taken in bfloat16. Its weights stay as they are.
    A text model under `mixed` answers in float32, and only learns with bfloat16 products.
    """
    tower = model.get_encoder("image")  # the model itself, if it has no tower
    mixed = dtype == "mixed" and (tower is not model or not hasattr(model.config, "vision_config"))
    split = dtype == "split" and not hasattr(model, "hf_quantizer")  # it has products of its own
    if mixed and model.dtype != torch.float32:
        raise InputError(f"the dtype mixed needs a model loaded in float32, not in {model.dtype}")
    if not hasattr(model, "tower_in_bfloat16"):
        model.tower_in_bfloat16, model.is_split = mixed, split
        if split and (inexact := narrow(model)):
            share = 100 * inexact / model.num_parameters()
            _log.warning("%.3g%% of the weights are not exact in 16 bits, and stay float32", share)
        _wrap(model, partial(_exactly, model))
        if tower is not model:
            _wrap(tower, partial(_as_tower, model))
        for module in (final_norm(model), model.get_output_embeddings()):
            if module is not None and not split:
                _wrap(module, partial(_in_float32, module))
    elif dtype != "auto" and (mixed, split) != (model.tower_in_bfloat16, model.is_split):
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
    cuda, cudnn, mkldnn = backends.cuda, backends.cudnn, backends.mkldnn
    # A setting reads as its parent's unless it has a value of its own. With parents first, only
    # such values are changed and put back, so what was inherited stays inherited.
    settings = (backends, cudnn, mkldnn, cuda.matmul, cudnn.conv, mkldnn.matmul, mkldnn.conv)
    with ExitStack() as stack:
        for setting in settings:
            if (before := setting.fp32_precision) != "ieee":
                stack.callback(setattr, setting, "fp32_precision", before)
                setting.fp32_precision = "ieee"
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
    parameters = module._parameters
    module._parameters = _floats(parameters)
    try:
        return forward(*_floats(args), **kwargs)
    finally:
        module._parameters = parameters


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
        stack.enter_context(unsplit())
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
        seen = peaks[args[0].device]
        seen += args[0].aminmax()
        if len(seen) > _PEAKS_KEPT:  # a long reply would leave millions
            seen[:] = torch.stack(seen).aminmax()

    with ExitStack() as stack:
        for module in model.get_decoder().modules():
            if "Norm" in type(module).__name__:
                stack.enter_context(module.register_forward_pre_hook(watch))
        yield
    if not all(torch.stack(sizes).float().abs().max() < _LARGEST for sizes in peaks.values()):
        raise overflow(model)


def overflow(model: Any) -> InputError:
    """The error for values that have left the range of the model's dtype."""
    wider = ", or a dtype other than float16" if model.dtype == torch.float16 else ""
    return InputError(f"the model's values overflowed or are NaN; use a weaker edit{wider}")
