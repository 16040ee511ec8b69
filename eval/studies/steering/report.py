"""The report of `relay steer`, and of `relay demo --agent`."""

from collections.abc import Iterator, Mapping
from typing import Any

from eval.core.episode_statistics import episode_table
from eval.core.methods.probing import Axes
from eval.report.caveats import damage, probe_warnings
from eval.report.episodes import episode_report
from eval.report.probes import probe_report, steered_sites
from eval.studies.steering.axes import stored_axes
from eval.studies.steering.dose import dose_response
from eval.studies.steering.matrix import axis_report
from probes import ProbeSet
from relay_runs.folder import Run
from relay_runs.report import Report


def steering_report(run: Run) -> Report:
    report = episode_report(run, baselines=True)
    if ProbeSet.load(run.path).learned:
        from eval.studies.steering.writing_report import with_writing  # it brings torch with it

        return with_writing(run, report)
    axes, conditions = (
        stored_axes(run.path, run.options.get("axis", [])),
        report.summary["conditions"],
    )
    probes = probe_report(run, headline=False)
    report.findings[:0] = map(steered_sites, axes.values())
    report.extend(Report(blocks=probes.blocks, summary=probes.summary))
    report.blocks += dose_response(run, conditions)
    report.warnings += _damage(axes, conditions)
    for axis, own in axes.items():
        report.warnings += probe_warnings(own, f"The {axis}" if axis else "The")
    if None not in axes and "none" in conditions:
        matrix = axis_report(run, episode_table(run.rows()))
        report.blocks[:0], matrix.blocks = matrix.blocks[::-1], []
        report.extend(matrix)
    if "bridge" in conditions:
        from interventions.bridging import FILE_NAME, Bridge  # it brings torch with it

        bridge = Bridge.load(run.path / FILE_NAME, ProbeSet.load(run.path))
        report.summary["bridge"] = {n: getattr(bridge, n) for n in ("threshold", "push", "hold")}
        report.findings.append(
            f"The bridge pushes about {bridge.push:g} logits toward Yes when the probe reads above "
            f"{bridge.threshold:g}, and {bridge.hold:g} toward No otherwise. {probes.findings[0]}"
        )
    return report


def _damage(axes: Axes, conditions: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    plain = conditions.get("none", {}).get("answer_mass", {}).get("value")

    def figures(edit: str, axis: str | None, size: float, name: str) -> list[float]:
        return [
            own[name]["value"]
            for own in conditions.values()
            if (own["fields"].get("edit"), own["fields"].get("axis")) == (edit, axis)
            and abs(own["fields"]["alpha"]) == size
            and own[name]["value"] is not None
        ]

    added = [own["fields"] for own in conditions.values() if own["fields"].get("edit") == "add"]
    for axis, size in dict.fromkeys((fields.get("axis"), abs(fields["alpha"])) for fields in added):
        random_kl = max(figures("random", axis, size, "kl"), default=None)
        masses = figures("add", axis, size, "answer_mass")
        if sign := damage(axes[axis], size, random_kl, min(masses) / plain if plain else None):
            yield f"Along {axis}: {sign}" if axis else sign
