"""Each control's statistics, with its table and figure."""

from collections.abc import Callable
from itertools import product

from eval.report.figures import saved
from eval.studies.card import plots
from eval.studies.card.analysis import Summary, probe_scores, probe_sets
from eval.studies.card.asks import POSITIONS
from eval.studies.card.cells import beside_random, effect_cells
from eval.studies.card.grid import Grid
from eval.studies.card.recordings import FRACTIONS, LEXICAL_ARMS
from relay_env.chain.case_questions import AXES
from relay_runs.cells import number, percent, points, signed
from relay_runs.folder import Run
from relay_runs.report import Line, Media, Report, Table

Section = tuple[Summary, list[Table | Media]]


def control_report(run: Run) -> Report:
    rows = list(run.rows("controls"))
    report = Report(summary={"controls": {}})
    for name in run.options["controls"]:
        if name in _FROM_PROBES:
            summary, blocks = _FROM_PROBES[name](run)
        elif (grid := Grid(row for row in rows if row["control"] == name)).cases:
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
    lines = []
    for axis, (who, among) in product(grid.axes, grid.groups().items()):
        [by_strength] = grid.edited(axis, "remove", "belief").values()
        columns = {0.0: grid.plain(axis), **by_strength}
        gaps = {f"{c:g}": grid.mean(grid.as_gap(columns[c].right), among) for c in columns}
        shift = grid.mean(columns[1.0].margin - columns[0.0].margin, among)
        found.setdefault(axis, {})[who] = {"gap": gaps, "margin_shift": shift}
        cells = {f"gap at c = {c}": points(gap) for c, gap in gaps.items()}
        cells["margin shift at c = 1"] = signed(shift, 3)
        lines.append({"question": axis, "protagonist": who, **cells})
    note = f"The belief direction is projected out with strength c, on {len(grid.cases)} cases."
    key = "A line for each protagonist. It falls toward 0 if the answers rest on that direction."
    figure = Media("Gap against removal", saved(plots.removal(found), run.path, "removal"), key)
    return found, [Table.of("Control: projection removal", lines, note), figure]


def _prompts(run: Run, grid: Grid) -> Section:
    groups = {who: among for who, among in grid.groups().items() if who != "all"}
    variants: Summary = {variant: {} for variant in grid.variants}
    lines: dict[str, Line] = {variant: {"variant": variant} for variant in variants}
    passed = []
    for variant, who in product(variants, groups):
        variants[variant][who] = own = grid.behaviour(grid.plain("intent", variant), groups[who])
        worst = min(own["TB"]["value"], own["FB"]["value"])
        own["passes"] = who.startswith("holder") and worst > 0.5
        passed += [f"{variant} on {who}"] * own["passes"]
        lines[variant] |= {f"{who}, {access}": percent(own[access]) for access in ("TB", "FB")}
    tried = len(variants) * sum(who.startswith("holder") for who in groups)
    note = (
        f"TB and FB accuracy on the intent question, on {len(grid.cases)} cases. A variant passes "
        "on a holder if both are above 50%. A coin would pass up to one time in four."
    )
    figure = saved(plots.prompts(variants), run.path, "prompts")
    return {"variants": variants, "passed": passed, "tried": tried}, [
        Table.of("Control: prompt variants", lines.values(), note),
        Media(
            "TB-FB gap by prompt", figure, "Red favours TB cases, and blue FB. A star marks a pass."
        ),
    ]


def _reworded(title: str, note: str) -> Callable[[Run, Grid], Section]:
    def section(run: Run, grid: Grid) -> Section:
        found: Summary = {}
        lines, [axis], first = [], grid.axes, grid.variants[0]
        for variant, (who, among) in product(grid.variants, grid.groups().items()):
            column = grid.plain(axis, variant)
            found.setdefault(variant, {})[who] = own = grid.behaviour(column, among)
            same = column.answer == grid.plain(axis, first).answer
            own["same_answer"] = float(same[among].mean())
            own["steering"] = grid.effects(axis, "belief", among, variant)
            cells = {
                "accuracy": percent(own["accuracy"]),
                "TB-FB gap": points(own["gap"]),
                "Yes": percent(own["yes"], 1),
                f"same answer as '{first}'": percent(own["same_answer"], 1),
                **beside_random(own["steering"], "margin_shift"),
            }
            lines.append({"wording": variant, "protagonist": who, **cells})
        shift = "The margin shift is the belief probe's, with random directions in brackets."
        return found, [Table.of(title, lines, f"{note} {shift} {len(grid.cases)} cases.")]

    return section


def _shuffled(run: Run, grid: Grid) -> Section:
    everyone = grid.groups()["all"]
    found = {axis: grid.effects(axis, "belief-shuffled", everyone)["add"] for axis in grid.axes}
    lines = [
        {"question": axis, **effect_cells(effect, "gap_shift", "flip_rate", "margin_shift")}
        for axis, effect in found.items()
    ]
    note = (
        f"Belief probes were fitted to shuffled labels and then steered, on {len(grid.cases)} "
        "cases. The table of probes gives their accuracy."
    )
    return found, [Table.of("Control: shuffled labels", lines, note)]


def _tokens(run: Run, grid: Grid) -> Section:
    found: Summary = {}
    everyone, plain, lines = grid.groups()["all"], grid.plain("intent"), []
    sources = [*product(["add"], grid.probes), ("random", "belief")]
    for (edit, probe), at in product(sources, POSITIONS):
        edited = grid.edited("intent", edit, probe, tokens=None if at == "last" else at)
        effect = grid.effect(plain, edited, everyone)
        columns = (column for both in edited.values() for column in both.values())
        largest = float(max(abs((column.right - plain.right).mean()) for column in columns))
        source = "random directions" if edit == "random" else f"{probe} probe"
        found.setdefault(source, {})[at] = {**effect, "largest_change": largest}
        cells = {"largest accuracy change (points)": number(largest, ".1f", scale=100)}
        cells |= effect_cells(effect, "gap_shift", "margin_shift")
        lines.append({"direction": source, "steered at": at, **cells})
    note = (
        f"The intent question, on {len(grid.cases)} cases. The vision_end probe reads the belief "
        "label at the last image token."
    )
    key = "The bars of a group edit the same tokens of the prompt, each along another direction."
    figure = Media("Effect by token position", saved(plots.tokens(found), run.path, "tokens"), key)
    return found, [Table.of("Control: where the edit goes", lines, note), figure]


def _positive(run: Run, grid: Grid) -> Section:
    everyone, lines = grid.groups()["all"], []
    found: Summary = {}
    for axis in grid.axes:
        steering = {probe: grid.effects(axis, probe, everyone) for probe in grid.probes}
        found[axis] = grid.behaviour(grid.plain(axis), everyone) | {
            "steering": steering,
            "best_gain": max(effects["add"]["best_gain"] for effects in steering.values()),
            "probe": probe_scores(probe_sets(run, axis)),
        }
        for probe, effects in steering.items():
            cells = beside_random(effects, "best_gain", "flip_rate", "margin_shift")
            accuracy = percent(found[axis]["accuracy"])
            lines.append({"question": axis, "accuracy": accuracy, "probe": probe, **cells})
    origin = (
        "CLEVR scenes (Johnson et al., 2017; CC BY 4.0)" if run.options["clevr"] else "drawn scenes"
    )
    note = (
        f"Yes/No questions on {len(grid.cases)} {origin}, with random directions in brackets. The "
        "best-alpha gain is in points, and is picked after the fact, as in the paper."
    )
    return found, [Table.of("Positive control: count, shape and colour", lines, note)]


def _probed(run: Run, title: str, recordings: dict[str, str], note: str) -> Section:
    sets = {key: probe_sets(run, name) for key, name in recordings.items()}
    found = {key: probe_scores(own) for key, own in sets.items() if own}
    names = ("best_site", "top_sites", "all_sites", "shuffled_labels")
    lines = [
        {
            "probe": key,
            **{name.replace("_", " "): percent(scores[name]["interval"]) for name in names},
            "test samples": round(scores["test_samples"]["mean"]),
        }
        for key, scores in found.items()
    ]
    return found, [Table.of(title, lines, note)]


def _lexical(run: Run) -> Section:
    arms = " ".join(f"{arm}: {text}." for arm, text in LEXICAL_ARMS.items())
    recordings = {arm: f"lexical-{arm}" for arm in LEXICAL_ARMS}
    note = f"Held-out accuracy of belief probes. {arms}"
    return _probed(run, "Control: lexical arms", recordings, note)


def _time(run: Run) -> Section:
    recordings = {f"{axis} at {t:g}": f"time-{axis}-{t:g}" for axis, t in product(AXES, FRACTIONS)}
    note = (
        "Held-out accuracy when the model is shown only that share of the clip's frames. The label "
        "stays that of the whole clip."
    )
    return _probed(run, "Control: probes over time", recordings, note)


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
