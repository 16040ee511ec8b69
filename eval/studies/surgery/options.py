"""The options of `relay surgery`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from eval.core.options import RunOptions
from relay_env.errors import InputError
from relay_runs.bounds import Checked, Count, within
from train.recipes import DEMONSTRATIONS, Schedule


@dataclass(frozen=True)
class Surgery(Checked):
    """Decode a small agent's belief and overwrite it, against controls and fixed criteria."""

    study: Literal["certificate", "sweep", "both"] = "certificate"
    """The sweep trains on each of --fractions, in the first --world."""
    world: tuple[str, ...] = ()
    """By default tmaze and tmaze3, or the world that --agent was trained in."""
    agent: Path | None = None
    """A folder from relay train, to operate on in place of freshly trained models."""
    architectures: tuple[Literal["gru", "lstm"], ...] = ("gru", "lstm")
    """The models to train. The certificate adds a memoryless twin."""
    seeds: Annotated[int, within(1, 1000)] = 3
    """Training seeds for each."""
    fractions: Annotated[tuple[float, ...], within(0, 1)] = (0.0, 0.002, 0.01, 0.1, 0.5)
    """The sweep's shares of training episodes in which the re-cue overrules a false cue."""
    layouts: Annotated[int, within(1, 10_000)] = 12
    """Held-out layouts in each experiment; every one is played with all its twins."""
    demonstrations: Count = DEMONSTRATIONS
    """Expert episodes that each model learns from."""
    schedule: Schedule = field(default_factory=Schedule)
    run: RunOptions = field(default_factory=RunOptions)
    set: tuple[str, ...] = ()
    """Any settings of the world, as KEY=VALUE. An --agent brings those of its training."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.architectures and self.fractions):
            raise InputError("--architectures and --fractions each need at least one value")
        if self.agent and self.study != "certificate":
            raise InputError("the sweep trains its own models: leave out --agent, or --study")
