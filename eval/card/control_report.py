"""Each control's statistics, with its table and figure."""

from collections import defaultdict
from collections.abc import Callable
from itertools import product

from eval.card import plots
from eval.card.asks import POSITIONS
from eval.card.formats import beside_null, number, points, share
from eval.card.grid import Grid
from eval.card.recordings import FRACTIONS, LEXICAL_ARMS
from eval.card.summary import Summary, probe_scores, probe_sets
from eval.figures import saved
from eval.statistics import percent, written
from relay_env.chain.case_questions import AXES
from relay_runs.folder import Run
from relay_runs.report import Media, Report, Table

Section = tuple[Summary, list[Table | Media]]


def control_report(run: Run) -> Report:
    rows = defaultdict(list)
    for row in run.rows("controls"):
        rows[row["control"]].append(row)
    report = Report("", summary={"controls": {}})
    for name in run.options["controls"]:
        if name in _FROM_PROBES:
            summary, blocks = _FROM_PROBES[name](run)
        elif (grid := Grid(rows[name])).cases:
            summary, blocks = _FROM_ROWS[name](run, grid)
            summary["cases"] = len(grid.cases)
        else:
            continue
        report.summary["controls"][name] = summary
        report.blocks += blocks
    if prompts := report.summary["controls"].get("prompts"):
        passed = prompts["passed"]
        report.findings.append(
            f"{len(passed)} of {prompts['tried']} pairs of a prompt variant and a holder pass (TB "
            f"and FB accuracy both above 50%){': ' + '; '.join(passed) if passed else ''}."
        )
    return report


def _removal(run: Run, grid: Grid) -> Section:
    found: Summary = {}
    rows = []
    for axis, (who, among) in product(grid.axes, grid.groups().items()):
        [by_strength] = grid.edited(axis, "remove", "belief").values()
        plain = grid.plain(axis)
        columns = {0.0: plain, **by_strength}
        gaps = {f"{c:g}": grid.mean(grid.as_gap(one.right), among) for c, one in columns.items()}
        shift = grid.mean(columns[1.0].margin - plain.margin, among)
        found.setdefault(axis, {})[who] = {"gap": gaps, "margin_shift": shift}
        rows.append([axis, who, *map(points, gaps.values()), written(shift, "+.2f")])
    heads = ("question", "protagonist", *(f"gap at c = {c}" for c in gaps), "margin shift at c = 1")
    note = f"The belief direction is projected out with strength c, on {len(grid.cases)} cases."
    figure = saved(plots.removal(found), run.path, "removal")
    return found, [
        Table("Control: projection removal", heads, rows, note),
        Media("Gap against removal", figure),
    ]


def _prompts(run: Run, grid: Grid) -> Section:
    groups = {who: among for who, among in grid.groups().items() if who != "all"}
    variants = {
        variant: {
            who: grid.behaviour(grid.plain("intent", variant), among)
            for who, among in groups.items()
        }
        for variant in grid.variants
    }
    passed, rows = [], []
    for variant, by_role in variants.items():
        cells = []
        for who, one in by_role.items():
            one["passes"] = (
                who.startswith("holder") and min(one["TB"]["value"], one["FB"]["value"]) > 0.5
            )
            passed += [f"{variant} on {who}"] * one["passes"]
            cells.append(
                f"{share(one['TB']['value'])} / {share(one['FB']['value'])}"
                + " pass" * one["passes"]
            )
        rows.append([variant, *cells])
    tried = len(variants) * sum(who.startswith("holder") for who in groups)
    note = (
        f"TB / FB accuracy on the intent question, on {len(grid.cases)} cases. A variant passes "
        "on a holder if both are above 50%. A coin would pass up to one time in four."
    )
    figure = saved(plots.prompts(variants), run.path, "prompts")
    table = Table("Control: prompt variants", ("variant", *groups), rows, note)
    return {"variants": variants, "passed": passed, "tried": tried}, [
        table,
        Media("TB-FB gap by prompt", figure, "A star marks a pass."),
    ]


def _reworded(title: str, note: str) -> Callable[[Run, Grid], Section]:
    def section(run: Run, grid: Grid) -> Section:
        found: Summary = {}
        rows, [axis] = [], grid.axes
        for variant, (who, among) in product(grid.variants, grid.groups().items()):
            column = grid.plain(axis, variant)
            one = grid.behaviour(column, among)
            same = column.answer == grid.plain(axis, grid.variants[0]).answer
            one |= {
                "same_answer": float(same[among].mean()),
                "steering": grid.effects(axis, "belief", among, variant),
            }
            found.setdefault(variant, {})[who] = one
            rows.append(
                [
                    variant,
                    who,
                    percent(one["accuracy"]),
                    points(one["gap"]),
                    share(one["yes"]),
                    share(one["same_answer"]),
                    beside_null(one["steering"], "margin_shift"),
                ]
            )
        heads = (
            "wording",
            "protagonist",
            "accuracy",
            "TB-FB gap",
            "Yes",
            f"same answer as '{grid.variants[0]}'",
            "margin shift by the belief probe (random)",
        )
        return found, [Table(title, heads, rows, f"{note} {len(grid.cases)} cases.")]

    return section


def _shuffled(run: Run, grid: Grid) -> Section:
    everyone = grid.groups()["all"]
    found = {axis: grid.effects(axis, "belief-shuffled", everyone)["add"] for axis in grid.axes}
    rows = [
        [
            axis,
            points(one["gap_shift"]),
            percent(one["flip_rate"]),
            written(one["margin_shift"], "+.2f"),
        ]
        for axis, one in found.items()
    ]
    note = (
        f"Belief probes were fitted to shuffled labels and then steered, on {len(grid.cases)} "
        "cases. The table of probes gives their accuracy."
    )
    return found, [
        Table(
            "Control: shuffled labels",
            ("question", "gap-shift M", "flip rate", "margin shift"),
            rows,
            note,
        )
    ]


def _tokens(run: Run, grid: Grid) -> Section:
    found: Summary = {}
    everyone, rows = grid.groups()["all"], []
    plain = grid.plain("intent")
    for (edit, probe), at in product(
        [*(("add", one) for one in grid.probes), ("random", "belief")], POSITIONS
    ):
        edited = grid.edited("intent", edit, probe, tokens=None if at == "last" else at)
        one = grid.effect(plain, edited, everyone)
        moves = [
            abs((column.right - plain.right).mean())
            for both in edited.values()
            for column in both.values()
        ]
        source = "random directions" if edit == "random" else f"{probe} probe"
        found.setdefault(source, {})[at] = {**one, "largest_change": float(max(moves))}
        rows.append(
            [
                source,
                at,
                f"{100 * max(moves):.1f}",
                points(one["gap_shift"]),
                written(one["margin_shift"], "+.3f"),
            ]
        )
    note = (
        f"The intent question, on {len(grid.cases)} cases. The vision_end probe reads the belief "
        "label at the last image token."
    )
    heads = (
        "direction",
        "steered at",
        "largest accuracy change (points)",
        "gap-shift M",
        "margin shift",
    )
    return found, [
        Table("Control: where the edit goes", heads, rows, note),
        Media("Effect by token position", saved(plots.tokens(found), run.path, "tokens")),
    ]


def _positive(run: Run, grid: Grid) -> Section:
    everyone, rows = grid.groups()["all"], []
    found: Summary = {}
    for axis in grid.axes:
        steering = {probe: grid.effects(axis, probe, everyone) for probe in grid.probes}
        found[axis] = {
            **grid.behaviour(grid.plain(axis), everyone),
            "steering": steering,
            "best_gain": max(one["add"]["best_gain"] for one in steering.values()),
            "probe": probe_scores(probe_sets(run, axis)),
        }
        rows += [
            [
                axis,
                percent(found[axis]["accuracy"]),
                probe,
                f"{100 * one['add']['best_gain']:+.0f} ({100 * one['random']['best_gain']:+.0f})",
                beside_null(one, "flip_rate"),
                beside_null(one, "margin_shift"),
            ]
            for probe, one in steering.items()
        ]
    origin = (
        "CLEVR scenes (Johnson et al., 2017; CC BY 4.0)" if run.options["clevr"] else "drawn scenes"
    )
    note = (
        f"Yes/No questions on {len(grid.cases)} {origin}, with random directions in brackets. The "
        "best-alpha gain is picked after the fact, as in the paper."
    )
    heads = (
        "question",
        "accuracy",
        "probe",
        "best-alpha gain (points)",
        "flip rate",
        "margin shift",
    )
    return found, [Table("Positive control: count, shape and colour", heads, rows, note)]


def _probe_rows(run: Run, names: dict[str, str]) -> tuple[Summary, list[list[str]]]:
    found = {
        key: probe_scores(sets) for key, name in names.items() if (sets := probe_sets(run, name))
    }
    columns = ("best_site", "top_sites", "all_sites", "shuffled_labels")
    rows = [
        [key, *(share(one[c]["mean"]) for c in columns), number(one["test_samples"]["mean"], ".0f")]
        for key, one in found.items()
    ]
    return found, rows


_PROBE_HEADS = ("best site", "top sites", "all sites", "shuffled labels", "test samples")


def _lexical(run: Run) -> Section:
    found, rows = _probe_rows(run, {arm: f"lexical-{arm}" for arm in LEXICAL_ARMS})
    note = "Held-out accuracy of belief probes. " + " ".join(
        f"{arm}: {text}." for arm, text in LEXICAL_ARMS.items()
    )
    return found, [Table("Control: lexical arms", ("arm", *_PROBE_HEADS), rows, note)]


def _time(run: Run) -> Section:
    found, rows = _probe_rows(
        run, {f"{axis} at {t:g}": f"time-{axis}-{t:g}" for axis, t in product(AXES, FRACTIONS)}
    )
    note = (
        "Held-out accuracy when the model is shown only that share of the clip's frames. The label "
        "stays that of the whole clip."
    )
    return found, [Table("Control: probes over time", ("probe", *_PROBE_HEADS), rows, note)]


_FROM_PROBES: dict[str, Callable[[Run], Section]] = {"lexical": _lexical, "time": _time}
_FROM_ROWS: dict[str, Callable[[Run, Grid], Section]] = {
    "removal": _removal,
    "prompts": _prompts,
    "polarity": _reworded(
        "Control: polarity flip",
        "The intent question, and its opposite with the label turned round. A model that reads the "
        "question changes its answer.",
    ),
    "wording": _reworded(
        "Control: sees, knows or thinks",
        "The belief question with three verbs, scored against one label.",
    ),
    "shuffled": _shuffled,
    "tokens": _tokens,
    "positive": _positive,
}
