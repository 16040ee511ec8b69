"""`python -m benchmarks.roofline`: an estimate of each dtype's time on an H100, with no GPU.

Qwen2-VL-7B's own code runs on meta tensors. Each operation is charged the longer of two times at
the H100's peak rates: that of its arithmetic, and that of moving its tensors through memory once.
`benchmarks.gpu` measures what this estimates.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import tyro
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from agents.lm.families.qwen import attending_at_once
from benchmarks.gpu import MOST_SLOWDOWN, config_of
from benchmarks.hollow import hollow_agent
from benchmarks.on_meta import decoder_pass, fused, prepared
from eval.core.options import RunOptions
from eval.report.publishing import publish
from eval.studies.card.options import preset
from eval.studies.card.study import card

aten = torch.ops.aten

FLOP_RATES = {torch.float32: 67e12, torch.bfloat16: 989e12}
BYTE_RATE = 3.35e12
TOKENS = 8192  # in a full pass
KEYS = 1024  # the most that a token attends to; a block has 512 and its prefix
FRAMES, PATCHES = 64, 18 * 18  # a batch of frames of 256 pixels
LOOP_TOKENS, LOOP_FRAMES = 117_959, 675  # as `benchmarks.host` counts them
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
    with (
        patch.object(torch.nn.functional, "scaled_dot_product_attention", attention),
        attending_at_once(tower, FRAMES),
    ):
        for block in tower.blocks:
            states = block(states, cu_seqlens=range(FRAMES), position_embeddings=(angles, angles))
        tower.merger(states)


WORK: dict[str, Callable[..., Any]] = {
    f"a pass of {TOKENS:,} tokens and 800 answers": partial(
        decoder_pass, tokens=TOKENS, answers=800
    ),
    f"{FRAMES} frames": tower_pass,
    "a pass of 64 tokens, as in writing": partial(decoder_pass, tokens=64, answers=64),
}


def seconds(model: Any, work: Callable[..., Any]) -> float:
    """The estimate for one of `WORK`."""
    with Clock() as clock:
        work(model, attention=clock.attention)
    return clock.seconds


def card_estimate(token: float, frame: float, least: float) -> str:
    """Runs `relay card` on a hollow model, and charges its work at these seconds for each.

    The sum assumes that the host and the GPU never work at once. `least` is added for each pass.
    """
    agent, start = hollow_agent(frames=4), time.process_time()
    with (
        tempfile.TemporaryDirectory(prefix="relay-") as folder,
        patch.object(torch.nn.functional, "scaled_dot_product_attention", _cheap_attention),
    ):
        options = preset("standard", "hollow", run=RunOptions(out=Path(folder), batch_size=128))
        publish(card(options, agent=agent))
    assert agent.engine
    host, counts = time.process_time() - start, agent.engine.counts
    device = counts["tokens"] * token + counts["frames"] * frame + counts["passes"] * least
    work = ", ".join(f"{counts[name]:,} {name}" for name in ("tokens", "frames", "passes"))
    return f"relay card in split: {work}; H100 {device:.0f} s (estimated), host {host:.0f} s"


def _cheap_attention(query: Tensor, key: Tensor, value: Tensor, *_: Any, **__: Any) -> Tensor:
    """No width makes the real one cheap. This one still gives each prompt its own activations."""
    return query + value.mean()


def main(whole_card: bool = False) -> int:
    """Print the estimates. The status is 1 if `split` would miss its aim in closed loop.

    Args:
        whole_card: Also estimate `relay card`, which takes a few minutes.
    """
    models = {dtype: prepared(config_of("7b")[0], dtype) for dtype in DTYPES}
    print(f"| estimated, on an H100 | {' | '.join(DTYPES)} | split / bfloat16 |\n{'|---' * 5}|")
    rows = {
        name: np.array([seconds(model, work) for model in models.values()])
        for name, work in WORK.items()
    }
    long_pass, frames, short_pass = rows.values()
    token, frame = long_pass / TOKENS, frames / FRAMES
    loop = rows["the closed loop of benchmarks.host"] = LOOP_TOKENS * token + LOOP_FRAMES * frame
    split, rounded = DTYPES.index("split"), DTYPES.index("bfloat16")
    for name, times in rows.items():
        cells = " | ".join(f"{1000 * spent:,.1f} ms" for spent in times)
        print(f"| {name} | {cells} | {times[split] / times[rounded]:.2f} |", flush=True)
    if whole_card:
        print(card_estimate(token[split], frame[split], short_pass[split]))
    return int(loop[split] / loop[rounded] > MOST_SLOWDOWN)


if __name__ == "__main__":
    sys.exit(tyro.cli(main, prog="python -m benchmarks.roofline"))
