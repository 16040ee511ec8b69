"""Full-size Qwen VLMs on meta tensors, which have shapes and dtypes and take no memory."""

from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import torch
import transformers
from torch import Tensor

from agents.lm.precision import prepare, weights_dtype

Attention = Callable[..., Tensor]


def qwen_32b() -> Any:
    """The config of Qwen2.5-VL-32B."""
    text = {"vocab_size": 152064, "hidden_size": 5120, "intermediate_size": 27648}
    text |= {"num_hidden_layers": 64, "num_attention_heads": 40, "num_key_value_heads": 8}
    rope = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]}
    vision = {"depth": 32, "hidden_size": 1280, "intermediate_size": 3456, "out_hidden_size": 5120}
    return transformers.Qwen2_5_VLConfig(
        text_config={**text, "rope_parameters": rope}, vision_config=vision
    )


def prepared(config: Any, dtype: str) -> Any:
    """The model as an agent holds it under `dtype`, from a checkpoint in bfloat16."""
    held = torch.bfloat16 if dtype == "split" else weights_dtype(dtype)
    with torch.device("meta"):
        model = transformers.AutoModelForImageTextToText.from_config(config, dtype=held)
    prepare(model.eval().requires_grad_(False), dtype)
    return model


def fused(query: Tensor, *_: Any, **__: Any) -> Tensor:
    """Stands in for a fused attention kernel, which stores nothing but its output."""
    return query.new_empty(query.transpose(1, 2).shape).transpose(1, 2)


@torch.no_grad()
def decoder_pass(model: Any, tokens: int, answers: int, attention: Attention = fused) -> Any:
    """The log-probabilities of `answers` of the tokens, and the pass's cache."""
    ids = torch.zeros(1, tokens, dtype=torch.int64, device="meta")
    mask = torch.empty(1, 1, 1, 1, dtype=model.dtype, device="meta").expand(1, 1, tokens, tokens)
    cache = transformers.DynamicCache()
    with patch.object(torch.nn.functional, "scaled_dot_product_attention", attention):
        output = model.get_decoder()(
            ids, attention_mask=mask, position_ids=ids.expand(3, 1, -1), cache=cache, use_cache=True
        )
    return model.lm_head(output.last_hidden_state[0, :answers]).log_softmax(-1), cache
