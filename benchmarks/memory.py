"""`python -m benchmarks.memory`: the bytes of a learning step at 7B to 8B, counted on meta tensors.

Each family's decoder runs in float32 with LoRA on every map, which stores more than a learned
subspace does. The prompts share nothing.
"""

import sys
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import peft
import torch
import transformers
import tyro
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from agents.lm.gradient_checkpointing import STORE, run_packs, thrift_for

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
    """Count a step's bytes. The status is 1 if a family would not fit in 80 GB."""

    packs: int = 16
    tokens: int = 1400
    """In each pack. A prompt with one frame of LLaVA-NeXT-Video, the costliest, has about 1,300."""


class Tally(TorchDispatchMode):
    """The most bytes that the tensors made inside it hold at one time."""

    def __init__(self, existing: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self.now = self.peak = 0
        self._known = weakref.WeakSet(tensor.untyped_storage() for tensor in existing)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            if (storage := tensor.untyped_storage()) not in self._known:
                self._known.add(storage)
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, size: int) -> None:
        self.now += size
        self.peak = max(self.peak, self.now)


def model_of(sizes: Sizes) -> Any:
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
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
        peft.inject_adapter_in_model(peft.LoraConfig(r=8, target_modules="all-linear"), model)
    return model.eval()


def step_bytes(model: Any, packs: int, tokens: int, thrift: int) -> int:
    """Beyond the weights. Meta tensors attend without a fused kernel, which stores more."""
    ids = torch.zeros(1, tokens, dtype=torch.int64, device="meta")
    mask = torch.zeros(1, 1, tokens, tokens, device="meta")

    def pack() -> torch.Tensor:
        given = {"attention_mask": mask, "position_ids": ids, "logits_to_keep": 1}
        return model(ids, **given, cache=transformers.DynamicCache(), use_cache=True).logits

    model.zero_grad()
    with Tally([*model.parameters(), *model.buffers()]) as tally:
        torch.cat(run_packs(model.get_decoder().layers, [pack] * packs, thrift)).sum().backward()
    return tally.peak


def main(arguments: Sequence[str] | None = None) -> int:
    options = tyro.cli(Options, args=arguments, prog="python -m benchmarks.memory")
    print(
        "| family | weights | a step, all stored | a step, as run | in all |\n" + "|---" * 5 + "|"
    )
    totals = []
    for name, sizes in FAMILIES.items():
        model = model_of(sizes)
        weights = sum(weight.nbytes for weight in model.parameters()) + 4 * sizes.tower
        layers, lengths = model.get_decoder().layers, [options.tokens] * options.packs
        thrift = thrift_for(layers, lengths, int(H100 - weights - CACHES), casts=True)
        # Stored packs add up. Redone ones take turns, so two of them show the peak.
        counted = partial(step_bytes, model, tokens=options.tokens)
        stored = options.packs * counted(1, thrift=STORE)
        run = counted(min(2, options.packs), thrift=thrift) if thrift else stored
        totals.append(weights + CACHES + run)
        cells = " | ".join(f"{size / GB:.0f} GB" for size in (weights, stored, run, totals[-1]))
        print(f"| {name} | {cells} |", flush=True)
    return int(max(totals) > H100)


if __name__ == "__main__":
    sys.exit(main())
