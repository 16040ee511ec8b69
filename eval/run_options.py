"""The options of every command that fills a run folder, and opening that folder."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from relay_env.errors import require_int
from relay_runs.folder import Run, default_path, open_run
from relay_runs.hardware import gpus
from relay_runs.progress import say


@dataclass(frozen=True)
class RunOptions:
    out: Path | None = None
    """The run folder; the same command resumes it. By default, a folder under runs/."""
    seed: int = 0
    """Picks the layouts and all other chance."""
    wandb: bool = False
    """Also send the config, metrics, rows and clips to wandb."""
    batch_size: int = field(default_factory=lambda: 128 if gpus() else 8)
    """Episodes or cases in flight, and so between two saves: 8, or 128 where there is a GPU."""

    def __post_init__(self) -> None:
        require_int("seed", self.seed, 0, 2**32 - 1)
        require_int("batch_size", self.batch_size, 1)
        if self.out is not None:
            object.__setattr__(self, "out", Path(self.out).expanduser())


@contextmanager
def started(
    command: str,
    run: RunOptions,
    options: Mapping[str, Any],
    agents: Mapping[str, Mapping[str, Any]],
) -> Iterator[Run]:
    """Open the run folder. Other weights under the same name count as other options."""
    weights = {role: agent["weights"] for role, agent in agents.items() if "weights" in agent}
    options = {**options, "weights": weights}
    path = run.out or default_path(command, options)
    with open_run(path, command, options, agents) as opened:
        say(f"Run folder: {path}")
        yield opened
