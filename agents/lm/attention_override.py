"""Giving a decoder another attention function, for a while."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from torch import Tensor
from transformers import AttentionInterface

Attention = Callable[..., tuple[Tensor, None]]
"""As transformers calls it: with the module, queries, keys and values of (1, heads, tokens, width),
and the mask. It gives (1, tokens, heads, width)."""

_NAME = "relay_override"
_current: ContextVar[Attention] = ContextVar("attention")

AttentionInterface.register(_NAME, lambda *args, **kwargs: _current.get()(*args, **kwargs))


@contextmanager
def attending(config: Any, attention: Attention) -> Iterator[None]:
    """Every layer of the decoder with this config calls `attention`."""
    usual, token = config._attn_implementation, _current.set(attention)
    config._attn_implementation = _NAME
    try:
        yield
    finally:
        config._attn_implementation = usual
        _current.reset(token)
