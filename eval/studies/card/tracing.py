"""Choosing heads by a trace of the probe half, beside the paper's choice by probe accuracy."""

from collections.abc import Sequence
from itertools import product

from agents import Agent
from eval.core.methods.tracing import surveyed, traced_write
from eval.report import route
from eval.report.page import Page, Summary
from eval.report.tables import cells
from eval.studies.card.grid import Grid
from eval.studies.card.items import Item
from interventions.interchange import Twins
from probes import ProbeSet
from probes.defaults import SURVEY_FILE, TRACED_FILE
from relay_env.chain.case_questions import flipped
from relay_env.pairs import Pair, Quiz
from relay_runs.files import read_json
from relay_runs.folder import Run

TRACED, ROLE = "traced", "holder_0"


def trace_heads(run: Run, agent: Agent, probed: Sequence[Item]) -> None:
    """Keep a write at the heads that carry the first holder's belief to the intent question.

    The twins are its TB and FB cases with a crossing. Every third pair validates. The benchmark
    has no reversed rule, so the cells are the question and its opposite.
    """
    twins: dict[int, dict[str, Item]] = {}
    for item in probed:
        if item.role == ROLE and item.fields["block"] == "success":
            twins.setdefault(item.family, {})[item.fields["access"]] = item
    pairs = [
        Pair(both["TB"].name, family, tuple(both["TB"].clip()), tuple(both["FB"].clip()), {})
        for family, both in twins.items()
    ]
    questions = next(iter(twins.values()))["TB"].questions
    quiz = Quiz(questions["belief"], (questions["intent"], flipped(ROLE)))
    fit = Twins(agent, ROLE, quiz, [pair for number, pair in enumerate(pairs) if number % 3 != 1])
    ranking = surveyed(run, fit, run.options["kind"]).ranking
    traced_write(run, TRACED_FILE, fit, fit.of(pairs[1::3]), ranking, run.options["top"])


def side_by_side(page: Page, grid: Grid) -> Summary:
    """What each choice of heads does to the intent question and to its opposite."""
    traced, figures, lines = ProbeSet.load(page.run.path / TRACED_FILE), {}, []
    choices = {"probe accuracy": ("belief", "add", None), "trace": (TRACED, "write", "question")}
    for (choice, (probe, edit, tokens)), variant in product(choices.items(), grid.variants):
        plain, among = grid.plain("intent", variant), grid.protagonist == ROLE
        steered, chance = (
            grid.effect(plain, grid.edited("intent", kind, probe, variant, tokens), among)
            for kind in (edit, "random")
        )
        figures[f"{choice}, {variant}"] = {"steered": steered, "random": chance}
        shown = cells(steered, "gap_shift", "flip_rate", "margin_shift", control=chance)
        lines.append({"heads chosen by": choice, "intent question": variant} | shown)
    note = (
        f"On {ROLE}'s cases, with random directions in brackets. The probes' heads get alpha at "
        f"the last token. The {len(traced.top)} traced ones get each belief written at the "
        f"question's tokens, at strength {traced.strength:g}. A belief moves the margins of the "
        "two questions in opposite ways, and a push toward Yes moves them alike."
    )
    page.table("Heads by probe accuracy, and by trace", lines, note, headline=True)
    route.head_map(page, read_json(page.run.path / SURVEY_FILE), traced.top)
    return figures
