"""`relay report`: a run's report, from what its folder holds."""

from dataclasses import dataclass
from pathlib import Path

from eval.episode_report import episode_report
from eval.probe_report import probe_report
from probes import ProbeSet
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
    if "bridge" in report.summary["conditions"]:
        from interventions.bridging import FILE_NAME, Bridge  # it brings torch with it

        bridge = Bridge.load(run.path / FILE_NAME, ProbeSet.load(run.path))
        report.summary["bridge"] = {
            "threshold": bridge.threshold,
            "push": bridge.push,
            "hold": bridge.hold,
        }
        report.findings.append(
            f"The bridge pushes about {bridge.push:g} logits toward Yes when the probe reads above "
            f"{bridge.threshold:g}, and {bridge.hold:g} toward No otherwise."
        )
    return report


def _build(run: Run) -> Report:
    command = run.config["command"]
    if command in ("card", "dataset"):
        from eval.card.report import card_report, dataset_report  # they bring torch with them

        return card_report(run) if command == "card" else dataset_report(run)
    if command in ("steer", "demo"):
        return _steering_report(run)
    if command == "probe":
        return probe_report(run.path)
    if command == "rollout":
        return episode_report(run)
    raise InputError(f"this release has no report for `relay {command}`")


def publish(run: Run, wandb: bool = False) -> Report:
    """Write the run's summary.json and report.html, and send it to wandb if asked."""
    with locked(run.path):
        try:
            report = _build(run)
        except KeyError as error:
            raise InputError(
                f"the config or a row in {run.path} lacks the field {error}"
            ) from error
        save_report(run, report)
    if wandb:
        tracking.send(run, report)
    return report
