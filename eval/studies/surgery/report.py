"""The report of `relay surgery`."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from itertools import product

from eval.report import caveats, charts, replay
from eval.report.glossary import glossary
from eval.report.page import Page
from eval.report.tables import cells, contrast_lines, leaves, pivoted, spread
from eval.report.words import and_, listed, yes_or_no
from eval.studies.surgery import analysis
from eval.studies.surgery.analysis import Results, across_seeds, grouped
from eval.studies.surgery.criteria import CRITERIA, verdicts
from eval.studies.surgery.experiments import STRENGTHS, EditPlan, experiments_of
from eval.studies.surgery.models import Model, models_of
from eval.studies.surgery.titles import DOUBT_NAMES, TABLES, TITLES
from relay_env import Episode
from relay_env.worlds import spec_of
from relay_runs.cells import Number, number, percent
from relay_runs.folder import Row

_DOUBT = "These are small networks in one world, so this says nothing of large models."
_SWAP = EditPlan("swap", target=1)
_RANDOM = EditPlan("random", target=1, draw=1)
_CLIPS = {
    "swap": ("The natural and the edited agent", "edit", [_SWAP, _RANDOM]),
    "doubt": ("U: made unsure", "edit", [EditPlan("no cue"), EditPlan("midpoint")]),
    "evidence": ("E: edited, then shown the truth", "informative", [_SWAP]),
}
_RINGS = "Lines are means, and each ring is one model."
_STRIP = 14  # frames


def surgery_report(page: Page) -> None:
    """The certificate with its pictures and measures, the scouting curves, and the sweep."""
    results, traced = analysis.results_of(page.run)
    page.title, page.summary = "Belief surgery", analysis.summarise(results)
    page.terms = glossary(spec_of(page.options["world"][0]), "surgery")
    page.expect(len(results), len(models_of(page.options)), "models")
    cores = dict.fromkeys(model.core.upper() for model in results if not model.is_twin)
    who = page.options["agent"] or f"small {and_(list(cores)) or 'recurrent'} agents"
    question = f"Can we overwrite a belief of {who}, so that the new one decides the action?"
    page.open_with(question, "No model is through yet.", _DOUBT)
    if certified := analysis.certified(results):
        _findings(page, certified)
        _certificate(page, certified)
        _pictures(page, next(iter(certified)), traced)
        _measures(page, certified)
    if mazes := {model: measures for model, measures in certified.items() if model.fact.recues}:
        _scouting(page, mazes)
    if swept := {model: measures for model, measures in results.items() if model.swept}:
        _sweep(page, swept)
        if not certified:
            question = f"How much training on false cues do {who} need, to turn back after an edit?"
            page.open_with(question, page.findings.pop())
    rows = [row for episode in traced.values() for row in episode]
    applied = {row["condition"] for row in rows if any(made["edited"] for made in row["decisions"])}
    if idle := sorted({row["condition"] for row in rows if row["edit"] != "none"} - applied):
        page.warn(f"On the first layout, {listed(idle)} never applied: no model got there.")
    leads = [made.get("lead", made.get("margin")) for row in rows for made in row["decisions"]]
    caveats.noise(page, {}, leads)
    # Each experiment's first layout kept its decisions. The task has no edits, so it comes last.
    experiments = [experiment for model in results for experiment in experiments_of(model, 1)]
    for experiment in sorted(experiments, key=lambda experiment: experiment.name == "task"):
        page.episodes += [e for e in experiment.episodes()[::-1] if e.name in traced]


def _share(results: Results, name: str) -> Number:
    return percent(across_seeds(results.values(), name))


def _findings(page: Page, results: Results) -> None:
    share = partial(_share, results)
    marks = page.summary["certificate"].values()
    misses = Counter(measure for checks in marks for measure, met in checks.items() if not met)
    met, checked = page.summary["criteria_met"], page.summary["criteria_checked"]
    verdict = yes_or_no(not (misses["late swap"] or misses["late random"]))
    page.answer = (
        f"{'In part' if verdict == 'Yes' and misses else verdict}. A swap of the belief flips "
        f"{share('late swap')} of choices, and a random edit {share('late random')}. Of "
        f"{checked} checks that were fixed beforehand, {met} are met."
    )
    page.headline("share of choices that a swap flips", share("late swap"))
    if any("twin_accuracy" in measures for measures in results.values()):
        page.answer += f" Twin accuracy is {share('twin_accuracy')}."
    if missed := [f"{c.title} ({misses[c.measure]})" for c in CRITERIA if misses[c.measure]]:
        page.say(f"The missed checks, each with its number of models: {'; '.join(missed)}.")
    page.say(
        f"A motor push flips {share('late motor')} of choices. Three steps before the choice, the "
        f"swap flips {share('early swap')} and the motor push {share('early motor')}."
    )
    if any(model.fact.recues for model in results):
        page.say(
            f"Edited to be unsure (U), the agent goes scouting in {share('late no cue')} of "
            f"episodes. Edited and then shown the truth (E), it turns back and succeeds in "
            f"{share('late recovers')}, against {share('misled recovers')} after a false cue."
        )


def _certificate(page: Page, results: Results) -> None:
    shades, texts, counts = {}, {}, {}
    for criterion, (names, group) in product(CRITERIA, grouped(results, "world", "core").items()):
        check = f"{criterion.title}: {criterion.rule}"
        values = {m: group[m][criterion.measure] for m in group if criterion.measure in group[m]}
        for model, value in values.items():
            miss = 1.0 if value is None else min(1.0, criterion.shortfall(value))
            place = check, f"{model.world}\n{model.core}\n{model.seed}"
            shades[place] = 0.3 + 0.5 * miss if miss else -0.3
            texts[place] = f"{number(value)}✗" if miss else str(number(value))
        if len(values) == len(group):
            met = sum(verdicts(measures)[criterion.measure] for measures in group.values())
            counts[check, " ".join(names)] = f"{met}/{len(group)}"
    note = (
        "Each row is a check, with the bound that it must meet, and each column a trained model. "
        "Blue meets it. Red, with a cross, misses it: the deeper, the wider the miss."
    )
    chart = charts.heat_map(shades, "", limits=(-1, 1), texts=texts)
    page.figure("certificate", "The certificate, by model", chart, note)
    note = "How many training seeds meet each criterion."
    page.table("The certificate", pivoted(counts, "criterion"), note, headline=True)


def _measures(page: Page, results: Results) -> None:
    groups = {" ".join(k): group.values() for k, group in grouped(results, "world", "core").items()}
    for title, (titles, note) in TABLES.items():
        lines = [
            {"measure": text} | {key: number(across_seeds(groups[key], name)) for key in groups}
            for name, text in titles.items()
            if any(name in measures for measures in results.values())
        ]
        page.table(title, lines, f"{note} Means over training seeds.")
    contrasts = page.summary["contrasts"]
    named = (c | {side: TITLES[c[side]] for side in ("measure", "against")} for c in contrasts)
    note = (
        "Each change is the measure less what it is held against, paired by trained model, with "
        "Wilcoxon's p. The first is the primary contrast; the others are corrected by Holm."
    )
    page.table("Contrasts", contrast_lines(named), note)


def _scouting(page: Page, results: Results) -> None:
    timings = {"late": "edited at the junction", "early": "edited three steps earlier"}
    shares = {
        (timings[timing], DOUBT_NAMES[edit], float(strength)): spread(
            [measures[f"{timing} {edit} at {strength:g}"] for measures in results.values()], percent
        )
        for timing, edit, strength in product(timings, DOUBT_NAMES, (0, *STRENGTHS))
    }
    chart = charts.curves(shares, "strength of the edit", "episodes with scouting")
    page.figure("scouting", "U: scouting by strength", chart, _RINGS)


def _sweep(page: Page, results: Results) -> None:
    """Perseverance means nothing in a model that cannot turn back at all."""
    skilled = {
        model: measures for model, measures in results.items() if verdicts(measures)["obeys"]
    }
    reversion = "; ".join(
        f"{100 * fraction:g}%: {percent(across_seeds(group.values(), 'late recovers'))}"
        for (fraction,), group in sorted(grouped(skilled, "override").items())
    )
    page.say(
        f"In the sweep, {len(skilled)} of {len(results)} models obey the re-cue after a guess. "
        "Only those can turn back at all, so only they can show what an edit does.",
        f"Their reversion, by the share of override episodes: {reversion}." if skilled else "",
    )
    arms = next(iter(results)).fact.classes
    origins = {"": "from any arm"} | {f" from {arm}": f"from the {arm} arm" for arm in arms}
    panels = {
        "edited, reverts": {f"late recovers{end}": origins[end] for end in origins},
        "false cue, reverts": {f"misled recovers{end}": origins[end] for end in origins},
        "skill and controls": {
            "task": "task solved",
            "obeys": "guesses, then obeys",
            "late worst control": "worst control",
        },
    }
    shares = {
        (f"{core.upper()}, {panel}", series, f"{100 * fraction:g}%"): spread(
            [measures[name] for measures in group.values()], percent
        )
        for (core, fraction), group in sorted(grouped(results, "core", "override").items())
        for (panel, name), series in leaves(panels, 2).items()
    }
    chart = charts.curves(shares, "override fraction", "share of episodes")
    page.figure("sweep", "Reversion by override fraction", chart, _RINGS)
    titles = {name: f"{panel}: {series}" for (panel, name), series in leaves(panels, 2).items()}
    lines = [
        {"model": model.name, **cells(measures, control=None, overrides="overrides", **titles)}
        for model, measures in results.items()
    ]
    note = "Shares of episodes; '-' where none went down that arm. Overrides are those of training."
    page.table("The override-fraction sweep", lines, note, headline=True)


def _pictures(page: Page, model: Model, traced: Mapping[str, list[Row]]) -> None:
    """The first model on its first layout, so that nothing is picked for how it turned out."""
    episodes = {experiment.name: experiment.episodes() for experiment in experiments_of(model, 1)}

    def played(experiment: str, fact: int, plan: EditPlan) -> tuple[Episode, Row]:
        return next(
            (episode, row)
            for episode in episodes[experiment]
            for row in traced[episode.name]
            if (row["fact"], row["condition"]) == (fact, plan.name(model.fact.classes))
        )

    here, there = model.fact.classes[:2]
    strips = {
        f"natural, {here}": played("edit", 0, EditPlan()),
        f"the same world, swapped to {there}": played("edit", 0, _SWAP),
        f"natural, in the paired world ({there})": played("edit", 1, EditPlan()),
    }
    frames, edited = {}, []
    for title, (episode, row) in strips.items():
        title += f": {row['outcome'].replace('_', ' ')}"
        edited += [(title, made["step"]) for made in row["decisions"] if made["edited"]]
        for now in replay.replayed(episode, row):
            frames[title, now.step] = replay.picture(now.world.view(row["role"]), 128)
    first = max(0, min((step for _, step in edited), default=0) + 5 - _STRIP)
    chart = charts.pictures({k: frames[k] for k in frames if 0 <= k[1] - first < _STRIP}, edited)
    note = f"{model.name}, on its first held-out layout."
    key = "Each column is a step, and the outlined frame is the edit's. "
    key += replay.picture_key(spec_of(model.world))
    page.figure("filmstrip", "What the agent saw", chart, f"{note} {key}")
    for name, (title, experiment, plans) in _CLIPS.items():
        if name == "swap" or model.fact.recues:
            shown = [played(experiment, 0, plan) for plan in (EditPlan(), *plans)]
            replay.clip(page, title, name, shown[0][0], [row for _, row in shown], note)
