"""`python -m benchmarks.memory`: the bytes of answering at 32B, and of learning at 7B to 8B.

They are counted on meta tensors. While learning, each family's decoder has LoRA on every map, which
stores more than a learned subspace does. The prompts share nothing.
"""

import sys
import weakref
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import peft
import torch
import transformers
import tyro
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from agents.lm.engine import ACCELERATOR_BUDGET
from agents.lm.gradient_checkpointing import STORE, run_packs, thrift_for
from agents.lm.prefix_cache import taken
from agents.lm.split_weights import narrow, weight_bytes
from benchmarks.on_meta import decoder_pass, prepared, qwen_32b

H100, GB = 80 * 10**9, 10**9
CACHES = 2 * 2**31  # the engine's, of frames and of prefixes


class Sizes(NamedTuple):
    """A text decoder's model type and sizes, and the weights of its vision tower."""

    kind: str
    layers: int
    hidden: int
    intermediate: int
    heads: int
    key_heads: int
    head: int
    vocabulary: int
    tower: float = 0.0


FAMILIES = {
    "Qwen2-VL-7B, Qwen2.5-VL-7B": Sizes("qwen2", 28, 3584, 18944, 28, 4, 128, 152064, 0.68e9),
    "Qwen3-VL-8B": Sizes("qwen3", 36, 4096, 12288, 32, 8, 128, 151936, 0.58e9),
    "InternVL3-8B": Sizes("qwen2", 28, 3584, 18944, 28, 4, 128, 151674, 0.33e9),
    "LLaVA-NeXT-Video-7B": Sizes("llama", 32, 4096, 11008, 32, 32, 128, 32064, 0.33e9),
    "Idefics3-8B, Llama-3-8B": Sizes("llama", 32, 4096, 14336, 32, 8, 128, 128259, 0.44e9),
    "Gemma at 8B": Sizes("gemma3_text", 38, 3584, 14336, 16, 8, 256, 262208, 0.42e9),
    "Pythia-6.9B": Sizes("gpt_neox", 32, 4096, 16384, 32, 32, 128, 50432),
}


@dataclass(frozen=True)
class Options:
    """Count the bytes. The status is 1 if a model would not fit in 80 GB in `dtype`."""

    dtype: Literal["split", "float32"] = "split"
    packs: int = 16
    tokens: int = 1400
    """In each pack. A prompt with one frame of LLaVA-NeXT-Video, the costliest, has about 1,300."""
    written: int = 1
    """The tokens that are scored: 1 for an answer, and up to 1,024 for chains of thought."""


class Tally(TorchDispatchMode):
    """The most bytes that the tensors made inside it hold at one time."""

    def __init__(self, existing: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self.now = self.peak = 0
        self._known = weakref.WeakSet(map(_storage, existing))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            if (storage := _storage(tensor)) not in self._known:
                self._known.add(storage)
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, size: int) -> None:
        self.now += size
        self.peak = max(self.peak, self.now)


def _storage(tensor: torch.Tensor) -> Any:
    return getattr(tensor, "stored", tensor).untyped_storage()


def answering_bytes(model: Any, tokens: int = ACCELERATOR_BUDGET) -> int:
    """Beyond the weights: a pass with an answer for every tenth token, all of it new prefixes."""
    prefixes: Any = [range(64)] * (tokens // 64)
    with Tally([*model.parameters(), *model.buffers()]) as tally:
        _logprobs, cache = decoder_pass(model, tokens, tokens // 10)
        deque(taken(cache, prefixes, 0), maxlen=0)  # those that are kept count as CACHES
    return tally.peak


def model_of(sizes: Sizes, dtype: str = "float32") -> Any:
    """A text decoder on meta tensors, with LoRA."""
    config = transformers.AutoConfig.for_model(
        sizes.kind,
        num_hidden_layers=sizes.layers,
        hidden_size=sizes.hidden,
        intermediate_size=sizes.intermediate,
        num_attention_heads=sizes.heads,
        num_key_value_heads=sizes.key_heads,
        head_dim=sizes.head,
        vocab_size=sizes.vocabulary,
    )
    with torch.device("meta"):
        stored = torch.bfloat16 if dtype == "split" else torch.float32
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=stored)
        if dtype == "split":
            narrow(model)
        peft.inject_adapter_in_model(peft.LoraConfig(r=8, target_modules="all-linear"), model)
    return model.eval()


def step_bytes(model: Any, packs: int, tokens: int, thrift: int, written: int = 1) -> int:
    """Beyond the weights. Meta tensors attend without a fused kernel, which stores more."""
    ids = torch.zeros(1, tokens, dtype=torch.int64, device="meta")
    mask = torch.zeros(1, 1, tokens, tokens, device="meta")

    def pack() -> torch.Tensor:
        given = {"attention_mask": mask, "position_ids": ids, "logits_to_keep": written}
        logits = model(ids, **given, cache=transformers.DynamicCache(), use_cache=True).logits
        return logits.log_softmax(-1)[..., 0].clone()

    model.zero_grad()
    with Tally([*model.parameters(), *model.buffers()]) as tally:
        torch.cat(run_packs(model.get_decoder().layers, [pack] * packs, thrift)).sum().backward()
    return tally.peak


def main(arguments: Sequence[str] | None = None) -> int:
    options = tyro.cli(Options, args=arguments, prog="python -m benchmarks.memory")
    totals = []
    print("| Qwen2.5-VL-32B, answering | weights | a pass | in all |\n" + "|---" * 4 + "|")
    for dtype in ("float32", "split", "bfloat16"):
        model = prepared(qwen_32b(), dtype)
        parts = weight_bytes(model), answering_bytes(model)
        cells = " | ".join(f"{size / GB:.1f} GB" for size in (*parts, sum(parts) + CACHES))
        print(f"| `{dtype}` | {cells} |", flush=True)
        if dtype == options.dtype:
            totals.append(sum(parts) + CACHES)
    columns = "weights | a step, all stored | a step, as run | in all"
    print(f"\n| learning in {options.dtype} | {columns} |\n{'|---' * 5}|")
    for name, sizes in FAMILIES.items():
        model = model_of(sizes, options.dtype)
        weights = weight_bytes(model) + (2 if options.dtype == "split" else 4) * sizes.tower
        layers, lengths = model.get_decoder().layers, [options.tokens] * options.packs
        thrift = thrift_for(layers, lengths, int(H100 - weights - CACHES), casts=False)
        # Stored packs add up. Redone ones take turns, so two of them show the peak.
        counted = partial(step_bytes, model, tokens=options.tokens, written=options.written)
        stored = options.packs * counted(1, thrift=STORE)
        run = counted(min(2, options.packs), thrift=thrift) if thrift else stored
        totals.append(weights + CACHES + run)
        cells = " | ".join(f"{size / GB:.0f} GB" for size in (weights, stored, run, totals[-1]))
        print(f"| {name} | {cells} |", flush=True)
    return int(max(totals) > H100)


if __name__ == "__main__":
    sys.exit(main())
