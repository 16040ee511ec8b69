"""The reports of `relay probe`, `relay steer` and `relay demo`."""

from eval.dose import dose_response
from eval.episode_report import episode_report
from eval.probe_report import probe_report
from probes import ProbeSet
from relay_runs.folder import Run
from relay_runs.report import Report


def probing_report(run: Run) -> Report:
    return probe_report(run.path)


def steering_report(run: Run) -> Report:
    report, probes = episode_report(run), probe_report(run.path, headline=False)
    report.findings[:0] = probes.findings
    report.blocks += probes.blocks
    report.summary |= probes.summary
    report.blocks += dose_response(run, report.summary["conditions"])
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
