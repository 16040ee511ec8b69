"""Finding the tokens of each view's words in a tokenized prompt."""

from collections.abc import Sequence
from typing import Any

from agents.lm.prompts import Prompt, Span, pieces_of, span_holding
from relay_env import InputError


def passages_in(tokenizer: Any, ids: Sequence[int], prompt: Prompt) -> tuple[Span, ...]:
    """A span for each view that has words: the tokens that hold any of its characters.

    A processor gives no offsets, so the ids are decoded, and the words are looked for in that text.
    """
    if not (narrated := [shown for shown in prompt.views if shown.words]):
        return ()
    backend, pieces = tokenizer.backend_tokenizer, pieces_of(tokenizer, ids)
    text = "".join(pieces)

    # From the end backwards: a template's system prompt or a briefing may hold the same words.
    def found_before(limit: int, words: str) -> tuple[int, int]:
        encoded = backend.encode(words, add_special_tokens=False).ids
        normalised = backend.decode(encoded, skip_special_tokens=False).strip()
        if (start := text.rfind(normalised, 0, limit)) < 0:
            raise InputError(f"this model's chat template changes the words {words[:60]!r}")
        return start, start + len(normalised)

    start, _ = found_before(len(text), prompt.text)
    spans = []
    for shown in reversed(narrated):
        start, end = found_before(start, shown.words)
        spans.append(span_holding(pieces, start, end))
    return tuple(reversed(spans))
