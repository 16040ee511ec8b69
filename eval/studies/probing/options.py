"""The options of `relay probe`."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from agents import VLMOptions
from eval.core.methods.options import MIN_EPISODES, ProbeOptions
from eval.core.options import RunOptions, WorldOptions
from probes.defaults import RANKS, STEPS
from relay_env.errors import InputError
from relay_runs.bounds import Checked, Count, within


@dataclass(frozen=True)
class SearchOptions(Checked):
    layers: tuple[int, ...] = ()
    """For das: the layers to search; by default a trace finds where the belief is carried."""
    tokens: tuple[Literal["vision", "question", "vision_end", "last"], ...] = ()
    """For das: the groups of tokens to search; by default the trace chooses."""
    ranks: Annotated[tuple[int, ...], within(1)] = RANKS
    """For das: the ranks to try. A higher one is tried only where the lower ones make a mistake."""
    learning_steps: Count = STEPS
    """For das: gradient steps for each subspace."""
    shuffles: Count = 19
    """For das: how often the chosen subspace is learned again on shuffled labels, as a control."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.ranks:
            raise InputError("--ranks needs at least one rank, such as 1")


@dataclass(frozen=True)
class Probing(Checked):
    """Fit a probe at every site of a model, with held-out scores and controls."""

    agent: tuple[str, ...]
    """A hub id or a folder."""
    episodes: Annotated[int, within(MIN_EPISODES)] = 160
    """Episodes to record; the expert plays them, and the model watches."""
    role: str | None = None
    """The role whose view and question the model gets; by default the first, such as holder_0."""
    probe: ProbeOptions = field(default_factory=ProbeOptions)
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)
    vlm: VLMOptions = field(default_factory=VLMOptions)
    search: SearchOptions = field(default_factory=SearchOptions)
