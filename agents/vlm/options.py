"""How a VLM plays."""

import math
from dataclasses import dataclass
from typing import Literal, get_args, get_type_hints

from relay_env.errors import InputError, require_choice, require_int


@dataclass(frozen=True)
class VLMOptions:
    """How a vision-language model is loaded, shown its frames and read out."""

    control: Literal["decision", "primitive"] = "decision"
    """decision: a script walks and the model answers its role's question. primitive: the model
    picks every action."""
    readout: Literal["score", "generate"] = "score"
    """score: compare the options' logits. generate: write a JSON reply and parse it."""
    frames: int = 2
    """How many of its latest distinct views the model is shown."""
    frame_size: int = 256
    """The side of a frame in pixels."""
    video: bool = False
    """Pass the frames as one video, not as images. This takes the reference path."""
    temperature: float = 0.0
    """0 takes the likeliest option; above 0, options are sampled. Replies are always greedy."""
    max_new_tokens: int = 24
    """The longest reply under the generate read-out."""
    engine: Literal["fast", "reference"] = "fast"
    """reference runs one plain forward pass for each condition."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:1, mps and so on. Under auto, or a list such as cuda:0,cuda:1, a model
    that is too large for one GPU is shared out among them."""
    dtype: Literal["auto", "mixed", "float32", "bfloat16", "float16"] = "auto"
    """mixed runs the decoder in float32 and the vision tower in bfloat16. auto is mixed where the
    hardware has bfloat16, and float32 elsewhere. bfloat16 and float16 halve the memory, but their
    rounding can hide a small effect."""
    revision: str | None = None
    """The hub revision to load."""

    def __post_init__(self) -> None:
        hints = get_type_hints(VLMOptions)
        for name in ("control", "readout", "engine", "dtype"):
            require_choice(name, getattr(self, name), get_args(hints[name]))
        require_int("frames", self.frames, 1, 256)
        require_int("frame_size", self.frame_size, 44, 2048)
        require_int("max_new_tokens", self.max_new_tokens, 1, 4096)
        if not 0 <= self.temperature < math.inf:
            raise InputError(f"temperature must be 0 or more, not {self.temperature}")
