"""The report of `relay surgery`."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from eval.report.caveats import listed, noise_report
from eval.report.figures import picture_key, saved
from eval.report.replay import clip
from eval.studies.surgery import plots, tables
from eval.studies.surgery.analysis import (
    Results,
    across_seeds,
    certified,
    grouped,
    results_of,
    summarise,
)
from eval.studies.surgery.criteria import CRITERIA, verdicts
from eval.studies.surgery.experiments import EditPlan, experiments_of
from eval.studies.surgery.models import Model, models_of
from relay_env import Episode
from relay_env.worlds import spec_of
from relay_runs.cells import Number, percent
from relay_runs.folder import Row, Run
from relay_runs.report import Media, Report

_QUESTION = "Can a small agent's belief be overwritten, so that it acts on the new one?"
_CLIPS = {
    "swap": (
        "The natural and the edited agent",
        "edit",
        (EditPlan("swap", target=1), EditPlan("random", target=1, draw=1)),
    ),
    "doubt": ("U: made unsure", "edit", (EditPlan("no cue"), EditPlan("midpoint"))),
    "evidence": ("E: edited, then shown the truth", "informative", (EditPlan("swap", target=1),)),
}


def surgery_report(run: Run) -> Report:
    results, traced = results_of(run)
    report = Report("Belief surgery", summary=summarise(results))
    if len(results) < (planned := len(models_of(run.options))):
        report.unfinished = f"{len(results)} of {planned} models"
    rows = [row for own in traced.values() for row in own]
    leads = [own.get("lead", own.get("margin")) for row in rows for own in row["decisions"]]
    report.extend(noise_report(run, {}, leads))
    applied = {row["condition"] for row in rows if any(own["edited"] for own in row["decisions"])}
    if idle := sorted({row["condition"] for row in rows if row["edit"] != "none"} - applied):
        report.warnings.append(
            f"On the first layout, {listed(idle)} never applied: no model got there."
        )
    if operated := certified(results):
        report.findings[:0] = _findings(operated, report.summary)
        report.open_with(_QUESTION, _answer(operated, report.summary))
        certificate, *details = tables.certificate_tables(operated)
        note = (
            "Each row is a check, with the bound that it must meet, and each column a trained "
            "model. Blue meets it. Orange misses it: the deeper, the wider the miss."
        )
        figure = saved(plots.heat_map(operated), run.path, "certificate")
        report.blocks += [
            Media("The certificate, by model", figure, note, certificate.words[2:]),
            certificate,
        ]
        report.blocks += _pictures(run, next(iter(operated)), traced)
        report.blocks += [*details, tables.contrast_table(report.summary["contrasts"])]
    if mazes := {model: found for model, found in operated.items() if model.fact.recues}:
        figure = saved(plots.scouting_curves(mazes), run.path, "scouting")
        note = "Means over models; the bands run from the lowest model to the highest."
        report.blocks.append(Media("U: scouting by strength", figure, note))
    if swept := {model: found for model, found in results.items() if model.swept}:
        if report.question:
            report.findings.append(_sweep_finding(swept))
        else:
            question = "How much training on false cues does an edited agent need to turn back?"
            report.open_with(question, _sweep_finding(swept))
        figure = saved(plots.sweep_curves(swept), run.path, "sweep")
        note = "Lines are means. Each mark is one arm of one model, with a shape for each seed."
        report.blocks += [Media("Reversion by override fraction", figure, note)]
        report.blocks.append(tables.sweep_table(swept))
    if not report.question:
        report.open_with(_QUESTION, "No model is through yet.")
    # Each experiment's first layout kept its decisions. The task has no edits, so it comes last.
    experiments = [experiment for model in results for experiment in experiments_of(model, 1)]
    for experiment in sorted(experiments, key=lambda experiment: experiment.name == "task"):
        report.episodes += [e for e in experiment.episodes()[::-1] if e.name in traced]
    return report


def _share(results: Results, name: str) -> Number:
    estimate = across_seeds(results.values(), name)
    return percent(estimate if estimate["n"] > 1 else estimate["value"])


def _answer(results: Results, summary: Mapping[str, Any]) -> str:
    met, checked = summary["criteria_met"], summary["criteria_checked"]
    models = f"{len(results)} models" if len(results) > 1 else "one model, so with no intervals"
    paired = any("twin_accuracy" in found for found in results.values())
    return f"Twin accuracy is {_share(results, 'twin_accuracy')}. " * paired + (
        f"A swap of the belief flips {_share(results, 'late swap')} of choices, and a random edit "
        f"{_share(results, 'late random')} (from {models}). The certificate is "
        f"{'earned' if met == checked else 'not fully earned'}: {met} of {checked} checks are met."
    )


def _findings(results: Results, summary: Mapping[str, Any]) -> Iterator[str]:
    share = partial(_share, results)

    def number(name: str) -> str:
        return f"{across_seeds(results.values(), name)['value']:.2f}"

    marks = summary["certificate"].values()
    misses = Counter(measure for own in marks for measure, met in own.items() if not met)
    missed = "; ".join(f"{c.title} ({misses[c.measure]})" for c in CRITERIA if c.measure in misses)
    if missed:
        yield f"Checks that were missed, each with the number of models that missed it: {missed}."
    yield (
        f"The belief decodes at AUROC {number('auroc')}, and at {number('untrained_auroc')} in the "
        f"untrained network. Time and position give {number('clock_auroc')}."
    )
    yield (
        f"Primary contrast: a swap at the choice flips {share('late swap')} of choices, and random "
        f"edits of the same norm and rank {share('late random')}. A motor push flips "
        f"{share('late motor')}. Three steps earlier, the swap flips {share('early swap')} and the "
        f"motor push {share('early motor')}."
    )
    if any(model.fact.recues for model in results):
        yield (
            f"U: moved to the no-cue mean, the agent scouts in {share('late no cue')} of episodes; "
            f"moved to the class midpoint, in {share('late midpoint')}; under a motor push, in "
            f"{share('late motor scout')}. Three steps earlier the three give "
            f"{share('early no cue')}, {share('early midpoint')} and {share('early motor scout')}."
        )
        yield (
            f"E: the edited agent reverts at an informative re-cue and succeeds in "
            f"{share('late recovers')} of episodes, and turns at the worst control in "
            f"{share('late worst control')}. An unedited agent with a false cue reverts in "
            f"{share('misled recovers')}."
        )


def _sweep_finding(results: Results) -> str:
    """Perseverance means nothing in a model that cannot turn back at all."""
    skilled = {model: found for model, found in results.items() if verdicts(found)["obeys"]}
    shares = "; ".join(
        f"{100 * fraction:g}%: {percent(across_seeds(group.values(), 'late recovers'))}"
        for (fraction,), group in sorted(grouped(skilled, "override").items())
    )
    return (
        f"In the sweep, {len(skilled)} of {len(results)} models obey the re-cue after a guess. "
        "Only those can turn back at all, so only they can show what an edit does."
        + f" Their reversion, by the share of override episodes: {shares}."
        * bool(skilled)
    )


def _pictures(run: Run, model: Model, traced: Mapping[str, list[Row]]) -> Iterator[Media]:
    """The first model on its first layout, so that nothing is picked for how it turned out."""
    episodes = {experiment.name: experiment.episodes() for experiment in experiments_of(model, 1)}

    def played(experiment: str, fact: int, plan: EditPlan) -> tuple[Episode, Row]:
        wanted = fact, plan.name(model.fact.classes)
        return next(
            (episode, row)
            for episode in episodes[experiment]
            for row in traced[episode.name]
            if (row["fact"], row["condition"]) == wanted
        )

    here, there = model.fact.classes[:2]
    strips = {
        f"natural, {here}": played("edit", 0, EditPlan()),
        f"the same world, swapped to {there}": played("edit", 0, EditPlan("swap", target=1)),
        f"natural, in the paired world ({there})": played("edit", 1, EditPlan()),
    }
    note = f"{model.name}, on its first held-out layout."
    key = picture_key(spec_of(model.world))
    figure = saved(plots.filmstrip(strips), run.path, "filmstrip")
    yield Media(
        "What the agent saw",
        figure,
        f"{note} Time runs to the right, and the outlined frame is the edit's. {key}",
    )
    for name, (title, experiment, plans) in _CLIPS.items():
        if name == "swap" or model.fact.recues:
            shown = [played(experiment, 0, plan) for plan in (EditPlan(), *plans)]
            yield clip(run, title, name, shown[0][0], [row for _, row in shown], note)
