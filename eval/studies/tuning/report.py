"""The report of `relay tuning`. It also writes the report of each run inside it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from matplotlib.figure import Figure

from eval.core.methods.verdict import ROUTED
from eval.report.caveats import listed
from eval.report.episodes import episode_report
from eval.report.figures import COLOURS, MARKERS, new_figure, saved
from eval.report.publishing import publish
from eval.studies.routing.report import logits, meaning
from eval.studies.steering.dose import dose_response
from eval.studies.tuning.study import MODELS, TUNED
from relay_runs.cells import number, percent, points
from relay_runs.folder import NoResultsError, Run
from relay_runs.report import Media, Report, Table

Summaries = Mapping[str, Mapping[str, Any]]

_EMERGENCE = {
    "probe_accuracy": "decodable: probe accuracy",
    "answer_auroc": "used: AUROC of the answer",
    "clip_effect_T": "used in all four cells: T (logits)",
}


def _summaries(run: Run, part: str) -> dict[str, dict[str, Any]]:
    """Of each model whose run of this kind has got far enough for a report."""
    found = {}
    for model in MODELS:
        if (run.path / model / part / "config.json").exists():
            with suppress(NoResultsError):
                found[model] = publish(Run.read(run.path / model / part)).summarised()
    return found


def tuning_report(run: Run) -> Report:
    report = episode_report(run, baselines=True)
    tests, cards, doses, tunings = (
        _summaries(run, p) for p in ("routing", "card", "dose", "adapter")
    )
    played = report.summary["conditions"]
    models = [model for model in MODELS if all(model in one for one in (tests, cards, played))]
    report.title = f"relay tuning: {run.options['agent'][run.options['role']]}"
    report.findings = [_finding(model, tests[model], played[model]) for model in models]
    if left := [model for model in MODELS if model not in models]:
        report.unfinished = ", ".join(left)
    for kind, summaries in (("routing", tests), ("CARD", cards), ("dose", doses)):
        report.warnings += [
            f"{m}, {kind}: {w}" for m in summaries for w in summaries[m]["warnings"]
        ]
    report.summary["models"] = {
        model: {
            "routing": tests[model],
            "card": {name: cards[model][name] for name in ("answers", "matrix", "probes")},
            **({"training": tunings[model]["training"]} if model in tunings else {}),
        }
        for model in models
    }
    blocks: list[Table | Media] = [_overview(models, tests, played), _matrices(models, cards)]
    if tunings:
        note = (
            "At each kept checkpoint, on validation pairs. The probes are fitted anew under the "
            "belief question; the answer is that to the question of closed loop."
        )
        figure = saved(_emergence(run, list(tunings)), run.path, "emergence")
        blocks.append(Media("When the belief becomes decodable, and when used", figure, note))
    for model, summary in doses.items():
        report.summary["dose"] = summary["conditions"]
        blocks += dose_response(run, summary["conditions"], f"Dose and response: {model}")
    report.blocks[:0] = blocks
    report.open_with(
        "Does teaching a model the belief make it act on that belief?",
        _answer(models, tests, played),
    )
    return report


def _answer(models: list[str], tests: Summaries, played: Summaries) -> str:
    if not models:
        return "No model has been through all of its tests yet."
    routed = [model for model in models if tests[model]["verdict"] == ROUTED]
    returns = "; ".join(f"{model} {number(played[model]['all']['return'])}" for model in models)
    where = listed(routed) or "none of the models"
    return f"The test finds the belief routed to action in {where}. The returns: {returns}."


def _finding(model: str, test: Mapping[str, Any], played: Mapping[str, Any]) -> str:
    return (
        f"{model.capitalize()}: it recovers {percent(played['recovered'])} of the return between "
        f"always-no and the oracle. Verdict: {test['verdict']}. {meaning(test)}"
    )


def _overview(models: list[str], tests: Summaries, played: Summaries) -> Table:
    rows = [
        [
            model,
            percent(tests[model]["decoding"]),
            number(tests[model]["auroc"]),
            logits(tests[model]["swap"]["routing"]),
            logits(tests[model]["patch"]["routing"]),
            points(tests[model]["gap_shift"]),
            tests[model]["verdict"],
            number(played[model]["all"]["return"]),
        ]
        for model in models
    ]
    columns = ("model", "probe accuracy", "answer AUROC", "T", "R", "M", "verdict", "return")
    note = "All on held-out layouts. Each model's folder has its routing and CARD reports."
    return Table("The five models", columns, rows, note, headline=True)


def _matrices(models: list[str], cards: Summaries) -> Table:
    axes = list(cards[models[0]]["answers"]) if models else []
    rows = []
    for model in models:
        answers, matrix = cards[model]["answers"], cards[model]["matrix"]["all"]
        rows.append(
            [model, "none: accuracy", *(percent(answers[a]["all"]["accuracy"]) for a in axes)]
        )
        rows += [
            [model, f"{probe}: M", *(points(cells[axis]["add"]["gap_shift"]) for axis in axes)]
            for probe, cells in matrix.items()
        ]
    columns = ("model", "probe steered", *(f"{axis} question" for axis in axes))
    note = "Over all protagonists, in the ego view. No model was tuned on these questions."
    return Table("The CARD matrices", columns, rows, note)


def _emergence(run: Run, models: list[str]) -> Figure:
    figure = new_figure(10.5, 3.4)
    panels = figure.subplots(1, len(_EMERGENCE))
    for axes, (name, title) in zip(panels, _EMERGENCE.items(), strict=True):
        for k, model in enumerate(one for one in TUNED if one in models):
            curve = Run.read(run.path / model / "adapter").curve()
            steps, values = zip(
                *((row["step"], row[name]) for row in curve if name in row), strict=True
            )
            label = model if axes is panels[0] else None
            axes.plot(steps, values, marker=MARKERS[k], color=COLOURS[k], label=label)
        axes.set(title=title, xlabel="step")
        axes.grid(alpha=0.3)
    for axes in panels[:2]:
        axes.axhline(0.5, color="0.5", linestyle=":")
        axes.set_ylim(top=1.03)
    figure.legend(loc="outside upper right", ncols=len(models), frameon=False)
    return figure
