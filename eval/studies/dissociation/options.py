"""The options of `relay dissociate`."""

from dataclasses import dataclass, field
from typing import Annotated

from agents import VLMOptions
from eval.core.options import RunOptions, WorldOptions
from relay_runs.bounds import Checked, Count, within


@dataclass(frozen=True)
class Dissociate(Checked):
    """Write the partner's belief into a language model, and then another fact. Does each change
    only its own answers?"""

    agent: tuple[str, ...]
    """A hub id or a folder."""
    fact: str = "reality"
    """The other label. The world's quiz must have a question on it."""
    writes: str | None = None
    """Test the writes of an earlier run, and learn none: its folder, or tuned-witness for those
    that ship with that model."""
    layers: tuple[int, ...] = ()
    """The layers whose attention is written into, all at once; by default every layer."""
    learning_steps: Annotated[int, within(0)] = 32
    """Gradient steps for each write. With 0 it stays along the class means' difference."""
    fit_pairs: Annotated[int, within(4, 10_000)] = 32
    """Pairs that the writes are learned on."""
    pairs: Count = 48
    """Held-out pairs, which are asked every question under both rules."""
    random: Annotated[int, within(1, 1000)] = 1
    """Random edits of the same size, for each write and pair."""
    episodes: Count = 24
    """Held-out episodes that are played under each write."""
    role: str | None = None
    """The role under study; by default the world's first."""
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)
    vlm: VLMOptions = field(default_factory=VLMOptions)
