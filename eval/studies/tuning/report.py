"""The report of `relay tuning`. It also writes the report of each run inside it."""

from contextlib import suppress

from eval.core.methods.verdict import ROUTED
from eval.report import edits
from eval.report.emergence import emergence
from eval.report.episodes import episode_report
from eval.report.page import Page, Summary
from eval.report.publishing import publish
from eval.report.tables import cells, leaves, pivoted
from eval.report.verdict import logits, patch_meaning
from eval.report.words import listed
from eval.studies.tuning.study import MODELS
from relay_runs.cells import number, percent, points
from relay_runs.folder import NoResultsError, Run


def tuning_report(page: Page) -> None:
    """Each model's routing test, CARD matrix and learning, and then how they all played."""
    tests, cards, doses, tunings = (_parts(page, p) for p in ("routing", "card", "dose", "adapter"))
    episode_report(page, baselines=True)
    played = page.summary["conditions"]
    models = [model for model in MODELS if all(model in part for part in (tests, cards, played))]
    page.title, page.findings = f"relay tuning: {page.agent}", []
    page.unfinished = ", ".join(model for model in MODELS if model not in models) or page.unfinished
    page.summary |= {"models": {}, "players": {name: f"{page.agent}, {name}" for name in MODELS}}
    for model in models:
        card = {name: cards[model][name] for name in ("answers", "matrix", "probes")}
        training = {"training": tunings[model]["training"]} if model in tunings else {}
        page.summary["models"][model] = {"routing": tests[model], "card": card, **training}
        page.say(
            f"{model.capitalize()}: it recovers {percent(played[model]['recovered'])} of the "
            f"return between always-no and the oracle. {patch_meaning(tests[model])}"
        )
    for kind, summaries in (("routing", tests), ("CARD", cards), ("dose", doses)):
        page.warnings += [f"{m}, {kind}: {w}" for m in summaries for w in summaries[m]["warnings"]]

    episodes, page.blocks = page.blocks, []
    _overview(page, {model: tests[model] | played[model]["all"] for model in models})
    _matrices(page, {model: cards[model] for model in models})
    emergence(page, {m: Run.read(page.run.path / m / "adapter").curve() for m in tunings})
    for model, summary in doses.items():
        page.summary["dose"] = summary["conditions"]
        edits.dose_response(page, summary["conditions"], f"Dose and response: {model}")
    page.blocks += episodes
    routed = listed([model for model in models if tests[model]["verdict"] == ROUTED])
    returns = "; ".join(f"{model} {number(played[model]['all']['return'])}" for model in models)
    page.open_with(
        f"Does teaching {page.agent} the belief make it act on that belief?",
        f"The test finds the belief routed to action in {routed or 'none of the models'}. The "
        f"returns: {returns}."
        if models
        else "No model has been through all of its tests yet.",
        "Each model was tuned once. Another seed or recipe may end otherwise.",
    )


def _parts(page: Page, part: str) -> Summary:
    """The summary of each model whose run of this kind has got far enough for a report."""
    summaries = {}
    for model in MODELS:
        if (page.run.path / model / part / "config.json").exists():
            with suppress(NoResultsError):
                summaries[model] = publish(Run.read(page.run.path / model / part)).summarised()
    return summaries


def _overview(page: Page, models: Summary) -> None:
    lines = [
        {"model": model, **cells(figures, decoding="probe accuracy", auroc="answer AUROC")}
        | {"T": logits(figures["swap"]["routing"]), "R": logits(figures["patch"]["routing"])}
        | cells(figures, "gap_shift", "verdict", "return")
        for model, figures in models.items()
    ]
    note = "All on held-out layouts. Each model's folder has its routing and CARD reports."
    page.table("The five models", lines, note, headline=True)


def _matrices(page: Page, cards: Summary) -> None:
    table = {}
    for model, card in cards.items():
        for axis, answers in card["answers"].items():
            table[model, "none: accuracy", f"{axis} question"] = percent(answers["all"]["accuracy"])
        for (probe, axis), cell in leaves(card["matrix"]["all"], 2).items():
            table[model, f"{probe}: M", f"{axis} question"] = points(cell["add"]["gap_shift"])
    note = "Over all protagonists, in the ego view. No model was tuned on these questions."
    page.table("The CARD matrices", pivoted(table, "model", "probe steered"), note)
