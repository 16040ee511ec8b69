"""Running each cell of a study file's grid, as a run folder inside the study's own."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import tyro

from eval.commands import COMMANDS
from eval.grid.file import read_study
from eval.reporting import publish
from eval.setup.folders import open_folder
from eval.setup.options import FREE, RunOptions
from relay_env import InputError
from relay_runs import tracking
from relay_runs.files import user_path, write_bytes
from relay_runs.folder import Row, Run
from relay_runs.sheets import slug
from relay_runs.work import fill

FILE_NAME = "study.yaml"


@dataclass(frozen=True)
class Grid:
    """Run one command over a grid of seeds, models and options, and average over the seeds."""

    file: tyro.conf.Positional[Path]
    """A YAML file with a `command`, its `options`, and a `grid` of lists of further options."""
    out: Path | None = None
    """The study's folder; the same command resumes it. By default, a folder under runs/."""
    wandb: bool = False
    """Show the study and all its runs in wandb as they are made, as one group."""

    @property
    def run(self) -> RunOptions:
        return RunOptions(out=self.out, wandb=self.wandb)


def described(cell: dict[str, Any]) -> str:
    return ", ".join(f"{k} {v if isinstance(v, str) else json.dumps(v)}" for k, v in cell.items())


def run_grid(options: Grid) -> Run:
    """Workers and SLURM jobs each take whole cells."""
    study = read_study(file := user_path(options.file))
    _, function = COMMANDS[study.command].parts()
    deciding = {name: value for name, value in study.options.items() if name not in FREE}
    config = {**asdict(study), "options": deciding, "shared_episodes": study.shares_episodes}
    cells = {
        f"cells/{number}-{slug(described(cell))}": cell
        for number, cell in enumerate(study.cells(), 1)
    }

    def rows_of(batch: Sequence[str]) -> list[Row]:
        [folder] = batch
        write_bytes(run.path / FILE_NAME, file.read_bytes())
        try:
            with tracking.kept_open():
                made = function(study.options_of(cells[folder], out=run.path / folder))
                publish(made, wandb=tracking.is_following())
        except InputError as error:
            raise InputError(
                f"with {described(cells[folder]) or 'these options'}: {error}"
            ) from None
        return [{"folder": folder, "cell": cells[folder]}]

    with open_folder("run", options.run, config, {}) as run:
        fill(
            run, "Running the grid", list(cells), rows_of, key=("folder",), keys_of=lambda f: [(f,)]
        )
    return run
