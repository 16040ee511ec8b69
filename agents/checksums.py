"""Checksums for an agent's identity. They are the same on every machine and device."""

import hashlib
import json
from collections.abc import Mapping
from functools import cache
from typing import Any

import torch
from torch import Tensor

_CHUNK = 2**20


def checksum(value: Any) -> str:
    """Of plain data, whatever the order of its keys. NumPy arrays count as lists."""
    text = json.dumps(value, sort_keys=True, default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _plain(value: Any) -> Any:
    if isinstance(value, set):
        return sorted(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def tensors_checksum(tensors: Mapping[str, Tensor]) -> str:
    """Of every bit and its place. It is summed where the tensors lie, which spares a GPU a copy."""
    sums = {}
    for name, tensor in tensors.items():
        parts = tensor.detach().flatten().split(_CHUNK)
        factors = _factors(tensor.device)
        totals = [(part.float().view(torch.int32) * factors[: len(part)]).sum() for part in parts]
        sums[name] = tuple(tensor.shape), torch.stack(totals).tolist()
    return checksum(sums)


@cache
def _factors(device: torch.device) -> Tensor:
    """Odd, so that modulo 2**64 no change of a single value can vanish."""
    stream = bytearray(hashlib.shake_128().digest(8 * _CHUNK))
    return (torch.frombuffer(stream, dtype=torch.int64) | 1).to(device)
