"""What a language agent keeps of its views, and the order in which a prompt shows them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby

import numpy as np

from agents.lm.options import VLMOptions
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
        digest = hashlib.sha256(repr(self.pixels.shape).encode())
        digest.update(np.ascontiguousarray(self.pixels).data)
        return digest.digest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Picture) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


@dataclass(frozen=True)
class Shown:
    """A view as a model gets it: a picture, words, or the picture and then the words."""

    view: View = field(compare=False)
    picture: Picture | None
    words: str

    @classmethod
    def of(cls, view: View, obs: str, frame_size: int) -> "Shown":
        """A view that has no picture goes in as words, whatever `obs` says."""
        drawn = view.has_picture and obs != "text"
        words = "" if drawn and obs == "pixels" else view.text.strip()
        if view.has_picture and not drawn and not words:
            raise InputError(
                "this world has no words for its observations, so it needs a vision-language "
                "model and --obs pixels"
            )
        return cls(view, Picture(view, frame_size) if drawn else None, words)

    @property
    def key(self) -> tuple[bytes, str]:
        """Stands for what is shown, without keeping the picture alive."""
        return self.picture.key if self.picture else b"", self.words

    @property
    def content(self) -> tuple[bytes, str]:
        """Equal for two views of one episode that show the same. Nothing is drawn for it."""
        return self.view.key if self.picture else b"", self.words


History = tuple[Shown, ...]
"""A language agent's memory, oldest view first."""


def remembered(history: History, view: View, options: VLMOptions, obs: str) -> History:
    """`history` after one more view.

    Args:
        history: The views kept so far.
        view: The new one.
        options: Their `memory` and `frames` say how much is kept.
        obs: `pixels`, `text` or `both`.
    """
    shown = Shown.of(view, obs, options.frame_size)
    if view.pinned:
        return (*history, shown)
    # A repeat is skipped, so the prompt carries no clock and waiting costs nothing.
    if history and shown.content == history[-1].content:
        return history
    return (*history, shown)[-options.frames if options.windowed else 0 :]


def parts_of(briefing: str, history: History, question: str) -> list[str | Picture]:
    """The texts and pictures of a prompt, in order. Texts that meet in a narration are joined."""
    narrated = [shown for shown in history if shown.words]
    legend = narrated[0].view.legend if narrated else ""
    views = (part for shown in history for part in (shown.picture, shown.words))
    parts = [part for part in (briefing, legend, *views, question) if part]
    if not narrated:
        return parts
    joined: list[str | Picture] = []
    for is_text, group in groupby(parts, lambda part: isinstance(part, str)):
        run = list(group)
        joined += [_paragraphs([str(text) for text in run])] if is_text else run
    return joined


def _paragraphs(texts: Sequence[str]) -> str:
    """Each on a new line, and a blank line after one that has several lines itself."""
    ended = [text.strip() + ("\n\n" if "\n" in text.strip() else "\n") for text in texts]
    return "".join(ended).rstrip()
