"""The reports of `relay card` and `relay dataset`."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from eval.core.statistics import direction
from eval.report import caveats, charts, probes
from eval.report.glossary import glossary
from eval.report.page import Page
from eval.report.replay import picture_key
from eval.report.tables import beside_random, cells, estimates, leaves, pivoted, tested
from eval.report.words import and_, listed, significant, slashed, yes_or_no
from eval.studies.card import audit
from eval.studies.card.analysis import PRIMARY, matrix_summary, probe_sets, probe_summary
from eval.studies.card.control_report import controls, probe_lines
from eval.studies.card.grid import CELLS, Grid
from eval.studies.card.published import beside_the_paper
from relay_env.chain import case_questions
from relay_env.chain.cases import cases
from relay_env.chain.codes import ROLES
from relay_env.chain.story import TASK
from relay_env.worlds import spec_of
from relay_runs.cells import number, percent, points, signed
from relay_runs.files import read_json

_SETTING = (
    f"{TASK} Each case is a short clip of that game, with Yes or No questions about one role."
)
_SHORTCUT = "Much can be answered with no belief, by whether the role stands near the gate."


def dataset_report(page: Page) -> None:
    """What the cases look like, what is asked about them, and their audit."""
    kinds = [(row["protagonist"], row["block"]) for row in page.run.rows()]
    page.title, page.setting, page.summary = "Relay Chain cases", _SETTING, {"cases": len(kinds)}
    loading = f"datasets.load_dataset({str(page.run.path.resolve())!r})"
    answer = (
        f"{len(kinds)} short clips with questions, in pairs. In one clip of a pair the role can "
        "see the event (TB, true belief), and in the other it cannot (FB, false belief)."
    )
    page.open_with("What is in this dataset for the CARD benchmark?", answer, _SHORTCUT)
    page.say(f"Load it with {loading}.")
    _cases(page, kinds)
    _questions(page)


def card_report(page: Page) -> None:
    """The answers with no edit, the matrix and its probes, the controls, and the cases."""
    grid, options = Grid(page.run.rows()), page.options
    page.require(grid.cases)
    page.title, page.setting, page.summary = f"CARD: {page.agent}", _SETTING, matrix_summary(grid)
    halves = 2 if options["split"] == "all" else 1
    page.expect(
        len(grid.cases), halves * len(cases(options["seed"], options["bases"])) // 2, "cases"
    )
    _answers(page)
    _questions(page)
    if grid.probes:
        page.summary |= probe_summary(page.run, grid)
        _primary_contrast(page)
        _matrix(page)
        _probes(page)
        _caveats(page, grid)
    asked = [*page.run.rows(), *page.run.rows("controls")]
    caveats.unanswered(page, asked, "Each counts as not right, and as neither Yes nor No.")
    controls(page)
    beside_the_paper(page)
    _cases(page, zip(grid.protagonist, grid.block, strict=True))


def _answers(page: Page) -> None:
    summary = page.summary
    shortcuts = {("intent", f"({name})"): figures for name, figures in summary["shortcuts"].items()}
    lines = [
        {"question": axis, "protagonist": who, "accuracy": percent(figures["accuracy"], 1)}
        | cells(figures, "gap", "reading", "margin_auroc")
        | {"signature": slashed(figures["signature"])}
        for (axis, who), figures in (leaves(summary["answers"], 2) | shortcuts).items()
    ]
    note = (
        "The reading names the pattern of the answers, and AUROC is that of their margin. Rows in "
        "brackets are shortcuts on the same cases."
    )
    page.table("Answers with no edit", lines, note, headline=True)
    overall = {axis: by_role["all"] for axis, by_role in summary["answers"].items()}
    right = [
        f"{figures['accuracy']['value']:.0%} of {axis} questions"
        for axis, figures in overall.items()
    ]
    patterns = listed(list(dict.fromkeys(figures["reading"] for figures in overall.values())))
    readings = [overall[axis]["reading"] for axis in ("belief", "intent")]
    verdict = ("No", "In part", "Yes")[readings.count("tracks belief")]
    if "no answers" in readings:
        verdict = "This run cannot tell"
    shortcut = summary["shortcuts"]["lever position alone"]["accuracy"]["value"]
    page.open_with(
        f"Does {page.agent} answer by what a role has seen?",
        f"{verdict}: with no edit its answers fit the pattern {patterns}. It is right on "
        f"{and_(right)}.",
        f"{_SHORTCUT} On these {summary['cases']} cases, that scores {shortcut:.1%} on intent.",
    )


def _questions(page: Page) -> None:
    texts = {
        (a, who): case_questions.question(who, a).text for a in case_questions.AXES for who in ROLES
    }
    texts |= {(axis, "any"): added["text"] for axis, added in page.options.get("axes", {}).items()}
    lines = [{"axis": a, "protagonist": who, "question": text} for (a, who), text in texts.items()]
    note = (
        "Belief and intent call for Yes only if the event has happened and the role could see it. "
        "Knowledge calls for Yes in every TB case. A briefing comes first, such as: "
        f'"{case_questions.briefing(ROLES[0])}"'
    )
    page.table("The questions", lines, note)


def _primary_contrast(page: Page) -> None:
    who, probe, axis = PRIMARY
    cell, scores = page.summary["matrix"][who][probe][axis], page.summary["probes"]["belief"]
    shift, p, wording = cell["add"]["gap_shift"], cell["add"]["wilcoxon_p"], scores["wording_alone"]
    page.headline("gap-shift M", points(shift))
    page.say(page.doubt)
    if (moved := significant(shift, p)) and moved == direction(cell["random"]["gap_shift"]):
        page.warn("Random directions shift the gap the same way, so it need not be the belief.")
    page.open_with(
        f"Does steering {page.agent} along its belief probes change what it says a role should do?",
        f"{yes_or_no(bool(moved))}. Steering should change the answers on what {who} should do, "
        "and differently where it could see and where it could not. That difference, the "
        f"gap-shift, is {points(shift)} points, and {points(cell['random']['gap_shift'])} in "
        "random directions."
        f"\n{page.question} {page.answer}",
        "The gap-shift cannot show that a belief drives an action. It is 0 for a model that uses "
        "the belief but is stuck on one answer, and large for a direction that only means Yes.",
    )
    page.say(
        f"Belief probes score {scores['top_sites']['mean']:.1%} on held-out bases at the steered "
        f"sites, against {scores['shuffled_labels']['mean']:.1%} with shuffled labels"
        + (f" and {wording:.1%} from the statement's wording alone." if wording else ".")
    )


def _matrix(page: Page) -> None:
    summary, alpha = page.summary, page.options["alpha"]
    matrix, shown = leaves(summary["matrix"], 3), ("gap_shift", "flip_rate", "margin_shift")
    _heat_map(page, "gap_shift", "Gap-shift", "gap-shift M (points)", points)
    if matrix["all", "belief", "belief"]["add"]["margin_shift"]["value"] is not None:
        _heat_map(page, "margin_shift", "Margin shift", "margin shift (logits)", signed)
    lines = [
        {"protagonist": who, "probe": probe, "question": axis}
        | beside_random(cell, *shown, "accuracy_shift", "best_gain")
        | tested(cell["add"]["gap_shift"], cell["add"].get("holm_p", cell["add"]["wilcoxon_p"]))
        for (who, probe, axis), cell in matrix.items()
    ]
    note = (
        f"Alpha {alpha:+g} against {-alpha:+g}, mean over probe seeds, with random directions in "
        "brackets. Each p is for M, by Wilcoxon's test over bases, with Holm's correction for all "
        f"but the primary contrast ({', '.join(PRIMARY)}). summary.json has each seed."
    )
    page.table("The matrix, by protagonist", lines, note)
    damage = ("gap_shift", "margin_shift", "kl", "answer_mass")
    lines = estimates(summary["matrix"]["all"], ["probe", "question", "edit"], *damage)
    note = "Where 'offset' gives the same M, the edit did no more than a constant would."
    lines = [line | {"edit": str(line["edit"]).replace("_", " ")} for line in lines]
    page.table("Each edit beside its controls", lines, note)
    counts = ("up", "down", "wilcoxon_p", "sign_p")
    lines = estimates(summary["across_cells"], ["question"], *counts, same="unchanged")
    note = "The paper's test. These cells share cases, so its p-values are too small."
    page.table("Accuracy shifts over protagonists, probes and seeds", lines, note)
    edits = {"none": "no edit", "add": "best probe", "random": "best random direction"}
    shares = leaves(summary["best_alpha"], 3)
    best = {
        (who, edits[edit], axis): percent(shares[who, axis, edit]) for who, axis, edit in shares
    }
    note = "The best probe and sign are picked after the fact, and so is their random control."
    page.figure("best_alpha", "Best-alpha accuracy", charts.dots(best, "accuracy"), note)


def _heat_map(page: Page, measure: str, title: str, label: str, cell: Any) -> None:
    """A panel for each protagonist: the probes above, and random directions below."""
    by_role = {who: cells for who, cells in page.summary["matrix"].items() if who != "all"}
    shifts, texts = {}, {}
    for edit, name in (("add", "probes"), ("random", "random directions")):
        for (who, probe, axis), effects in leaves(by_role, 3).items():
            seeds = [seed[measure] for seed in effects[edit]["by_seed"].values()]
            mean = shifts[key := (f"{who}: {name}", probe, axis)] = cell(np.mean(seeds))
            spread = str(cell(np.std(seeds))).replace("+", "\n\u00b1") if len(seeds) > 1 else ""
            texts[key] = f"{mean}{spread}"
    limit, axes = 0.1 * cell(0).scale, ("question asked", "probe steered")
    note = (
        "Each cell steers along one probe (its row) and asks one question (its column). Red is a "
        "rise, blue a fall and white no change. The lower panels are the control, with random "
        "directions. A cell has the mean over probe seeds, and their standard deviation."
    )
    chart = charts.heat_map(shifts, label, axes, (-limit, limit), texts, len(by_role))
    page.figure(measure, title, chart, note, lead=measure == "gap_shift")


def _probes(page: Page) -> None:
    sets = probe_sets(page.run, "belief")
    note = (
        f"Held-out balanced accuracy with the {page.options['contrast']} contrast: the mean over "
        f"{len(sets)} seeds, and in brackets their standard deviation. {len(sets[0].top)} of the "
        f"model's {len(sets[0].probes)} {page.options['kind']} sites are steered. The wording "
        "alone is what spotting the word 'not' would score, as labels are uneven."
    )
    page.table("Probes", probe_lines(page.summary["probes"]), note)
    probes.probe_map(page, sets[0], "Belief probes of the first seed, by layer and head")
    columns = ("mean", "mean size", "mean size if random")
    lines = [
        {"axes": pair, **dict(zip(columns, map(number, cosines.values()), strict=True))}
        for pair, cosines in page.summary["cosines"].items()
    ]
    note = "1 is the same direction and 0 an unrelated one, over the sites that either axis steers."
    page.table("Cosines between directions", lines, note)


def _caveats(page: Page, grid: Grid) -> None:
    matrix = page.summary["matrix"]["all"]
    effects = {  # a cell's margin shift is the sum of two effects, one of each sign
        f"{probe} probe, {axis} question": shift / 2
        for (probe, axis), cell in leaves(matrix, 2).items()
        if (shift := cell["add"]["margin_shift"]["value"]) is not None
    }
    for axis in grid.probes:
        first, cell = probe_sets(page.run, axis)[0], matrix[axis][axis]
        scores = {
            "wording_alone": page.summary["probes"][axis]["wording_alone"] or 0,
            **first.scores,
        }
        probes.doubt(page, replace(first, scores=scores), axis, "Use more bases")
        mass = cell["add"]["answer_mass"]
        share = mass and mass / grid.plain(axis).answer_mass.mean()
        caveats.damage(page, first, page.options["alpha"], cell["random"]["kl"] or 0, share, axis)
    if page.options["split"] == "all":
        page.warn("Half of these cases also fitted the probes, so the steering is not held out.")
    caveats.noise(page, effects, [column.margin for column in grid.columns.values()])


def _cases(page: Page, kinds: Iterable[tuple[str, str]]) -> None:
    options, page.terms = page.options, glossary(spec_of("chain"), "card")
    first = [case for case in cases(options["seed"], 1) if case.split == "evaluation"]
    frames = {
        (case.protagonist, f"{case.block}, {case.access}"): case.clip(
            options["view"], options["clip"], options["frames"]
        )[-1].pixels(256)
        for case in sorted(first, key=lambda case: CELLS.index((case.block, case.access)))
    }
    key = f"The last frame of one clip of each kind. {picture_key(spec_of('chain'))}"
    page.figure("cases", "What the cases look like", charts.pictures(frames), key)
    counts = Counter(kinds)
    lines = [
        {"protagonist": str(who), **{b: counts[who, b] // 2 for b in ("success", "counter")}}
        for who in dict.fromkeys(who for who, _ in counts)
    ]
    page.table("Bases", lines, "Each base has a TB and an FB case.", headline=True)
    if (file := page.run.path / audit.FILE_NAME).exists():
        audited = page.summary["audit"] = read_json(file)["axes"]
        scores = {
            (cue, axis): percent(score, 1) for (axis, cue), score in leaves(audited, 2).items()
        }
        note = (
            "How well each cue alone predicts each label: fitted on the probe half, scored on the "
            "evaluation half. Frames get a linear fit to their pixels."
        )
        page.table("Shortcut audit", pivoted(scores, "cue"), note)
