"""The options of `relay dissociate`."""

from dataclasses import dataclass, field
from typing import Annotated

from agents import VLMOptions
from agents.token_choices import parse_tokens
from eval.core.options import RunOptions, WorldOptions
from relay_env.errors import InputError
from relay_runs.bounds import Checked, Count, within


@dataclass(frozen=True)
class Dissociate(Checked):
    """Write the partner's belief into a language model, and then another fact. Does each change
    only its own answers?"""

    agent: tuple[str, ...]
    """A hub id or a folder."""
    fact: str = "reality"
    """The other label. The world's quiz must have a question on it."""
    layers: tuple[int, ...] = ()
    """The layers whose output is tried; by default six, evenly spaced."""
    tokens: tuple[str, ...] = ("question",)
    """The tokens that are tried, such as question, last or frame:-1."""
    learning_steps: Annotated[int, within(0)] = 64
    """Gradient steps that turn the vectors. With 0 they stay along the class means' differences."""
    fit_pairs: Annotated[int, within(4, 10_000)] = 32
    """Pairs that give the vectors."""
    validation_pairs: Count = 4
    """Pairs on which the place is chosen, if there are several."""
    pairs: Count = 48
    """Held-out pairs, which are asked every question under both rules."""
    random: Annotated[int, within(1, 1000)] = 1
    """Random vectors of the same length, for each write."""
    episodes: Count = 24
    """Held-out episodes that are played under each write."""
    role: str | None = None
    """The role under study; by default the world's first."""
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)
    vlm: VLMOptions = field(default_factory=VLMOptions)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.tokens:
            raise InputError("--tokens needs at least one choice, such as question")
        for tokens in self.tokens:
            parse_tokens(tokens)
