"""The reports of `relay steer` and `relay demo`."""

from eval.probing.report import probe_report
from eval.rollout.report import episode_report
from eval.steering.dose import dose_response
from probes import ProbeSet
from relay_runs.folder import Run
from relay_runs.report import Report


def steering_report(run: Run) -> Report:
    report, probes = episode_report(run), probe_report(run, headline=False)
    report.findings, probes.findings = probes.findings, report.findings
    report.extend(probes)
    report.blocks += dose_response(run, report.summary["conditions"])
    if "bridge" in report.summary["conditions"]:
        from interventions.bridging import FILE_NAME, Bridge  # it brings torch with it

        bridge = Bridge.load(run.path / FILE_NAME, ProbeSet.load(run.path))
        report.summary["bridge"] = {n: getattr(bridge, n) for n in ("threshold", "push", "hold")}
        report.findings.append(
            f"The bridge pushes about {bridge.push:g} logits toward Yes when the probe reads above "
            f"{bridge.threshold:g}, and {bridge.hold:g} toward No otherwise."
        )
    return report
