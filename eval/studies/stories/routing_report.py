"""The probes, patches and verdict in the report of `relay stories`."""

from collections.abc import Mapping
from typing import Any

from eval.core.methods import behaviour
from eval.core.methods import verdict as analysis
from eval.core.unanswered import counted, sentence
from eval.report.caveats import noise_of, probe_warnings
from eval.report.figures import PROBE_MAP_KEY, probe_map, saved
from eval.studies.routing import behaviour_report
from eval.studies.routing.report import meaning, verdict_blocks
from eval.studies.stories.folder import CELLS_ONLY, PATCHES
from probes import ProbeSet
from probes.intervals import intervals
from relay_runs.cells import percent
from relay_runs.folder import Run
from relay_runs.report import Media, Report, Table

_SWAPPED = "ending"


def verdict_report(run: Run, audit: Mapping[str, Any]) -> Report:
    """Its `answer` is the verdict in words. It is empty for a run that has none."""
    if rows := list(run.rows(CELLS_ONLY)):
        summary = behaviour.summarise(rows)
        text = behaviour_report.meaning(summary, _SWAPPED, "the first option")
        report = Report(summary={"verdict": summary["verdict"], "behavioural_half": summary})
        report.answer = f"Verdict, from the answers alone: {summary['verdict']}. {text}"
        if faults := counted(rows):
            report.warnings.append(f"For the verdict, {sentence(faults, len(rows))}")
        return report
    if not (margins := analysis.Margins(run.rows(PATCHES))).rows:
        return Report()
    summary = analysis.summarise(margins, (noise_of(run) or {}).get("effect", 0.0))
    summary["tested_pairs"] = summary.pop("pairs")
    report = _probes(run, summary["decoding"], audit)
    report.blocks += verdict_blocks(summary | {"pairs": len(margins.families)}, run.path, _SWAPPED)
    report.summary |= summary
    report.answer += f" Verdict: {summary['verdict']}. {meaning(summary, _SWAPPED)}"
    return report


def _probes(run: Run, decoding: Mapping[str, Any], audit: Mapping[str, Any]) -> Report:
    probes, cue = ProbeSet.load(run.path), audit["best"]
    estimates, best = intervals(probes), audit["cues"][cue]["accuracy"]
    shown = {
        f"the {len(probes.top)} patched sites together, on the test's pairs": decoding,
        "one probe over many sites": estimates["reader"],
        f"the site that did best on other stories ({probes.top[0]})": estimates["best_site"],
        "control: top sites, shuffled labels": estimates["shuffled_labels"],
    }
    lines = [
        {"probe": name, "accuracy": percent(own), "the audit's best cue": percent(best)}
        for name, own in shown.items()
    ]
    note = (
        "Whether the ending is the seen one, read at the last token of the belief question, on "
        f"families that no fit has seen. The best cue is {cue}."
    )
    answer = (
        f"Probes tell the endings apart at {percent(decoding)}, and that cue at {percent(best)}"
    )
    if decoding["low"] is not None and 0.5 < decoding["low"] <= (best["high"] or 0):
        answer += ", so they may be reading the cue and not a belief"
    figure = Media("Probes by site", saved(probe_map(probes), run.path, "probes"), PROBE_MAP_KEY)
    return Report(
        blocks=[Table.of("Probes, beside the best cue", lines, note), figure],
        summary={"probes": {**probes.scores, "top": probes.top, "intervals": estimates}},
        warnings=list(probe_warnings(probes, remedy="Use more pairs")),
        answer=f"{answer}.",
    )
