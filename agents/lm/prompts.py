"""Prompts, their tokens, and the jobs that the two paths run on them."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers.decoders import DecodeStream
from torch import Tensor

from agents.lm.context import History, Picture
from agents.protocol import Vector
from agents.sites import Placed
from agents.token_choices import parse_tokens
from relay_env import InputError

Span = tuple[int, int]
"""Tokens [start, end)."""


def pieces_of(tokenizer: Any, ids: Sequence[int]) -> list[str]:
    """Each token's text. One that holds only the first bytes of a character has none."""
    stream = DecodeStream(skip_special_tokens=False)
    return [stream.step(tokenizer.backend_tokenizer, token) or "" for token in ids]


def span_holding(pieces: Sequence[str], start: int, end: int) -> Span:
    """The tokens that hold any of the characters [start, end) of the joined `pieces`."""
    ends = list(accumulate(map(len, pieces)))
    first = bisect_right(ends, start)
    while first and not pieces[first - 1]:
        first -= 1
    return first, bisect_left(ends, end) + 1


@dataclass(frozen=True)
class Prompt:
    """One user turn, and how the reply is made to begin.

    The words of `lead` count as the end of the prompt. The tokens of `stem` follow them, and count
    as written by the model.
    """

    briefing: str
    views: History
    text: str
    lead: str = ""
    stem: tuple[int, ...] = ()

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.briefing, self.views, self.text, self.stem))

    @property
    def pictures(self) -> tuple[Picture, ...]:
        return tuple(shown.picture for shown in self.views if shown.picture)


@dataclass(frozen=True, eq=False)
class Tokens:
    """A prompt's `ids`, and its `positions` (..., tokens).

    `spans` are those of its images, and `passages` those of its views' words. The last `stem` ids
    belong to the reply.
    """

    ids: tuple[int, ...]
    positions: Tensor
    spans: tuple[Span, ...]
    passages: tuple[Span, ...] = ()
    stem: int = 0
    tokenizer: Any = field(default=None, repr=False)

    @cached_property
    def pieces(self) -> list[str]:
        """The text of each token before the reply."""
        return pieces_of(self.tokenizer, self.ids[: self.last + 1])

    @property
    def last(self) -> int:
        """The index of the last token before the reply."""
        return len(self.ids) - 1 - self.stem

    @cached_property
    def views(self) -> list[Span]:
        """The images and the passages, in order."""
        return sorted([*self.spans, *self.passages])

    def at(self, where: str) -> list[int]:
        """The indices that a choice of tokens stands for."""
        last, (form, argument) = self.last, parse_tokens(where)
        if argument:
            return self._span(form, argument)
        if where in ("last", "all"):
            return [last] if where == "last" else list(range(last + 1))
        if not self.views:
            raise InputError(f"tokens={where!r} needs a prompt with a frame or a narration in it")
        if where == "vision":
            return [index for start, end in self.views for index in range(start, end)]
        end = self.views[-1][1] - 1
        if where == "question":
            return list(range(end + 1, last + 1))
        return [end] if where == "vision_end" else [end, last]

    def _span(self, form: str, argument: str) -> list[int]:
        everything = range(self.last + 1)
        if form == "text":
            if (start := "".join(self.pieces).rfind(argument)) < 0:
                raise InputError(f"the prompt does not hold the words {argument!r}")
            return list(range(*span_holding(self.pieces, start, start + len(argument))))
        numbers = [int(number) if number else None for number in argument.split(":")]
        if form == "token":
            count, spans = len(everything), [(index, index + 1) for index in everything]
        else:
            count = len(spans := list(self.spans if form == "frame" else self.passages))
        if len(numbers) == 1 and -count <= int(argument) < count:
            return list(range(*spans[int(argument)]))
        inside = all(abs(number or 0) <= count for number in numbers)
        if len(numbers) == 2 and inside and (chosen := everything[slice(*numbers)]):
            return list(chosen)
        raise InputError(f"the prompt has no {form}:{argument}; its number of {form}s is {count}")

    @cached_property
    def image_of(self) -> NDArray[np.int64]:
        """For each token, the number of its image, or -1."""
        numbers = np.full(len(self.ids), -1)
        for number, (start, end) in enumerate(self.spans):
            numbers[start:end] = number
        return numbers

    @cached_property
    def places(self) -> NDArray[Any]:
        """`positions` as an array, which is quicker to cut."""
        return self.positions.numpy()


@dataclass(frozen=True)
class Job:
    """One prompt under one set of edits. With `new_tokens`, a reply is written too."""

    prompt: Prompt
    edits: tuple[Placed, ...] = ()
    record: tuple[str, ...] = ()
    record_at: str = "last"
    new_tokens: int = 0

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """A reader's sites are too many to go through each time."""
        return hash((self.prompt, self.edits, len(self.record)))

    def first_touched(self, tokens: Tokens) -> int:
        """The first token that is edited or recorded."""
        places = {placed.tokens for placed in self.edits} | {self.record_at}
        return min(tokens.at(place)[0] for place in places)


@dataclass
class Result:
    """`logits` are those of the token after the prompt, over the vocabulary, in fp32."""

    logits: Tensor
    activations: Mapping[str, Vector]
    written: list[int] = field(default_factory=list)
