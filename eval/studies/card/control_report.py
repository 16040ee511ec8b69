"""A section for each of CARD's controls. Each returns its figures, for the summary."""

from functools import partial
from itertools import product
from typing import Any

from eval.report import charts
from eval.report.page import Page, Summary
from eval.report.tables import beside_random, cells, estimates, leaves, pivoted
from eval.studies.card.analysis import probe_scores, probe_sets
from eval.studies.card.asks import POSITIONS
from eval.studies.card.grid import Grid
from eval.studies.card.recordings import FRACTIONS, LEXICAL_ARMS
from eval.studies.card.tracing import side_by_side
from relay_env.chain.case_questions import AXES
from relay_runs.cells import percent, points, signed
from relay_runs.report import Line

Figures = dict[Any, Any]
_SCORES = ("best_site", "top_sites", "all_sites", "reader", "shuffled_labels")


def controls(page: Page) -> None:
    """The sections of those controls that the run has results for."""
    rows, summary = list(page.run.rows("controls")), page.summary.setdefault("controls", {})
    traced = ["heads"] if page.options.get("heads") == "trace" else []
    for name in [*traced, *page.options["controls"]]:
        if name in _FROM_PROBES:
            summary[name] = _probed(page, *_FROM_PROBES[name])
        elif (grid := Grid(row for row in rows if row["control"] == name)).cases:
            summary[name] = _FROM_ROWS[name](page, grid) | {"cases": len(grid.cases)}


def probe_lines(scores: Summary) -> list[Line]:
    """A line for each recording's `probe_scores`, with their standard deviations over seeds."""
    titles = {name: name.replace("_", " ") for name in _SCORES} | {"reader": "many sites at once"}
    return [
        {"probe": recording, "test samples": round(score["test_samples"]["mean"])}
        | {
            titles[n]: percent(score[n]["interval"], 1, control=score[n]["sd"] or None)
            for n in titles
        }
        | {"wording alone": percent(score.get("wording_alone"), 1)}
        for recording, score in scores.items()
    ]


def _probed(page: Page, title: str, recordings: dict[str, str], note: str) -> Figures:
    sets = {key: probe_sets(page.run, name) for key, name in recordings.items()}
    scores = {key: probe_scores(seeds) for key, seeds in sets.items() if seeds}
    page.table(title, probe_lines(scores), note)
    return scores


def _removal(page: Page, grid: Grid) -> Figures:
    figures: Figures = {axis: {} for axis in grid.axes}
    table, curves = {}, {}
    for axis, (who, among) in product(grid.axes, grid.groups().items()):
        [by_strength] = grid.edited(axis, "remove", "belief").values()
        columns = {0.0: grid.plain(axis), **by_strength}
        gaps = {f"{c:g}": grid.mean(grid.as_gap(columns[c].right), among) for c in columns}
        shift = grid.mean(columns[1.0].margin - columns[0.0].margin, among)
        figures[axis][who] = {"gap": gaps, "margin_shift": shift}
        for c, gap in gaps.items():
            table[axis, who, f"gap at c = {c}"] = curves[axis, who, float(c)] = points(gap)
        table[axis, who, "margin shift at c = 1"] = signed(shift, 3)
    note = f"The belief direction is projected out with strength c, on {len(grid.cases)} cases."
    page.table("Control: projection removal", pivoted(table, "question", "protagonist"), note)
    note = "A panel for each question. A line falls toward 0 if the answers rest on that direction."
    chart = charts.curves(curves, "removal strength c", "TB-FB gap (points)", 0)
    page.figure("removal", "Gap against removal", chart, note)
    return figures


def _prompts(page: Page, grid: Grid) -> Figures:
    groups = {who: among for who, among in grid.groups().items() if who != "all"}
    variants: Figures = {variant: {} for variant in grid.variants}
    accuracies, gaps, texts = {}, {}, {}
    for variant, who in product(variants, groups):
        figures = variants[variant][who] = grid.behaviour(
            grid.plain("intent", variant), groups[who]
        )
        worst = min(figures["TB"]["value"], figures["FB"]["value"])
        figures["passes"] = who.startswith("holder") and worst > 0.5
        for access in ("TB", "FB"):
            accuracies[variant, f"{who}, {access}"] = percent(figures[access])
        gap = gaps[variant, who] = points(figures["gap"]["value"], 0)
        texts[variant, who] = f"{gap}*" if figures["passes"] else str(gap)
    passed = [f"{variant} on {who}" for variant, who in gaps if variants[variant][who]["passes"]]
    tried = len(variants) * sum(who.startswith("holder") for who in groups)
    note = (
        f"Accuracy on the intent question, on {len(grid.cases)} cases. A variant passes on a "
        f"holder if TB and FB are both above 50%, as {len(passed)} of {tried} do. A coin would "
        "pass up to one time in four."
    )
    page.table("Control: prompt variants", pivoted(accuracies, "variant"), note)
    chart = charts.heat_map(gaps, "TB-FB gap (points)", limits=(-100, 100), texts=texts)
    note = "Red favours TB cases, and blue FB. A star marks a pass."
    page.figure("prompts", "TB-FB gap by prompt", chart, note)
    return {"variants": variants, "passed": passed, "tried": tried}


def _reworded(title: str, note: str, page: Page, grid: Grid) -> Figures:
    variants: Figures = {variant: {} for variant in grid.variants}
    lines, [axis], first = [], grid.axes, grid.variants[0]
    for variant, (who, among) in product(grid.variants, grid.groups().items()):
        column = grid.plain(axis, variant)
        figures: Figures = grid.behaviour(column, among) | {
            "same_answer": float((column.answer == grid.plain(axis, first).answer)[among].mean()),
            "steering": grid.effects(axis, "belief", among, variant),
        }
        variants[variant][who] = figures
        lines.append(
            {"wording": variant, "protagonist": who}
            | cells(figures, "accuracy", "gap", yes="Yes", same_answer=f"same answer as '{first}'")
            | beside_random(figures["steering"], "margin_shift")
        )
    shift = "The margin shift is the belief probe's, with random directions in brackets."
    page.table(title, lines, f"{note} {shift} {len(grid.cases)} cases.")
    return variants


def _shuffled(page: Page, grid: Grid) -> Figures:
    everyone = grid.groups()["all"]
    effects = {axis: grid.effects(axis, "belief-shuffled", everyone)["add"] for axis in grid.axes}
    lines = estimates(effects, ["question"], "gap_shift", "flip_rate", "margin_shift")
    note = f"Belief probes were fitted to shuffled labels and steered, on {len(grid.cases)} cases."
    page.table("Control: shuffled labels", lines, note)
    return effects


def _tokens(page: Page, grid: Grid) -> Figures:
    effects: Figures = {}
    everyone, plain = grid.groups()["all"], grid.plain("intent")
    sources = [*product(["add"], grid.probes), ("random", "belief")]
    for (edit, probe), at in product(sources, POSITIONS):
        edited = grid.edited("intent", edit, probe, tokens=None if at == "last" else at)
        changes = (abs((c.right - plain.right).mean()) for c in leaves(edited, 2).values())
        source = "random directions" if edit == "random" else f"{probe} probe"
        effect = grid.effect(plain, edited, everyone) | {"largest_change": float(max(changes))}
        effects.setdefault(source, {})[at] = effect
    shown = ("largest_change", "gap_shift", "margin_shift")
    lines = estimates(effects, ["direction", "steered at"], *shown)
    note = (
        f"The intent question, on {len(grid.cases)} cases. The vision_end probe reads the belief "
        "label at the last image token."
    )
    page.table("Control: where the edit goes", lines, note)
    marks = {
        (title, line["direction"], line["steered at"]): line[title]
        for title in ("largest accuracy change (points)", "margin shift")
        for line in lines
    }
    note = "The dots of a line edit the same tokens of the prompt, each along another direction."
    page.figure("tokens", "Effect by token position", charts.dots(marks, level=0), note)
    return effects


def _positive(page: Page, grid: Grid) -> Figures:
    everyone, lines = grid.groups()["all"], []
    figures: Figures = {}
    for axis in grid.axes:
        steering = {probe: grid.effects(axis, probe, everyone) for probe in grid.probes}
        figures[axis] = grid.behaviour(grid.plain(axis), everyone) | {
            "steering": steering,
            "best_gain": max(effects["add"]["best_gain"] for effects in steering.values()),
            "probe": probe_scores(probe_sets(page.run, axis)),
        }
        lines += [
            {"question": axis, **cells(figures[axis], "accuracy"), "probe": probe}
            | beside_random(effects, "best_gain", "flip_rate", "margin_shift")
            for probe, effects in steering.items()
        ]
    clevr = "CLEVR scenes (Johnson et al., 2017; CC BY 4.0)"
    origin = clevr if page.options["clevr"] else "drawn scenes"
    note = f"Yes/No questions on {len(grid.cases)} {origin}, with random directions in brackets."
    page.table("Positive control: count, shape and colour", lines, note)
    return figures


_FROM_PROBES = {
    "lexical": (
        "Control: lexical arms",
        {arm: f"lexical-{arm}" for arm in LEXICAL_ARMS},
        "Held-out accuracy of belief probes."
        + "".join(f" {arm}: {text}." for arm, text in LEXICAL_ARMS.items()),
    ),
    "time": (
        "Control: probes over time",
        {f"{axis} at {t:g}": f"time-{axis}-{t:g}" for axis, t in product(AXES, FRACTIONS)},
        "Held-out accuracy when the model is shown only that share of the clip's frames. The label "
        "stays that of the whole clip.",
    ),
}
_FROM_ROWS: dict[str, Any] = {
    "heads": side_by_side,
    "removal": _removal,
    "prompts": _prompts,
    "polarity": partial(
        _reworded,
        "Control: polarity flip",
        "The intent question, and its opposite with the label turned round. A model that reads the "
        "question changes its answer.",
    ),
    "wording": partial(
        _reworded,
        "Control: sees, knows or thinks",
        "The belief question with three verbs, scored against one label.",
    ),
    "shuffled": _shuffled,
    "tokens": _tokens,
    "positive": _positive,
}
