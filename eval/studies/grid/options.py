"""The options of `relay run`."""

from dataclasses import dataclass, field
from pathlib import Path

import tyro

from eval.core.options import PassedOn, RunOptions


@dataclass(frozen=True)
class Grid:
    """Run one command over a grid of seeds, models and options, and average over the seeds."""

    file: tyro.conf.Positional[Path]
    """A YAML file with a `command`, its `options`, and a `grid` of lists of further options."""
    out: Path | None = None
    """The study's folder; the same command resumes it. By default, a folder under runs/."""
    wandb: bool = False
    """Show the study and all its runs in wandb as they are made, as one group."""
    flags: PassedOn = field(default_factory=PassedOn)

    @property
    def run(self) -> RunOptions:
        return RunOptions(out=self.out, wandb=self.wandb)
