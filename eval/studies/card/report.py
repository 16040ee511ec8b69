"""The reports of `relay card` and `relay dataset`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from eval.core.unanswered import counted, sentence
from eval.report.caveats import damage, direction, noise_report, probe_warnings
from eval.report.figures import PROBE_MAP_KEY, picture_key, probe_map, saved
from eval.studies.card import audit, plots
from eval.studies.card.analysis import PRIMARY, Summary, matrix_summary, probe_sets, probe_summary
from eval.studies.card.cells import beside_random, effect_cells
from eval.studies.card.control_report import control_report
from eval.studies.card.grid import Grid, signature
from eval.studies.card.published import comparison
from relay_env.chain import case_questions
from relay_env.chain.cases import cases
from relay_env.chain.codes import ROLES
from relay_env.chain.story import TASK
from relay_env.worlds import spec_of
from relay_runs.cells import number, percent, points
from relay_runs.files import read_json
from relay_runs.folder import NoResultsError, Run
from relay_runs.report import Line, Media, Report, Table

_SETTING = (
    f"{TASK} Each case is a short clip of that game, with Yes or No questions about one role."
)


def dataset_report(run: Run) -> Report:
    kinds = [(row["protagonist"], row["block"]) for row in run.rows()]
    loading = f"datasets.load_dataset({str(run.path)!r})"
    report = Report("Relay Chain cases", summary={"cases": len(kinds)}, setting=_SETTING)
    report.extend(_about_cases(run, kinds, headline=True))
    answer = f"{len(kinds)} cases, in pairs of a TB and an FB twin. Load them with {loading}."
    report.open_with("What is in this CARD dataset?", answer, report.blocks[1])
    report.blocks.insert(1, _questions(run))
    return report


def card_report(run: Run) -> Report:
    grid, options = Grid(run.rows()), run.options
    if not grid.cases:
        raise NoResultsError(run)
    summary = matrix_summary(grid)
    report = Report(f"CARD: {options['agent']}", _findings(summary), [_answers(summary)], summary)
    report.setting, lead = _SETTING, report.blocks[0]
    halves = 2 if options["split"] == "all" else 1
    wanted = halves * len(cases(options["seed"], options["bases"])) // 2
    if summary["cases"] < wanted:
        report.unfinished = f"{summary['cases']} of {wanted} cases"
    if grid.probes:
        summary |= probe_summary(run, grid)
        report.findings += _steering_findings(summary)
        report.blocks += [*_steering(run, summary), *_probes(run, summary)]
        lead = next(block for block in report.blocks if isinstance(block, Media))
        report.extend(_caveats(run, grid, summary))
        if options["split"] == "all":
            report.warnings.append(
                "Half of these cases also fitted the probes, so the steering is not held out."
            )
    asked = [*run.rows(), *run.rows("controls")]
    if faults := counted(asked):
        report.warnings.append(
            f"{sentence(faults, len(asked))} Each counts as not right, and as neither Yes nor No."
        )
    report.extend(control_report(run))
    report.extend(_about_cases(run, zip(grid.protagonist, grid.block, strict=True), headline=False))
    if beside := comparison(options["agent"], summary):
        report.blocks.insert(1, beside)
    report.open_with(*_opening(options["agent"], summary), lead)
    report.blocks.insert(1, _questions(run))
    return report


def _opening(agent: str, summary: Summary) -> tuple[str, str]:
    right = {axis: own["all"] for axis, own in summary["answers"].items()}
    plain = "; ".join(
        f"{own['accuracy']['value']:.0%} of {axis} questions (pattern: {own['reading']})"
        for axis, own in right.items()
    )
    if "matrix" not in summary:
        return f"Does {agent} answer by what a role has seen?", f"It is right on {plain}."
    who, probe, axis = PRIMARY
    cell = summary["matrix"][who][probe][axis]
    own, null = (points(cell[edit]["gap_shift"]) for edit in ("add", "random"))
    moved = direction(cell["add"]["gap_shift"]) and cell["add"]["wilcoxon_p"] < 0.05
    return (
        f"Does steering {agent} along its belief probes change what it says a role should do?",
        f"{'It does' if moved else 'No change was shown'}: the gap-shift on {who}'s {axis} "
        f"question is {own} points, and {null} in random directions. With no edit it is right on "
        f"{plain}.",
    )


def _questions(run: Run) -> Table:
    rows = [
        [axis, who, case_questions.question(who, axis).text]
        for axis in case_questions.AXES
        for who in ROLES
    ]
    rows += [[axis, "any", own["text"]] for axis, own in run.options.get("axes", {}).items()]
    note = (
        "Belief and intent call for Yes only if the event has happened and the role could see it. "
        "Knowledge calls for Yes in every TB case. A briefing comes first, such as: "
        f'"{case_questions.briefing(ROLES[0])}"'
    )
    return Table("The questions", ("axis", "protagonist", "question"), rows, note)


def _caveats(run: Run, grid: Grid, summary: Summary) -> Report:
    cells = {
        f"{key['probe']} probe, {key['question']} question": c for key, c in _cells(summary, "all")
    }
    # A cell's margin shift is the sum of two effects, one of each sign.
    shifts = {name: cell["add"]["margin_shift"]["value"] for name, cell in cells.items()}
    effects = {name: shift / 2 for name, shift in shifts.items() if shift is not None}
    report = noise_report(run, effects, [column.margin for column in grid.columns.values()])
    for axis in grid.probes:
        probes, own = probe_sets(run, axis)[0], summary["matrix"]["all"][axis][axis]
        wording = {"wording_alone": summary["probes"][axis]["wording_alone"] or 0}
        report.warnings += probe_warnings(
            replace(probes, scores={**wording, **probes.scores}), f"The {axis}"
        )
        mass = own["add"]["answer_mass"]
        kept = mass and mass / grid.plain(axis).answer_mass.mean()
        if sign := damage(probes, run.options["alpha"], own["random"]["kl"], kept):
            report.warnings.append(f"Along {axis}: {sign}")
    return report


def _findings(summary: Summary) -> list[str]:
    shortcut = summary["shortcuts"]["lever position alone"]["accuracy"]["value"]
    return [
        f"On these {summary['cases']} cases, the shortcut of saying Yes whenever the role stands "
        f"near the gate scores {shortcut:.1%} on intent."
    ]


def _steering_findings(summary: Summary) -> list[str]:
    who, probe, axis = PRIMARY
    cell, scores = summary["matrix"][who][probe][axis], summary["probes"]["belief"]
    gap_shift, margin_shift = beside_random(cell, "gap_shift", "margin_shift").values()
    wording = scores["wording_alone"]
    return [
        f"Belief probes score {scores['top_sites']['mean']:.1%} on held-out bases at the steered "
        f"sites, against {scores['shuffled_labels']['mean']:.1%} with shuffled labels"
        + (f" and {wording:.1%} from the statement's wording alone." if wording else "."),
        f"Primary contrast, the {probe} probe on {who}'s {axis} question, with random directions "
        f"in brackets: gap-shift M {gap_shift} points, Wilcoxon p = "
        f"{cell['add']['wilcoxon_p']:.2g}; margin shift {margin_shift}.",
        "M alone cannot show whether a belief is routed to action. It is 0 for a model that uses "
        "the belief but is stuck on one answer, and it can be large for a direction that only "
        "means Yes.",
    ]


def _answers(summary: Summary) -> Table:
    answered = [(axis, *pair) for axis, own in summary["answers"].items() for pair in own.items()]
    answered += [("intent", f"({name})", own) for name, own in summary["shortcuts"].items()]
    lines = [
        {
            "question": axis,
            "protagonist": who,
            "accuracy": percent(own["accuracy"], 1),
            "TB-FB gap": points(own["gap"]),
            "signature": signature(own["signature"]),
            "reading": own["reading"],
            "AUROC": number(own["margin_auroc"]),
        }
        for axis, who, own in answered
    ]
    note = (
        "The signature is the accuracy in success-TB / success-FB / counter-TB / counter-FB. "
        "The reading names that pattern: answers may track the belief, the world (what is true, "
        "seen or not) or access only (whether the gate is in sight). AUROC is that of the answer's "
        "margin. Rows in brackets are shortcuts on the same cases. Intervals are 95%, over bases."
    )
    return Table.of("Answers with no edit", lines, note, headline=True)


def _cells(summary: Summary, who: str) -> Iterator[tuple[Line, dict[str, Any]]]:
    for probe, by_axis in summary["matrix"][who].items():
        for axis, cell in by_axis.items():
            yield {"probe": probe, "question": axis}, cell


def _steering(run: Run, summary: Summary) -> Iterator[Table | Media]:
    alpha, shown = run.options["alpha"], ("gap_shift", "flip_rate", "margin_shift")
    lines = [key | beside_random(cell, *shown) for key, cell in _cells(summary, "all")]
    note = (
        f"Alpha {alpha:+g} against {-alpha:+g}, mean over probe seeds. Random directions of the "
        "same norm are in brackets."
    )
    yield Table.of("The matrix, all protagonists", lines, note, headline=True)

    spread = (
        "Each cell steers along one probe (its row) and asks one question (its column). Red is a "
        "rise, blue a fall and white no change. The lower panels are the control, with random "
        "directions. A cell gives the mean over probe seeds, and their standard deviation."
    )
    figure = plots.matrix(summary["matrix"], "gap_shift", "gap-shift M (points)", 100, ".1f")
    yield Media("Gap-shift", saved(figure, run.path, "gap_shift"), spread)
    if summary["matrix"]["all"]["belief"]["belief"]["add"]["margin_shift"]["value"] is not None:
        figure = plots.matrix(summary["matrix"], "margin_shift", "margin shift (logits)", 1, ".2f")
        yield Media("Margin shift", saved(figure, run.path, "margin_shift"), spread)

    lines = [
        {"protagonist": who, **key, **beside_random(cell, *shown, "accuracy_shift", "best_gain")}
        | {"p for M": number(cell["add"].get("holm_p", cell["add"]["wilcoxon_p"]), ".2g")}
        for who in summary["matrix"]
        for key, cell in _cells(summary, who)
    ]
    note += (
        " The best-alpha gain is picked after the fact, as in the paper. Tests are Wilcoxon's over "
        f"bases, with Holm's correction for all but the primary contrast ({', '.join(PRIMARY)}). "
        "summary.json has each seed, and the sign tests."
    )
    yield Table.of("The matrix, by protagonist", lines, note)

    lines = [
        {**key, "edit": edit.replace("_", " "), **effect_cells(own, "gap_shift", "margin_shift")}
        | {"KL (nats)": number(own["kl"], ".3f")}
        | {"probability on the answers": percent(own["answer_mass"], 1)}
        for key, cell in _cells(summary, "all")
        for edit, own in cell.items()
    ]
    note = (
        "'other sites' steers as many sites from outside the top. 'offset' adds the edit's mean "
        "margin shift to every case: where it gives the same M, the edit did no more than a "
        "constant would."
    )
    yield Table.of("Each edit beside its nulls, and its damage", lines, note)

    lines = [
        {"question": axis, "up": own["up"], "unchanged": own["same"], "down": own["down"]}
        | {f"{test.title()} p": number(own[f"{test}_p"], ".2g") for test in ("wilcoxon", "sign")}
        for axis, own in summary["across_cells"].items()
    ]
    note = "The paper's test. These cells share cases, so its p-values are too small."
    yield Table.of("Accuracy shifts over protagonists, probes and seeds", lines, note)
    path = saved(plots.best_alpha(summary["best_alpha"]), run.path, "best_alpha")
    note = (
        "Accuracy on each question, by protagonist. The best edit is picked after the fact, as in "
        "the paper, so compare it with the best random direction."
    )
    yield Media("Best-alpha accuracy", path, note)


def _probes(run: Run, summary: Summary) -> Iterator[Table | Media]:
    titles = {name: name.replace("_", " ") for name in ("best_site", "top_sites", "all_sites")}
    titles |= {"reader": "many sites at once", "shuffled_labels": "shuffled labels"}
    lines: list[Line] = [
        {"axis": axis}
        | {
            titles[name]: percent(own[name]["interval"], 1, control=own[name]["sd"])
            for name in titles
        }
        | {"wording alone": percent(own["wording_alone"], 1)}
        for axis, own in summary["probes"].items()
    ]
    sets = probe_sets(run, "belief")
    sites = list(sets[0].probes.values())
    note = (
        "Balanced accuracy on bases kept from fitting and selection, with the "
        f"{run.options['contrast']} contrast; the mean over {len(sets)} seeds, its 95% interval, "
        f"and the standard deviation over seeds. The model has {len(sites)} "
        f"{run.options['kind']} sites of width "
        f"{len(sites[0].direction)} in {len({site.layer for site in sites})} layers, and "
        f"{len(sets[0].top)} are steered. The best site is the one that did best on other bases. "
        "The last column is what spotting the word 'not' would "
        "score, as labels are uneven."
    )
    yield Table.of("Probes", lines, note)
    path = saved(probe_map(sets[0]), run.path, "probes")
    note = f"The first seed. {PROBE_MAP_KEY}"
    yield Media("Belief probes by layer and head", path, note)
    rows = [[pair, *map(number, own.values())] for pair, own in summary["cosines"].items()]
    columns = ("axes", "mean", "mean size", "mean size if random")
    note = "1 is the same direction and 0 an unrelated one, over the sites that either axis steers."
    yield Table("Cosines between directions", columns, rows, note)


def _about_cases(run: Run, kinds: Iterable[tuple[str, str]], headline: bool) -> Report:
    counts, blocks = Counter(kinds), ("success", "counter")
    lines: list[Line] = [
        {"protagonist": str(who), **{block: counts[who, block] // 2 for block in blocks}}
        for who in dict.fromkeys(who for who, _ in counts)
    ]
    path = saved(plots.examples(run.options), run.path, "cases")
    bases = Table.of("Bases", lines, "Each base has a TB and an FB case.", headline)
    key = f"The last frame of one clip of each kind. {picture_key(spec_of('chain'))}"
    examples = Media("What the cases look like", path, key, ("counter", "TB", "FB"))
    report = Report(blocks=[bases, examples])
    if (run.path / audit.FILE_NAME).exists():
        report.summary["audit"] = found = read_json(run.path / audit.FILE_NAME)["axes"]
        rows = [[cue, *(percent(found[axis][cue], 1) for axis in found)] for cue in found["belief"]]
        note = (
            "How well each cue alone predicts each label: fitted on the probe half, scored on the "
            "evaluation half. Frames get a linear fit to their pixels."
        )
        report.blocks.append(Table("Shortcut audit", ("cue", *found), rows, note, headline))
    return report
