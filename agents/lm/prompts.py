"""Prompts, their tokens, and the jobs that the two paths run on them."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers.decoders import DecodeStream
from torch import Tensor

from agents.lm.context import History, Picture
from agents.protocol import GREEDY, Sampling, Thought, Vector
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
    as written by the model. With a `thought`, the views stand in that earlier turn, and `text`
    makes a turn of its own.
    """

    briefing: str
    views: History
    text: str
    lead: str = ""
    stem: tuple[int, ...] = ()
    thought: Thought | None = None

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.briefing, self.views, self.text, self.stem, self.thought))

    @cached_property
    def key(self) -> Hashable:
        """Stands for the prompt, without keeping its pictures alive."""
        views = tuple(shown.key for shown in self.views)
        return self.briefing, views, self.text, self.lead, self.stem, self.thought

    @property
    def first_turn(self) -> "Prompt":
        """The prompt that its thought was written after. Without a thought, the prompt itself."""
        return Prompt(self.briefing, self.views, self.thought.asked) if self.thought else self

    @property
    def pictures(self) -> tuple[Picture, ...]:
        return tuple(shown.picture for shown in self.views if shown.picture)


@dataclass(frozen=True, eq=False)
class Tokens:
    """A prompt's `ids`, and its `positions` (..., tokens).

    `spans` are those of its images, and `passages` those of its views' words. The last `stem` ids
    belong to the reply. A prompt with a thought begins with the tokens of the `first_turn`.
    """

    ids: tuple[int, ...]
    positions: Tensor
    spans: tuple[Span, ...]
    passages: tuple[Span, ...] = ()
    stem: int = 0
    tokenizer: Any = field(default=None, repr=False)
    first_turn: "Tokens | None" = None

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
    def id_array(self) -> NDArray[np.int64]:
        """`ids` as an array, which is quicker to join."""
        return np.array(self.ids)

    @cached_property
    def places(self) -> NDArray[Any]:
        """`positions` as an array, which is quicker to cut."""
        return self.positions.numpy()


Placement = tuple[Placed, list[int]]
"""An edit, and the tokens that it changes in one call."""


def follows_reply(placed: Placed) -> bool:
    """Whether an edit also applies to each token that the model writes."""
    return parse_tokens(placed.tokens).follows_reply


def _in_turn(edits: Sequence[Placed], tokens: Tokens, written: int) -> list[Placement]:
    """The tokens of a stem, and the `written` ones after them, are edited one by one."""
    reply = range(tokens.last + 1, len(tokens.ids) + written)
    in_prompt = [(placed, tokens.at(placed.tokens)) for placed in edits]
    return in_prompt + [(placed, [i]) for placed in edits for i in reply if follows_reply(placed)]


@dataclass(frozen=True)
class Job:
    """One prompt under one set of edits.

    With `new_tokens`, a reply is written too, by `sampling` with the random numbers of `seed`. With
    `keeps_cache`, its result holds the keys and values that a later turn can start from.
    """

    prompt: Prompt
    edits: tuple[Placed, ...] = ()
    record: tuple[str, ...] = ()
    record_at: str = "last"
    new_tokens: int = 0
    sampling: Sampling = GREEDY
    seed: int = 0
    keeps_cache: bool = False

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """A reader's sites are too many to go through each time."""
        return hash((self.prompt, self.edits, len(self.record), self.seed))

    def placements(self, tokens: Tokens, written: int = 0) -> list[Placement]:
        """All edits in order, those of the prompt's thought first, after `written` more tokens."""
        thought, placements = self.prompt.thought, self._own_placements(tokens, written)
        if not (thought and tokens.first_turn):
            return placements
        return _in_turn(thought.edits, tokens.first_turn, len(thought.tokens)) + placements

    def first_touched(self, tokens: Tokens) -> int:
        """The first token that the job itself edits or records."""
        edited = (indices[0] for _, indices in self._own_placements(tokens, 0) if indices)
        return min([tokens.at(self.record_at)[0], *edited])

    def _own_placements(self, tokens: Tokens, written: int) -> list[Placement]:
        """An edit that held during the thought is not applied to it a second time."""
        thought, placements = self.prompt.thought, _in_turn(self.edits, tokens, written)
        if not (thought and tokens.first_turn):
            return placements
        end = len(tokens.first_turn.ids) + len(thought.tokens)
        return [
            (placed, [i for i in indices if i >= end] if placed in thought.edits else indices)
            for placed, indices in placements
        ]


@dataclass(eq=False)
class Result:
    """What a job gave.

    Attributes:
        logits: Those of the token after the prompt, over the vocabulary, in float32.
        records: Gives the recorded sites. The first call waits for the device.
        written: The reply's tokens, without the one that stopped it.
        cache: For a job that `keeps_cache`, its segments' keys and values.
    """

    logits: Tensor
    records: Callable[[], Mapping[str, Vector]]
    written: list[int] = field(default_factory=list)
    cache: dict[Hashable, list[Tensor]] = field(default_factory=dict)
