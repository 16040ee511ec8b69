"""`relay report`: a run's report, from what its folder holds."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from eval.episode_report import episode_report
from eval.probe_report import probe_report
from relay_env import InputError
from relay_runs import tracking
from relay_runs.folder import Run, locked
from relay_runs.page import save_report
from relay_runs.report import Report


@dataclass(frozen=True)
class Reporting:
    """Rebuild a run's summary.json and report.html from its rows. No model is loaded."""

    folder: Path
    """A run folder."""
    wandb: bool = False
    """Also send the run to wandb."""


def _steering_report(run: Run) -> Report:
    report, probes = episode_report(run), probe_report(run.path, headline=False)
    report.findings[:0] = probes.findings
    report.blocks += probes.blocks
    report.summary |= probes.summary
    return report


_BUILDERS: dict[str, Callable[[Run], Report]] = {
    "rollout": episode_report,
    "probe": lambda run: probe_report(run.path),
    "steer": _steering_report,
    "demo": _steering_report,
}


def publish(run: Run, wandb: bool = False) -> Report:
    if (builder := _BUILDERS.get(run.config["command"])) is None:
        raise InputError(f"this release has no report for `relay {run.config['command']}`")
    with locked(run.path):
        try:
            report = builder(run)
        except KeyError as error:
            raise InputError(
                f"the config or a row in {run.path} lacks the field {error}"
            ) from error
        save_report(run, report)
    if wandb:
        tracking.send(run, report)
    return report
