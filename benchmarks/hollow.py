"""A hollow Qwen2-VL-7B: all its layers and heads, and almost no width."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from agents import VLMOptions
from agents.lm.agent import LanguageAgent
from benchmarks.gpu import config_of

_TEXT = {"hidden_size": 56, "intermediate_size": 8, "head_dim": 2}
_VISION = {"embed_dim": 4, "num_heads": 1, "hidden_size": 56, "mlp_ratio": 1}


def hollow_agent(layers: int = 28, **options: Any) -> LanguageAgent:
    """On the CPU, with the passes, batches of frames and caches that a GPU gets."""
    config, processor = config_of("7b")
    settings = config.to_dict()
    text = settings["text_config"]
    text |= _TEXT | {"vocab_size": len(processor.tokenizer), "initializer_range": 56**-0.5}
    text |= {"num_hidden_layers": layers, "layer_types": text["layer_types"][:layers]}
    text["rope_parameters"]["mrope_section"] = [1, 0, 0]
    settings["vision_config"] |= _VISION | {"depth": layers * 32 // 28, "initializer_range": 0.1}
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = transformers.AutoModelForImageTextToText.from_config(type(config)(**settings))
    agent = LanguageAgent(model.requires_grad_(False), processor, VLMOptions(**options))
    assert agent.engine
    agent.engine.size_for(accelerator=True)
    return agent


class Meter(TorchDispatchMode):
    """Counts tensor `operations` and the `launches` among them, and times their `arithmetic`."""

    def __init__(self) -> None:
        super().__init__()
        self.operations, self.launches, self.arithmetic = 0, 0, 0.0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.operations += 1
        self.launches += not func.is_view
        start = time.thread_time()
        result = func(*args, **(kwargs or {}))
        self.arithmetic += time.thread_time() - start
        return result


def metering_cost(count: int = 5000) -> float:
    """The seconds that a meter adds to an operation, outside its arithmetic."""
    x, start = torch.ones(1), time.thread_time()
    for _ in range(count):
        x.neg()
    plain = time.thread_time() - start
    with Meter() as meter:
        for _ in range(count):
            x.neg()
    return (time.thread_time() - start - 2 * plain - meter.arithmetic) / count


@contextmanager
def metered(agent: LanguageAgent) -> Iterator[Meter]:
    """Work on the host's own tensors stays the host's. Attention, never cheap, is skipped."""
    meter = Meter()

    def on_host(name: str) -> Any:
        process = getattr(agent.adapter, name)

        def unmetered(*given: Any) -> Any:
            with _disable_current_modes():
                return process(*given)

        return patch.object(agent.adapter, name, unmetered)

    def attention(query: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        return query.clone()

    with (
        on_host("_templated"),
        on_host("resized"),
        patch.object(torch.nn.functional, "scaled_dot_product_attention", attention),
        meter,
    ):
        yield meter
