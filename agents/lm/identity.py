"""Checksums of all that decides a model's answers, apart from its options."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from agents.checksums import checksum
from agents.lm.adapter import Adapter

# These say where, when or how a model was stored or loaded, and change no answer.
_INCIDENTAL = {"transformers_version", "dtype", "architectures", "use_cache", "processor_class"}


def outline(weight: Tensor) -> bytes:
    """Sums and samples of a weight, rounded so that they are the same in every dtype."""
    found = []
    for part in weight.detach().flatten().split(2**22):
        bits = part.to(torch.bfloat16).to(torch.float16).view(torch.int16)
        found.append(repr((int(bits.sum()), bits[:: len(bits) // 64 + 1].tolist())))
    return "".join(found).encode()


def fingerprint(model: Any, known: Mapping[Tensor, bytes] | None = None) -> str:
    """The checksum that ties probe sets to a model. `known` holds outlines taken earlier."""
    named = sorted(model.named_parameters(), key=lambda pair: pair[0])
    outlines = [(known or {}).get(weight) or outline(weight) for _, weight in named]
    return hashlib.sha256(b"".join(outlines)).hexdigest()[:16]


def settings_checksums(adapter: Adapter) -> dict[str, str]:
    """One for each part, so that a refusal can name the part that changed."""
    processor = adapter.processor
    images = [_lasting(processor.to_dict()), adapter.processor_options()] if adapter.sees else None
    return {
        "config": checksum(_lasting(adapter.model.config.to_diff_dict())),
        # Sampling follows the options, so of the generation config only the stop tokens count.
        "generation_config": checksum(adapter.stop_ids),
        "processor": checksum(images),
        "tokenizer": checksum(_rules(adapter.tokenizer)),
        "chat_template": checksum(adapter.template.source),
    }


def _lasting(settings: Any) -> Any:
    if not isinstance(settings, dict):
        return settings
    return {
        str(name): _lasting(value)
        for name, value in settings.items()
        if value is not None and name not in _INCIDENTAL and not str(name).startswith("_")
    }


def _rules(tokenizer: Any) -> Any:
    """Padding and truncation are left out: each call sets them anew."""
    if not tokenizer.is_fast:
        return [tokenizer.get_vocab(), tokenizer.special_tokens_map]
    rules = json.loads(tokenizer.backend_tokenizer.to_str())
    return [rules | {"padding": None, "truncation": None}, tokenizer.special_tokens_map]
