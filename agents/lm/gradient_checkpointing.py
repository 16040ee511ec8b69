"""Keeping a learning step within memory, by computing activations again instead of storing them.

A 7B decoder stores about 10 MB for each token. There are three remedies, each slower than the last:
store no pack, and redo each when its gradient is due; inside it, redo each MLP too; halve the
packs. The first two change no number.
"""

import logging
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from agents.lm.devices import if_it_fits
from agents.lm.forward_override import forwards_replaced
from agents.noise import MemoryRanOutError

T = TypeVar("T")

STORE, REDO_PACKS, REDO_MLPS, _LAST = 0, 1, 2, 7
_PACK_TOKENS = 1024
_SHARE = 0.5  # of the free memory; gradients, caches and the estimate's error need the rest

_least: ContextVar[int] = ContextVar("least_thrift", default=STORE)
_log = logging.getLogger(__name__)


class BackOff:
    """Runs learning steps. One that runs out of memory is tried again with the next remedy, which
    then stays. A step must change nothing before its gradients are known."""

    def __init__(self) -> None:
        self.thrift = STORE

    def __call__(self, step: Callable[[], T]) -> T:
        while True:
            token = _least.set(self.thrift)
            try:
                if done := if_it_fits(lambda: [step()]):
                    return done[0]
            finally:
                _least.reset(token)
            if self.thrift == _LAST:
                raise MemoryRanOutError(
                    "memory ran out while learning from a single prompt; use fewer or smaller "
                    "frames, more GPUs, or --dtype bfloat16"
                )
            self.thrift += 1
            _log.warning("Memory ran out; learning goes on with fewer activations stored")


def pack_tokens() -> int:
    """The budget of a pack that keeps its gradients."""
    return _PACK_TOKENS >> max(0, _least.get() - REDO_MLPS)


def thrift_for(layers: Sequence[Any], lengths: Sequence[int], free: int, casts: bool) -> int:
    """The first remedy under which packs of these lengths should fit.

    A token is taken to store each linear map's input and output. With `casts`, a pack also stores
    a bfloat16 copy of the weights.
    """
    maps = [weight for layer in layers for weight in layer.parameters() if weight.ndim > 1]
    per_token = sum(sum(weight.shape[-2:]) * weight.element_size() for weight in maps)
    per_pack = 2 * sum(weight.numel() for weight in maps) * casts
    sizes = [length * per_token + per_pack for length in lengths]
    wanted = (sum(sizes) > _SHARE * free) + (max(sizes) > _SHARE * free)
    return max(wanted, _least.get())


def _checkpointed(module: Any) -> Callable[..., Any]:
    return partial(checkpoint, module.forward, use_reentrant=False)


def run_packs(
    layers: Sequence[Any], packs: Sequence[Callable[[], Tensor]], thrift: int
) -> list[Tensor]:
    """What each pack gives. Where packs are redone, their gradients add up one pack at a time."""
    if thrift == STORE or not torch.is_grad_enabled():
        return [pack() for pack in packs]
    mlps = [layer.mlp for layer in layers if thrift >= REDO_MLPS and hasattr(layer, "mlp")]

    def run(pack: Callable[[], Tensor]) -> Tensor:
        with forwards_replaced(mlps, _checkpointed):
            return pack()

    return [checkpoint(run, pack, use_reentrant=False) for pack in packs]
