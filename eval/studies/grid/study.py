"""Running each cell of a study file's grid, as a run folder inside the study's own."""

import json
from dataclasses import asdict
from functools import partial
from typing import Any

from eval.chaining import Step, require_unchanged, run_each
from eval.core.folders import open_folder
from eval.core.options import FREE
from eval.core.tools import Grid
from eval.studies.grid.file import StudyFile, read_study
from relay_env import InputError
from relay_runs.files import user_path
from relay_runs.folder import Run
from relay_runs.nesting import run_at
from relay_runs.sheets import slug


def described(cell: dict[str, Any]) -> str:
    """A cell's values in words, such as `seed 0, agent random`."""
    return ", ".join(f"{k} {v if isinstance(v, str) else json.dumps(v)}" for k, v in cell.items())


def run_grid(options: Grid) -> Run:
    """Run the grid of a study file, or that of an earlier run's folder."""
    flags = options.flags
    if first := run_at(file := user_path(options.file)):
        study = _stored_study(first)
    else:
        study = read_study(file)
    if varied := sorted(flags.keys() & study.grid.keys()):
        raise InputError(f"the grid varies {varied[0]}, so leave out that flag")
    deciding = {name: value for name, value in study.options.items() if name not in FREE}
    config = {**asdict(study), "options": deciding, "shared_episodes": study.shares_episodes}
    cells = {f"cells/{n}-{slug(described(cell))}": cell for n, cell in enumerate(study.cells(), 1)}
    steps = [Step(study.command, name, study.values_of(cells[name]) | flags) for name in cells]
    check = partial(require_unchanged, steps=steps)
    with open_folder("run", options.run, config, {}, check=check) as run:
        run_each(
            run,
            "Running the grid",
            steps,
            lambda step, _: [{"folder": step.folder, "cell": cells[step.folder]}],
            key=("folder",),
            keys_of=lambda step: [(step.folder,)],
            token_budget=options.token_budget,
        )
    return run


def _stored_study(run: Run) -> StudyFile:
    if run.config["command"] != "run":
        raise InputError(f"{run.path} is no study file, and no folder of `relay run`")
    study = StudyFile(run.options["command"], run.options["options"], run.options["grid"])
    if "base_url" in study.options | study.grid:
        raise InputError("its study file set the server, which a folder never chooses; run that")
    return study
