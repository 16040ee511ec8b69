"""The options of `relay probe`."""

from dataclasses import dataclass, field
from typing import Literal

from agents import VLMOptions
from eval.core.methods.options import ProbeOptions
from eval.core.options import RunOptions, WorldOptions
from probes.defaults import RANKS, STEPS
from relay_env.errors import InputError, require_int


@dataclass(frozen=True)
class SearchOptions:
    layers: tuple[int, ...] = ()
    """For das: the layers to search; by default six, evenly spaced."""
    tokens: tuple[Literal["vision", "question", "vision_end", "last"], ...] = ()
    """For das: the groups of tokens to search; by default vision and question."""
    ranks: tuple[int, ...] = RANKS
    """For das: the ranks to try. A higher one is tried only where the lower ones make a mistake."""
    learning_steps: int = STEPS
    """For das: gradient steps for each subspace."""

    def __post_init__(self) -> None:
        require_int("learning_steps", self.learning_steps, 1)
        if not self.ranks:
            raise InputError("--ranks needs at least one rank, such as 1")
        for rank in self.ranks:
            require_int("a rank", rank, 1)


@dataclass(frozen=True)
class Probing:
    """Fit a probe at every site of a model, with held-out scores and controls."""

    agent: tuple[str, ...]
    """A hub id or a folder."""
    episodes: int = 160
    """Episodes to record; the expert plays them, and the model watches."""
    role: str | None = None
    """The role whose view and question the model gets; by default the first, such as holder_0."""
    probe: ProbeOptions = field(default_factory=ProbeOptions)
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)
    vlm: VLMOptions = field(default_factory=VLMOptions)
    search: SearchOptions = field(default_factory=SearchOptions)
