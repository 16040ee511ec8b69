"""The options of the commands that start no study of their own."""

from dataclasses import dataclass, field
from pathlib import Path

import tyro

from agents import VLMOptions
from eval.core.options import PassedOn, RunOptions


@dataclass(frozen=True)
class Check:
    """Verify a model: the fast path against the reference, batches against single prompts, and
    that images and edits matter. The status is 1 if a check fails."""

    agent: str
    """A hub id or a folder."""
    seed: int = 0
    """Picks the frames and the edits."""
    vlm: VLMOptions = field(default_factory=lambda: VLMOptions(dtype="float32"))


@dataclass(frozen=True)
class Rerun:
    """Repeat a run with its stored options. Other weights or another dtype are not accepted."""

    folder: tyro.conf.Positional[Path]
    """The run to repeat. It stays as it is."""
    out: Path
    """The folder of the new run; the same command resumes it."""
    wandb: bool = False
    """Show the new run in wandb as it is made."""
    flags: PassedOn = field(default_factory=PassedOn)

    @property
    def run(self) -> RunOptions:
        return RunOptions(out=self.out, wandb=self.wandb)


@dataclass(frozen=True)
class Reporting:
    """Rebuild a run's report from its rows, or compare several runs. No model is loaded."""

    folder: tyro.conf.Positional[Path]
    """A run folder, or a folder of them."""
    wandb: bool = False
    """Also send the runs to wandb, as one group."""
    others: tyro.conf.Positional[tuple[Path, ...]] = ()
    """Further run folders, to compare with the first."""
    episode: tuple[str, ...] = ()
    """Episodes to open in the replay viewer, such as test-40-FB."""
    condition: tuple[str, ...] = ()
    """The conditions to compare; by default, all."""
    out: Path | None = None
    """The folder for a comparison. By default, one under runs/."""
