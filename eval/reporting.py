"""`relay report`: a run's report, from what its folder holds, or a comparison of runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import tyro

from eval import comparing, viewing
from eval.commands import build_report
from eval.replay import is_episode, side_by_side
from relay_env import Episode, InputError
from relay_runs import tracking
from relay_runs.folder import Row, Run, locked
from relay_runs.nesting import group_of, nested_runs, runs_at
from relay_runs.page import save_report
from relay_runs.progress import say
from relay_runs.report import Report
from relay_runs.video import write_video


@dataclass(frozen=True)
class Reporting:
    """Rebuild a run's report from its rows, or compare several runs. No model is loaded."""

    folder: Path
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


def report(options: Reporting) -> tuple[Report, Path]:
    """The report, and the folder that holds it."""
    paths = (Path(one).expanduser() for one in (options.folder, *options.others))
    runs = list({run.path.resolve(): run for path in paths for run in runs_at(path)}.values())
    out, conditions = options.out, options.condition
    if len(runs) == 1 and comparing.is_comparison(runs[0]):
        out, conditions = out or runs[0].path, conditions or runs[0].options["condition"]
        runs = comparing.members(runs[0])
    elif len(runs) == 1 and out is None:
        if conditions:
            raise InputError("--condition is for comparing: give several run folders, or --out")
        return publish(runs[0], options.wandb, options.episode), runs[0].path
    if options.episode:
        raise InputError("--episode replays from one run: give one run folder, and no --out")
    # A pattern such as runs/* also matches earlier comparisons.
    runs = [run for run in runs if not comparing.is_comparison(run)]
    comparison, built = comparing.compare(runs, conditions, out)
    if options.wandb:
        group = group_of(comparison)
        if tracking.send(comparison, built, group=group):
            all(_send(run, None, group) for run in runs)
    return built, comparison.path


def publish(run: Run, wandb: bool = False, episodes: Sequence[str] = ()) -> Report:
    """Write the run's report, and send it to wandb if asked. `episodes` open in the viewer."""
    with locked(run.path):
        try:
            built = build_report(run)
            replays = viewing.replays(run, built.episodes, episodes)
        except KeyError as error:
            raise InputError(
                f"the config or a row in {run.path} lacks the field {error}"
            ) from error
        save_report(run, built, replays)
    if wandb:
        _send(run, built, group_of(run))
    return built


def _send(run: Run, built: Report | None, group: str | None) -> bool:
    """Sends a run and those inside it. After a failure the rest would only fail as slowly."""
    for one in (run, *nested_runs(run)):
        own = built if built and one is run else _built_if_possible(one)
        clip = partial(_clip, {episode.name: episode for episode in own.episodes})
        if not tracking.send(one, own, group=group, clip=clip, resend=run.path):
            return False
    return True


def _built_if_possible(run: Run) -> Report:
    try:
        return publish(run)
    except (InputError, OSError) as error:
        say(f"{run.path} goes to wandb without a report: {error}")
        return Report(run.path.name)


def _clip(episodes: dict[str, Episode], row: Row, path: Path) -> bool:
    if not is_episode(row) or row["episode"] not in episodes:
        return False
    try:
        write_video(path, side_by_side(episodes[row["episode"]], [row]))
    except InputError:
        return False
    return True
