"""`python -m benchmarks.roofline`: an estimate of each dtype's time on an H100, with no GPU.

Qwen2-VL-7B's own code runs on meta tensors. Each operation is charged the longer of two times at
the H100's peak rates: that of its arithmetic, and that of moving its tensors through memory once.
The host's time is left out. `benchmarks.gpu` measures what this estimates.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from agents.lm.forward_override import forwards_replaced
from agents.vlm.families.qwen import _attend_at_once
from benchmarks.gpu import MOST_SLOWDOWN, config_of
from benchmarks.on_meta import decoder_pass, fused, prepared

aten = torch.ops.aten

FLOP_RATES = {torch.float32: 67e12, torch.bfloat16: 989e12}
BYTE_RATE = 3.35e12
KEYS = 1024  # the most that a token attends to; a block has 512 and its prefix
FRAMES, PATCHES = 64, 18 * 18  # a batch of frames of 256 pixels
DTYPES = ("float32", "split", "bfloat16")
_FREE = (aten.empty, aten.new_empty, aten.empty_like, aten._unsafe_view)


class Clock(TorchDispatchMode):
    """The `seconds` that the operations inside it would take."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds = 0.0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.is_view or func.overloadpacket in _FREE:
            return result
        read = args[1:] if func.overloadpacket in (aten.embedding, aten.copy_) else args
        moved = sum(map(_bytes, filter(torch.is_tensor, tree_leaves((read, result)))))
        arithmetic = 0.0
        if func.overloadpacket in (aten.mm, aten.addmm):
            left = args[func.overloadpacket is aten.addmm]
            arithmetic = 2 * result.numel() * left.shape[1] / FLOP_RATES[left.dtype]
        self.seconds += max(arithmetic, moved / BYTE_RATE)
        return result

    def attention(self, query: Tensor, key: Tensor, *_: Any, **__: Any) -> Tensor:
        """Charges a fused kernel."""
        arithmetic = 4 * query.numel() * min(KEYS, key.shape[2]) / FLOP_RATES[query.dtype]
        self.seconds += max(arithmetic, 2 * (query.nbytes + key.nbytes) / BYTE_RATE)
        return fused(query)


def _bytes(tensor: Tensor) -> int:
    """An expanded tensor is read once."""
    return min(tensor.nbytes, tensor.untyped_storage().nbytes())


@torch.no_grad()
def tower_pass(model: Any, attention: Callable[..., Tensor]) -> None:
    """The tower's blocks and its merger, on a batch of frames."""
    tower = model.model.visual
    width, heads = tower.config.embed_dim, tower.config.num_heads
    states = torch.empty(FRAMES * PATCHES, width, dtype=model.dtype, device="meta")
    angles = torch.empty(len(states), width // heads, device="meta")
    attentions = [block.attn for block in tower.blocks]
    with (
        patch.object(torch.nn.functional, "scaled_dot_product_attention", attention),
        forwards_replaced(attentions, lambda module: partial(_attend_at_once, module, FRAMES)),
    ):
        for block in tower.blocks:
            states = block(states, cu_seqlens=range(FRAMES), position_embeddings=(angles, angles))
        tower.merger(states)


WORK: dict[str, Callable[..., Any]] = {
    "a pass of 8,192 tokens and 800 answers": partial(decoder_pass, tokens=8192, answers=800),
    f"{FRAMES} frames": tower_pass,
    "a pass of 64 tokens, as in writing": partial(decoder_pass, tokens=64, answers=64),
}


def seconds(model: Any, work: Callable[..., Any]) -> float:
    """The estimate for one of `WORK`."""
    with Clock() as clock:
        work(model, attention=clock.attention)
    return clock.seconds


def main() -> int:
    """Print the table. The status is 1 if `split` would miss its aim."""
    models = {dtype: prepared(config_of("7b")[0], dtype) for dtype in DTYPES}
    print(f"| estimated, on an H100 | {' | '.join(DTYPES)} | split / bfloat16 |\n{'|---' * 5}|")
    ratios = []
    for name, work in WORK.items():
        times = {dtype: seconds(model, work) for dtype, model in models.items()}
        ratios.append(times["split"] / times["bfloat16"])
        cells = " | ".join(f"{1000 * time:,.0f} ms" for time in times.values())
        print(f"| {name} | {cells} | {ratios[-1]:.2f} |", flush=True)
    return int(max(ratios) > MOST_SLOWDOWN)


if __name__ == "__main__":
    sys.exit(main())
