"""One small adapter for each model family."""

from typing import TypeVar

from agents.lm.adapter import Adapter
from agents.lm.families.gemma import Gemma3, Gemma4, Gemma4Unified
from agents.lm.families.internvl import InternVL
from agents.lm.families.llava_next_video import LlavaNextVideo
from agents.lm.families.qwen import Qwen2VL, Qwen3VL, Qwen35
from agents.lm.families.smolvlm import SmolVLM
from agents.lm.families.text import Decoder
from relay_env import InputError

__all__ = ["Adapter", "adapter_for", "register"]

A = TypeVar("A", bound=Adapter)

FAMILIES: list[type[Adapter]] = [
    SmolVLM,
    Qwen2VL,
    Qwen3VL,
    Qwen35,
    LlavaNextVideo,
    InternVL,
    Gemma3,
    Gemma4,
    Gemma4Unified,
    Decoder,
]


def register(family: type[A]) -> type[A]:
    """Use this adapter for its `model_types` from now on, in place of any earlier one.

    Args:
        family: A subclass of `Adapter`. It is returned, so `register` serves as a decorator.
    """
    if not (isinstance(family, type) and issubclass(family, Adapter)):
        raise InputError(f"register takes a subclass of Adapter, not {family!r}")
    if isinstance(family.model_types, str) or not family.model_types:
        raise InputError(f"{family.__name__}.model_types must be a tuple such as ('llava',)")
    FAMILIES.insert(0, family)
    return family


def adapter_for(model_type: str) -> type[Adapter]:
    """The adapter that was registered last for this type, or else the plain one."""
    return next((family for family in FAMILIES if model_type in family.model_types), Adapter)
