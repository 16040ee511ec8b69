"""`relay report`: a run's report, from what its folder holds, or a comparison of runs."""

from pathlib import Path

from eval.core.tools import Reporting
from eval.report import comparison
from eval.report.publishing import publish, send
from relay_env import InputError
from relay_runs import tracking
from relay_runs.files import user_path
from relay_runs.nesting import group_of, runs_at
from relay_runs.report import Report


def report(options: Reporting) -> tuple[Report, Path]:
    """The report, and the folder that holds it."""
    paths = map(user_path, (options.folder, *options.others))
    runs = list({run.path.resolve(): run for path in paths for run in runs_at(path)}.values())
    out, conditions = options.out, options.condition
    if len(runs) == 1 and comparison.is_comparison(runs[0]):
        out, conditions = out or runs[0].path, conditions or runs[0].options["condition"]
        runs = comparison.members(runs[0])
    elif len(runs) == 1 and out is None:
        if conditions:
            raise InputError("--condition is for comparing: give several run folders, or --out")
        return publish(runs[0], options.wandb, options.episode), runs[0].path
    if options.episode:
        raise InputError("--episode replays from one run: give one run folder, and no --out")
    # A pattern such as runs/* also matches earlier comparisons.
    runs = [run for run in runs if not comparison.is_comparison(run)]
    compared, built = comparison.compare(runs, conditions, out)
    if options.wandb:
        group = group_of(compared)
        if tracking.send(compared, built, group=group):
            all(send(run, None, group) for run in runs)
    return built, compared.path
