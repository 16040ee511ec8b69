"""The part of the report on probing the Participant and steering its choice."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from eval.core.episode_statistics import effect_sizes
from eval.report.caveats import damage, noise_report
from eval.report.figures import interval_plot, saved
from eval.report.probes import probe_report
from eval.studies.signalling.analysis import steering_scores
from probes import ProbeSet
from probes.probe_set import FILE_NAME
from relay_runs.cells import number, percent, signed
from relay_runs.folder import Run
from relay_runs.report import Media, Report, Table


def reading_report(run: Run, steered: pd.DataFrame) -> Report:
    """As much as the run has reached."""
    report = Report()
    if (run.path / FILE_NAME).exists():
        report.extend(_probes(run))
    if len(steered):
        summary = steering_scores(steered)
        conditions = summary["conditions"]
        # The margin shows an effect even where the choice is stuck; a written reply has none.
        name, label = (
            ("margin_shift", "change in the log-odds of Right, with 95% intervals")
            if steered["margin"].notna().any()
            else ("right", "share of trials in which it opens Right")
        )
        series = {"all trials": [scores[name] for scores in conditions.values()]}
        figure = interval_plot(list(conditions), series, label)
        note = "Each dot is a mean over trials. A plus sign pushes toward 'right was signalled'."
        plot = Media("The steered choice", saved(figure, run.path, "steering"), note)
        blocks: list[Table | Media] = [_effects(conditions), plot]
        report.extend(Report("", _findings(summary["swings"]), blocks, {"steering": summary}))
        report.extend(noise_report(run, effect_sizes(steered), steered["margin"].astype(float)))
        kls = [own["kl"]["value"] or 0 for own in conditions.values() if own["edit"] == "random"]
        if sign := damage(ProbeSet.load(run.path), run.options["alpha"], max(kls, default=0), None):
            report.warnings.append(sign)
    return report


def _probes(run: Run) -> Report:
    report = probe_report(run, headline=False)
    found = report.summary["probes"]
    score = {name: percent(estimate) for name, estimate in found["intervals"].items()}
    report.findings = [
        f"Decoding the signalled side on {found['test_samples']} frames with held-out poses: "
        f"{score['reader']} with one probe over many heads, {score['best_site']} at the best "
        f"site, {score['shuffled_labels']} with shuffled labels. The text of the prompt never "
        f"varies. Raw pixels give {score['pixels']}: the signal is in view, so this shows "
        "perception, and not a belief."
    ]
    note = " A family is a pose of the Subject's with its mirror image, and each frame counts once."
    report.blocks = [
        replace(block, note=block.note + note) if isinstance(block, Table) else block
        for block in report.blocks
    ]
    return report


def _findings(swings: Mapping[str, Mapping[str, Any]]) -> list[str]:
    def named(kind: str) -> list[Mapping[str, Any]]:
        return [swing for swing in swings.values() if swing["edit"] == kind]

    def span(name: str, form: str) -> str:
        values = [
            swing[name]["value"] for swing in named("random") if swing[name]["value"] is not None
        ]
        return f"{min(values):{form}} to {max(values):{form}}" if values else "-"

    found = [
        "From the edit toward left to the edit toward right, the share of Right changes by "
        f"{signed(swing['right'])} and the margin by {signed(swing['margin'])}."
        for swing in named("add")
    ]
    if found and named("random"):
        found[0] += (
            f" Random directions change them by {span('right', '+z.2f')} and by "
            f"{span('margin', '+z.2f')}."
        )
    if found and named("offset"):
        found[0] += (
            " A constant offset of the edit's mean size, which carries no signal, changes the "
            f"share by {signed(named('offset')[0]['right'])}."
        )
    return found


def _effects(conditions: Mapping[str, Mapping[str, Any]]) -> Table:
    lines = [
        {
            "condition": name,
            "opens Right": percent(own["right"]),
            "margin shift": signed(own["margin_shift"], 3),
            "SSS": signed(own["sss"]),
            "KL (nats)": number(own["kl"], ".3f"),
            "probability on the answers": percent(own["answer_mass"]),
        }
        for name, own in conditions.items()
    ]
    note = (
        "The model, with images, reads the reference Subject, and only its last choice is edited. "
        "A plus sign pushes toward 'right was signalled'. 'random' keeps the heads and norms of "
        "'add'. 'other sites' uses the probes of heads outside the top. 'offset' adds to the logit "
        "of Right the mean shift that 'add' gave on validation prompts."
    )
    return Table.of("Steering the Participant's choice", lines, note)
