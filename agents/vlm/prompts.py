"""Prompts, their tokens, and the jobs that the two paths run on them."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from agents.protocol import Vector
from agents.sites import Placed
from relay_env import InputError, View
from relay_env.world import Frame


class Picture:
    """A view at a size. It is drawn when first needed, and equals any other with its pixels."""

    def __init__(self, view: View, size: int) -> None:
        self.view = view
        self._size = size

    @cached_property
    def pixels(self) -> Frame:
        return self.view.pixels(self._size)

    @cached_property
    def key(self) -> bytes:
        return hashlib.sha256(repr(self.pixels.shape).encode() + self.pixels.tobytes()).digest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Picture) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


@dataclass(frozen=True)
class Prompt:
    briefing: str
    pictures: tuple[Picture, ...]
    text: str


@dataclass(frozen=True, eq=False)
class Tokens:
    """A prompt's `ids`, its `positions` (..., tokens), and the [start, end) of each image."""

    ids: tuple[int, ...]
    positions: Tensor
    spans: tuple[tuple[int, int], ...]

    def at(self, where: str) -> list[int]:
        """The indices that a choice of tokens stands for."""
        last = len(self.ids) - 1
        if where in ("last", "all"):
            return [last] if where == "last" else list(range(last + 1))
        if not self.spans:
            raise InputError(f"tokens={where!r} needs a prompt with a frame in it")
        if where == "vision":
            return [index for start, end in self.spans for index in range(start, end)]
        end = self.spans[-1][1] - 1
        if where == "question":
            return list(range(end + 1, last + 1))
        return [end] if where == "vision_end" else [end, last]

    @cached_property
    def image_of(self) -> Tensor:
        """For each token, the number of its image, or -1."""
        numbers = torch.full((len(self.ids),), -1)
        for number, (start, end) in enumerate(self.spans):
            numbers[start:end] = number
        return numbers


@dataclass(frozen=True)
class Job:
    """One prompt under one set of edits. With `new_tokens`, a reply is written too."""

    prompt: Prompt
    edits: tuple[Placed, ...] = ()
    record: tuple[str, ...] = ()
    record_at: str = "last"
    new_tokens: int = 0

    def first_touched(self, tokens: Tokens) -> int:
        """The first token that is edited or recorded."""
        places = {placed.tokens for placed in self.edits} | {self.record_at}
        return min(tokens.at(place)[0] for place in places)


@dataclass
class Result:
    """`logits` are those of the token after the prompt, over the vocabulary, in fp32."""

    logits: Tensor
    activations: dict[str, Vector]
    written: list[int] = field(default_factory=list)
