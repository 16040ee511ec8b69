"""Products of float32 activations and 16-bit weights, about as exact as float32's own.

The activations are split into two 16-bit pieces, a rounding and its remainder. Tensor cores
multiply both by the weights, and sum in float32. docs/precision.md has the errors.
"""

import math
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cache

import torch
from torch import Tensor

from relay_env.context import set_to

_FLOAT16_TOP = 2.0**14  # where a row's largest value is put; float16 ends at 65,504
# A CPU is quicker on blocks, which stay in its cache and need no fresh pages.
_WIDENED_AT_ONCE, _ROUNDED_AT_ONCE = 2**20, 2**16
# With many rows, the second product is added inside its kernel, which spares a trip through memory.
# With few, reading the weights once counts for more. torch 2.9 cannot add to a float32 result.
_MANY_ROWS = 256 if torch.__version__ >= "2.10" else math.inf

_splitting = ContextVar("splitting", default=True)


@cache
def has_split_kernel(device: torch.device) -> bool:
    """Whether torch multiplies 16-bit matrices into a float32 result on this device.

    NVIDIA's GPUs do from the A100 on. Meta tensors stand in for them, where bytes are counted.
    """
    if device.type == "cuda":
        return torch.version.hip is None and torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "meta"


def unsplit() -> AbstractContextManager[None]:
    """Inside, products are plain float32 ones, with the weights widened a block at a time."""
    return set_to(_splitting, False)


def split_product(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight` in float32, with no gradients. Other devices round `x` as a GPU does.

    Args:
        x: (rows, inputs), in float32.
        weight: (inputs, outputs), in bfloat16 or float16.
    """
    if not _splitting.get():
        return _widened_product(x, weight)
    if weight.dtype == torch.bfloat16:
        return _product_of_pieces(x, weight)
    # float16 has too narrow a range for activations, so each row is scaled into it.
    scale = (x.abs().amax(1, keepdim=True) / _FLOAT16_TOP).clamp_(min=torch.finfo(x.dtype).tiny)
    return _product_of_pieces(x / scale, weight).mul_(scale)


def _product_of_pieces(x: Tensor, weight: Tensor) -> Tensor:
    if not has_split_kernel(x.device):
        return _widened_product(_sum_of_pieces(x, weight.dtype), weight)
    pieces = weight.new_empty(2, *x.shape)
    high, low = pieces.unbind()
    torch.sub(x, high.copy_(x), out=low)
    if len(x) >= _MANY_ROWS:
        product = torch.mm(low, weight, out_dtype=torch.float32)
        return torch.addmm(product, high, weight, out_dtype=torch.float32, out=product)
    halves = torch.mm(pieces.flatten(0, 1), weight, out_dtype=torch.float32)
    return torch.add(*halves.unflatten(0, (2, len(x))).unbind())


def _sum_of_pieces(x: Tensor, dtype: torch.dtype) -> Tensor:
    """What the two pieces keep of `x`, in float32."""
    total = torch.empty_like(x)
    rows = -(-_ROUNDED_AT_ONCE // x.shape[1]) if x.is_cpu else max(1, len(x))
    for block, high in zip(x.split(rows), total.split(rows), strict=True):
        high.copy_(block.to(dtype))
        high += (block - high).to(dtype)
    return total


def _widened_product(x: Tensor, weight: Tensor) -> Tensor:
    if weight.numel() <= _WIDENED_AT_ONCE:
        return torch.mm(x, weight.float())
    product, columns = x.new_empty(len(x), weight.shape[1]), -(-_WIDENED_AT_ONCE // len(weight))
    for block, out in zip(weight.split(columns, 1), product.split(columns, 1), strict=True):
        torch.mm(x, block.float(), out=out)
    return product
