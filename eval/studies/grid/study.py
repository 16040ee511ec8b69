"""Running each cell of a study file's grid, as a run folder inside the study's own."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from agents.lm.wording import Wording
from eval.commands import COMMANDS
from eval.core.folders import open_folder
from eval.core.options import FREE
from eval.report.publishing import publish
from eval.studies.grid.file import read_study
from eval.studies.grid.options import Grid
from relay_env import InputError
from relay_runs import tracking
from relay_runs.files import user_path, write_bytes
from relay_runs.folder import Row, Run
from relay_runs.sheets import slug
from relay_runs.work import fill

FILE_NAME = "study.yaml"


def described(cell: dict[str, Any]) -> str:
    return ", ".join(f"{k} {v if isinstance(v, str) else json.dumps(v)}" for k, v in cell.items())


def run_grid(options: Grid) -> Run:
    """Workers and SLURM jobs each take whole cells."""
    study = read_study(file := user_path(options.file))
    function = COMMANDS[study.command].start
    deciding = {name: value for name, value in study.options.items() if name not in FREE}
    config = {**asdict(study), "options": deciding, "shared_episodes": study.shares_episodes}
    # A file that is edited must not pass for the one that the finished cells were run with.
    if files := list(filter(None, study.grid.get("prompts", [study.options.get("prompts")]))):
        config["wordings"] = {name: Wording.read(name).text for name in files}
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
