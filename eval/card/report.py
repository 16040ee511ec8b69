"""The reports of `relay card` and `relay dataset`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from eval.card import audit, plots
from eval.card.control_report import control_report
from eval.card.formats import beside_null, measure, number, points, share, signature
from eval.card.grid import Grid
from eval.card.published import comparison
from eval.card.summary import PRIMARY, Summary, matrix_summary, probe_sets, probe_summary
from eval.figures import probe_map, saved
from eval.statistics import written
from relay_env import InputError
from relay_env.chain.cases import cases
from relay_runs.files import read_json
from relay_runs.folder import Run
from relay_runs.report import Media, Report, Table


def dataset_report(run: Run) -> Report:
    rows = list(run.rows())
    loading = f"datasets.load_dataset({str(run.path)!r})"
    report = Report(
        "Relay Chain cases",
        [f"{len(rows)} cases are written. Load them with {loading}."],
        summary={"cases": len(rows)},
    )
    report.extend(
        _about_cases(run, ((row["protagonist"], row["block"]) for row in rows), headline=True)
    )
    return report


def card_report(run: Run) -> Report:
    grid, options = Grid(run.rows()), run.options
    if not grid.cases:
        raise InputError(f"{run.path} has no scored cases yet; run its command again to resume it")
    summary = matrix_summary(grid)
    report = Report(
        f"CARD: {options['agent']}", _findings(run, summary), [_answers(summary)], summary
    )
    if grid.probes:
        summary |= probe_summary(run, grid)
        report.findings += _steering_findings(summary)
        report.blocks += [*_steering(run, summary), *_probes(run, summary)]
    report.extend(control_report(run))
    report.extend(_about_cases(run, zip(grid.protagonist, grid.block, strict=True), headline=False))
    if beside := comparison(options["agent"], summary):
        report.blocks.insert(1, beside)
    return report


def _findings(run: Run, summary: Summary) -> list[str]:
    options, found = run.options, []
    wanted = len(cases(options["seed"], options["bases"])) // (
        1 if options["split"] == "all" else 2
    )
    if summary["cases"] < wanted:
        found.append(
            f"Unfinished: {summary['cases']} of {wanted} cases. Run the command again to resume."
        )
    answers = {axis: one["all"] for axis, one in summary["answers"].items()}
    shortcut = summary["shortcuts"]["lever position alone"]["accuracy"]["value"]
    found.append(
        f"Unsteered, on {summary['cases']} cases: "
        + "; ".join(
            f"{axis} {share(one['accuracy']['value'])} ({one['reading']})"
            for axis, one in answers.items()
        )
        + f". Lever position alone scores {share(shortcut)} on intent."
    )
    if replies := summary.get("replies"):
        found.append(
            f"{replies['unparsed']} of {replies['count']} replies could not be parsed, and count "
            "as No."
        )
    if options["split"] == "all" and "matrix" in summary:
        found.append(
            "Half of these cases also fitted the probes, so the steering figures are not held out."
        )
    return found


def _steering_findings(summary: Summary) -> list[str]:
    who, probe, axis = PRIMARY
    cell = summary["matrix"][who][probe][axis]
    scores = summary["probes"]["belief"]
    return [
        f"Belief probes score {share(scores['top_sites']['mean'])} on held-out bases at the "
        f"steered sites, against {share(scores['shuffled_labels']['mean'])} with shuffled labels"
        + (
            f" and {share(scores['wording_alone'])} from the statement's wording alone."
            if scores["wording_alone"]
            else "."
        ),
        f"Primary contrast, the {probe} probe on {who}'s {axis} question, with random directions "
        f"in brackets: gap-shift M {beside_null(cell, 'gap_shift')} points, Wilcoxon p = "
        f"{cell['add']['wilcoxon_p']:.2g}; margin shift {beside_null(cell, 'margin_shift')}.",
        "M alone cannot show whether a belief is routed to action. It is 0 for a model that uses "
        "the belief but is stuck on one answer, and it can be large for a direction that only "
        "means Yes.",
    ]


def _answers(summary: Summary) -> Table:
    def line(name: str, who: str, one: Summary) -> list[str]:
        accuracy = written(one["accuracy"], ".1f", 100, "%")
        return [
            name,
            who,
            accuracy,
            points(one["gap"]),
            signature(one["signature"]),
            one["reading"],
            number(one["margin_auroc"]),
        ]

    rows = [
        line(axis, who, one)
        for axis, by_role in summary["answers"].items()
        for who, one in by_role.items()
    ]
    rows += [line("intent", f"({name})", one) for name, one in summary["shortcuts"].items()]
    heads = ("question", "protagonist", "accuracy", "TB-FB gap", "signature", "reading", "AUROC")
    note = (
        "The signature is the accuracy in success-TB / success-FB / counter-TB / counter-FB. "
        "AUROC is that of the answer's margin. Rows in brackets are shortcuts on the same cases. "
        "Intervals are 95%, over bases."
    )
    return Table("Answers with no edit", heads, rows, note, headline=True)


def _cells(summary: Summary, *roles: str) -> Iterator[tuple[list[str], dict[str, Any]]]:
    for who in roles or summary["matrix"]:
        for probe, by_axis in summary["matrix"][who].items():
            for axis, cell in by_axis.items():
                yield [who, probe, axis], cell


def _steering(run: Run, summary: Summary) -> Iterator[Table | Media]:
    alpha, names = run.options["alpha"], ("protagonist", "probe", "question")
    shown = {"gap_shift": "gap-shift M", "flip_rate": "flip rate", "margin_shift": "margin shift"}
    rows = [
        [*key[1:], *(beside_null(cell, one) for one in shown)]
        for key, cell in _cells(summary, "all")
    ]
    note = (
        f"Alpha {alpha:+g} against {-alpha:+g}, mean over probe seeds. Random directions of the "
        "same norm are in brackets."
    )
    yield Table(
        "The matrix, all protagonists", (*names[1:], *shown.values()), rows, note, headline=True
    )

    spread = "Mean and standard deviation over probe seeds."
    figure = plots.matrix(summary["matrix"], "gap_shift", "gap-shift M (points)", 100, ".1f")
    yield Media("Gap-shift", saved(figure, run.path, "gap_shift"), spread)
    if summary["matrix"]["all"]["belief"]["belief"]["add"]["margin_shift"]["value"] is not None:
        figure = plots.matrix(summary["matrix"], "margin_shift", "margin shift (logits)", 1, ".2f")
        yield Media("Margin shift", saved(figure, run.path, "margin_shift"), spread)

    shown["accuracy_shift"] = "accuracy shift"
    rows = [
        [
            *key,
            *(beside_null(cell, one) for one in shown),
            f"{100 * cell['add']['best_gain']:+.1f} ({100 * cell['random']['best_gain']:+.1f})",
            f"{cell['add']['holm_p']:.2g}"
            if "holm_p" in cell["add"]
            else f"{cell['add']['wilcoxon_p']:.2g} (primary)",
        ]
        for key, cell in _cells(summary)
    ]
    yield Table(
        "The matrix, by protagonist",
        (*names, *shown.values(), "best-alpha gain", "p for M"),
        rows,
        f"{note} The best-alpha gain is picked after the fact, as in the paper. Tests are "
        "Wilcoxon's over bases, with Holm's correction for all but the primary contrast. "
        "summary.json has each seed, and the sign tests.",
    )
    rows = [
        [
            *key[1:],
            edit.replace("_", " "),
            *(measure(name, one[name]) for name in ("gap_shift", "margin_shift")),
            number(one["kl"], ".3f"),
            share(one["answer_mass"]),
        ]
        for key, cell in _cells(summary, "all")
        for edit, one in cell.items()
    ]
    yield Table(
        "Each edit beside its nulls, and its damage",
        (
            *names[1:],
            "edit",
            "gap-shift M",
            "margin shift",
            "KL (nats)",
            "probability on the answers",
        ),
        rows,
        "'other sites' steers as many sites from outside the top. 'offset' adds the edit's mean "
        "margin shift to every "
        "case: where it gives the same M, the edit did no more than a constant would.",
    )
    rows = [
        [
            axis,
            *(str(one[n]) for n in ("up", "same", "down")),
            f"{one['wilcoxon_p']:.2g}",
            f"{one['sign_p']:.2g}",
        ]
        for axis, one in summary["across_cells"].items()
    ]
    yield Table(
        "Accuracy shifts over protagonists, probes and seeds",
        ("question", "up", "unchanged", "down", "Wilcoxon p", "sign test p"),
        rows,
        "The paper's test. These cells share cases, so its p-values are too small.",
    )
    figure = plots.best_alpha(summary["best_alpha"])
    yield Media(
        "Best-alpha accuracy",
        saved(figure, run.path, "best_alpha"),
        "Picked after the fact, as in the paper, so compare it with the best random direction.",
    )


def _probes(run: Run, summary: Summary) -> Iterator[Table | Media]:
    heads = {
        "best_site": "best site",
        "top_sites": "top sites",
        "all_sites": "all sites",
        "reader": "many sites at once",
        "shuffled_labels": "shuffled labels",
    }
    rows = [
        [
            axis,
            *(f"{one[n]['mean']:.1%} ± {100 * one[n]['sd']:.1f}" for n in heads),
            share(one["wording_alone"]),
        ]
        for axis, one in summary["probes"].items()
    ]
    sets, sites = probe_sets(run, "belief"), run.config["agents"]["agent"]["sites"]
    note = (
        "Balanced accuracy on bases kept from fitting and selection, with the "
        f"{run.options['contrast']} contrast; mean and standard deviation over {len(sets)} seeds. "
        f"The model has {sites['count']} {run.options['kind']} sites of width {sites['width']} in "
        f"{sites['layers']} layers, and {len(sets[0].top)} are steered. The last column is what "
        "spotting the word 'not' would score, as labels are uneven."
    )
    yield Table("Probes", ("axis", *heads.values(), "wording alone"), rows, note)
    yield Media(
        "Belief probes by layer and head",
        saved(probe_map(sets[0]), run.path, "probes"),
        "The first seed. Dots mark the steered sites.",
    )
    rows = [[pair, *map(number, one.values())] for pair, one in summary["cosines"].items()]
    yield Table(
        "Cosines between directions",
        ("axes", "mean", "mean size", "mean size if random"),
        rows,
        "Over the sites that either axis steers.",
    )


def _about_cases(run: Run, kinds: Iterable[tuple[str, str]], headline: bool) -> Report:
    counts = Counter(kinds)
    roles = dict.fromkeys(who for who, _ in counts)
    rows = [
        [str(who), *(str(counts[who, block] // 2) for block in ("success", "counter"))]
        for who in roles
    ]
    report = Report(
        "",
        blocks=[
            Table(
                "Bases",
                ("protagonist", "success", "counter"),
                rows,
                "Each base has a TB and an FB case.",
                headline,
            ),
            Media(
                "What the cases look like",
                saved(plots.examples(run.options), run.path, "cases"),
                "The last frame of a clip.",
            ),
        ],
    )
    if (run.path / audit.FILE_NAME).exists():
        report.summary["audit"] = found = read_json(run.path / audit.FILE_NAME)["axes"]
        rows = [
            [cue, *(written(found[axis][cue], ".1f", 100, "%") for axis in found)]
            for cue in found["belief"]
        ]
        note = (
            "How well each cue alone predicts each label: fitted on the probe half, scored on the "
            "evaluation half. Frames get a linear fit to their pixels."
        )
        report.blocks.append(Table("Shortcut audit", ("cue", *found), rows, note, headline))
    return report
