"""The options of the commands that start no study of their own."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tyro

from agents import VLMOptions
from eval.core.options import FREE, RunOptions
from relay_runs.keys import require_address


@dataclass(frozen=True)
class Check:
    """Verify a model: the fast path against the reference, batches against single prompts, and
    that images and edits matter. The status is 1 if a check fails."""

    agent: str
    """A hub id or a folder."""
    seed: int = 0
    """Picks the frames and the edits."""
    vlm: VLMOptions = field(default_factory=lambda: VLMOptions(dtype="float32"))


@dataclass(frozen=True, kw_only=True)
class _StartsRuns:
    """The flags that a grid or a rerun gives to each of its runs. A folder never chooses them."""

    out: Path | None = None
    """The run folder; the same command resumes it. By default, a folder under runs/."""
    wandb: bool = False
    """Show all the runs in wandb as they are made, as one group."""
    device: str | None = None
    """Where any model runs."""
    batch_size: int | None = None
    """Episodes or cases in flight."""
    base_url: str | None = field(default=None, repr=False)
    """The server of a chat agent; by default OPENAI_BASE_URL."""
    token_budget: int | None = None
    """Stop once all the chat requests together have used this many tokens."""
    concurrency: int | None = None
    """Chat requests in flight."""
    retries: int | None = None
    """How often a chat request is tried again."""
    timeout: float | None = None
    """Seconds of silence after which a chat request is given up."""

    def __post_init__(self) -> None:
        require_address(self.base_url)

    @property
    def run(self) -> RunOptions:
        return RunOptions(out=self.out, wandb=self.wandb)

    @property
    def flags(self) -> dict[str, Any]:
        """Those that were given, by name."""
        return {
            name: value for name, value in vars(self).items() if name in FREE and value is not None
        }


@dataclass(frozen=True)
class Grid(_StartsRuns):
    """Run one command over a grid of seeds, models and options, and average over the seeds."""

    file: tyro.conf.Positional[Path]
    """A YAML file with a `command`, its `options`, and a `grid` of lists of further options."""


@dataclass(frozen=True)
class Rerun(_StartsRuns):
    """Repeat a run with its stored options. Other weights or another dtype are not accepted."""

    folder: tyro.conf.Positional[Path]
    """The run to repeat. It stays as it is, and any code that it names is run."""
    out: Path = field()
    """The folder of the new run; the same command resumes it."""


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
    world: tuple[str, ...] = ()
    """Worlds of your own whose code may be run, as the runs name them. It takes that to replay
    further episodes, or to report on a run that was stopped."""
    out: Path | None = None
    """The folder for a comparison. By default, one under runs/."""
