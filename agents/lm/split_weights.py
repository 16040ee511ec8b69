"""Weights that are float32 to a model's code, and take 16 bits in memory: the dtype `split`.

No model's code has to know of them. Code that casts an input to its weight's dtype leaves it in
float32, autograd's products for the backward pass are split like the forward ones, and peft puts
float32 adapters beside them. An operation that is not handled here gets a float32 copy.
"""

from collections import defaultdict
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from agents.lm.split_products import split_product
from relay_env.errors import InputError

aten = torch.ops.aten

_NARROW = (torch.bfloat16, torch.float16)
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_LOOKUPS = {aten.embedding.default, aten.index.Tensor, aten.index_select.default}
_SET_DATA = Tensor.data.__set__  # type: ignore[attr-defined]
_READ_ONLY = (
    "under the dtype split, weights cannot be changed, cast or moved; load the model with "
    "dtype='float32' for that"
)


class SplitWeight(Tensor):
    """A read-only float32 tensor whose values are those of `stored`, which has 16 bits for each."""

    stored: Tensor

    def __new__(cls, stored: Tensor) -> "SplitWeight":
        with torch.inference_mode(stored.is_inference()):  # a view must be of its base's kind
            weight = Tensor._make_wrapper_subclass(
                cls, stored.shape, stored.stride(), dtype=torch.float32, device=stored.device
            )
        weight.stored = stored
        return weight

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"SplitWeight({self.stored!r})"

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            if func is nn.functional.linear:
                return _linear(*args, **(kwargs or {}))
            if func in (Tensor.numpy, Tensor.tolist):
                return func(*_widened(args), **(kwargs or {}))
            if func == _SET_DATA and args[0] is not args[1]:  # `Module.to` sets it to itself
                raise InputError(_READ_ONLY)
            return func(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, weights = kwargs or {}, [isinstance(arg, cls) for arg in args]
        # Under inference mode, operations such as `matmul` arrive that are made of those below.
        if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        if func.is_view and func is not aten.view.dtype:
            return tree_map_only(Tensor, cls, func(args[0].stored, *args[1:], **kwargs))
        if func in _LOOKUPS and weights[0]:
            return func(args[0].stored, *args[1:], **kwargs).float()
        if func is aten.mm.default and weights == [False, True]:
            return split_product(args[0], args[1].stored)
        if func is aten.addmm.default and weights == [False, False, True] and not kwargs:
            return split_product(args[1], args[2].stored).add_(args[0])  # GPT-2's Conv1D
        if func is aten._grouped_mm.default and weights == [False, True, False]:
            return _by_expert(args[0], args[1].stored, args[2])
        if (func._schema.is_mutable and weights[0]) or isinstance(kwargs.get("out"), cls):
            raise InputError(_READ_ONLY)
        return func(*_widened(args), **_widened(kwargs))


def _widened(tree: Any) -> Any:
    return tree_map_only(SplitWeight, lambda weight: weight.stored.float(), tree)


def _linear(input: Tensor, weight: Any, bias: Tensor | None = None) -> Tensor:
    """Without gradients it goes straight to the product, which spares the host two dispatches."""
    rows = input.reshape(-1, input.shape[-1])
    recorded = torch.is_grad_enabled() and (rows.requires_grad or weight.requires_grad)
    if recorded or not isinstance(weight, SplitWeight):
        product = torch.mm(rows, weight.t())
    else:
        product = split_product(rows, weight.stored.t())
    if bias is not None:
        product += bias
    return product.view(*input.shape[:-1], product.shape[1])


def _by_expert(x: Tensor, experts: Tensor, ends: Tensor) -> Tensor:
    """Rows of `x` up to `ends[0]` times the first expert's weight, and so on. Later rows give 0."""
    product = x.new_zeros(len(x), experts.shape[-1])
    for expert, (start, end) in enumerate(pairwise([0, *ends.tolist()])):
        if end > start:
            product[start:end] = split_product(x[start:end], experts[expert])
    return product


def narrow(model: nn.Module) -> int:
    """Make the model a float32 one whose matrices are held in 16 bits, in place.

    Nothing is rounded: a matrix that 16 bits cannot hold is held in float32, as vectors and
    convolutions are. Returns how many weights such matrices have.
    """
    holders = defaultdict(list)  # tied weights stay tied
    for module in model.modules():
        for name, weight in module.named_parameters(recurse=False, remove_duplicate=False):
            if weight.is_floating_point():
                holders[weight].append((module, name))
        for name, buffer in list(module.named_buffers(recurse=False, remove_duplicate=False)):
            if buffer.dtype in _NARROW:
                setattr(module, name, buffer.float())
    inexact = 0
    while holders:  # each old weight is freed before the next one is copied
        weight, places = holders.popitem()
        is_matrix = weight.ndim > 1 and not isinstance(places[0][0], _CONVOLUTIONS)
        stored = _in_16_bits(weight.detach()) if is_matrix else None
        if is_matrix and stored is None:
            inexact += weight.numel()
        value = weight.detach().float() if stored is None else SplitWeight(stored)
        weight = nn.Parameter(value, weight.requires_grad)
        for module, name in places:
            setattr(module, name, weight)
    return inexact


def _in_16_bits(weight: Tensor) -> Tensor | None:
    if weight.dtype in _NARROW:
        return weight.contiguous()
    roundings = (weight.to(dtype).contiguous() for dtype in _NARROW)
    return next((rounded for rounded in roundings if bool((rounded == weight).all())), None)


def weight_bytes(model: nn.Module) -> int:
    """What the model's weights and buffers take in memory, in any dtype."""
    tensors = [*model.parameters(), *model.buffers()]
    return sum(getattr(tensor, "stored", tensor).nbytes for tensor in tensors)
