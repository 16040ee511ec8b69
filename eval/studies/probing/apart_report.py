"""What `relay probe --apart` and `--along` add to the report of a probe set."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from eval.core import contrasts
from eval.report.caveats import direction, probe_warnings
from eval.report.figures import COLOURS, MARKERS, literal, new_figure, saved
from probes import ProbeSet
from probes.intervals import intervals
from probes.probe_set import FILE_NAME
from relay_runs.cells import percent
from relay_runs.folder import Row, Run
from relay_runs.report import Media, Report, Table

ALONG, WRITES, SECOND = "along", "writes", "apart"
"""The two tables, and the folder of the second label's probe set."""
FLIPS, LEAVES = 0.9, 0.1  # the shares of changed answers that show a dissociation

Changes = Mapping[str, Mapping[str, Any]]
"""Estimates by edit, and then by the label that a question is about."""


def add_along(run: Run, report: Report) -> None:
    """When each label becomes decodable."""
    rows = sorted(run.rows(ALONG), key=lambda row: -row["steps_before"])
    labels = [run.options["label"], *filter(None, [run.options.get("apart")])]
    curves = {name: [r for r in rows if r["label"] == name and "reader" in r] for name in labels}
    if {row["label"] for row in rows} != set(labels):
        report.unfinished = "the steps have yet to be probed"
        return
    report.summary["along"] = curves
    note = (
        "Each mark is a probe of its own, for the label's value at the decision, with its 95% "
        "interval. A dashed line is a probe on that step's frame alone: above it, the agent "
        "remembers. Early steps come from the longer episodes only."
    )
    figure = saved(_along_figure(curves), run.path, "along")
    report.blocks.insert(0, Media("When each label can be read", figure, note))
    report.findings.append(" ".join(_onset(name, own) for name, own in curves.items()))


def _onset(name: str, rows: Sequence[Row]) -> str:
    """`rows` run up to the decision."""
    onset = None
    for row in rows:
        onset = (onset or row) if direction(row["reader"], 0.5) > 0 else None
    if not onset:
        return f"At the decision, '{name}' is not read clearly above chance."
    return f"'{name}' is read above chance from {onset['steps_before']} steps before the decision."


def _along_figure(curves: Mapping[str, Sequence[Row]]) -> Figure:
    figure = new_figure(8, 3.6)
    axes = figure.subplots()
    axes.axhline(50, color="0.6", linewidth=1)
    for k, (name, rows) in enumerate(curves.items()):
        x, colour = [row["steps_before"] for row in rows], COLOURS[k]
        value, low, high = (
            100 * np.array([row["reader"][part] for row in rows], float)
            for part in ("value", "low", "high")
        )
        axes.fill_between(x, low, high, alpha=0.12, linewidth=0, color=colour)
        axes.plot(x, value, marker=MARKERS[k], label=literal(name), color=colour)
        pixels = [100 * row["pixels"]["value"] for row in rows]
        axes.plot(
            x, pixels, "--", linewidth=1, label=literal(f"{name}, from the frame"), color=colour
        )
    axes.invert_xaxis()
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="steps before the decision", ylabel="held-out accuracy (%)", ylim=(20, 103))
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure


def add_apart(run: Run, report: Report) -> None:
    """The second label's probes, and what writing each label changes. It leads the report."""
    names, rows = (run.options["label"], run.options["apart"]), list(run.rows(WRITES))
    done, wanted = len({row["episode"] for row in rows}), run.options["episodes"] // 2
    if done < wanted:
        report.unfinished = f"{done} of {wanted} episodes are written into"
        return
    sets = [ProbeSet.load(folder / FILE_NAME) for folder in (run.path, run.path / SECOND)]
    decoding = {name: intervals(probes) for name, probes in zip(names, sets, strict=True)}
    changes, right = _changes(rows)
    report.warnings += probe_warnings(sets[1], f"The {names[1]}")
    if len(right) < 2:
        report.warnings.append(
            f"{run.options['role']} is asked only one question under these settings, so no answer "
            "can be seen to stay as it was. Give the world a setting that adds a second."
        )
    apart = _dissociated(changes, names)
    report.summary["apart"] = {"probes": decoding, "changed": changes, "right": right}
    report.summary["apart"]["dissociated"] = apart
    columns = {"reader": "all sites", "top_sites": "written sites", "pixels": "control: pixels"}
    lines = [
        {"label": name} | {title: percent(own.get(score)) for score, title in columns.items()}
        for name, own in decoding.items()
    ]
    note = "Balanced accuracy on held-out layouts, from the same recordings."
    report.blocks.insert(0, Table.of("The two labels' probes", lines, note, headline=True))
    effects = " ".join(
        f"Writing '{name}' changes "
        + ", and ".join(
            f"{percent(own)} of the answers on '{asked}'"
            for asked, own in changes[f"write {name}"].items()
        )
        + "."
        for name in names
    )
    report.open_with(
        f"Does {sets[0].source.get('name', 'the agent')} hold '{names[0]}' and '{names[1]}' apart?",
        f"{'Yes' if apart else 'That was not shown'}. {effects}",
        _changes_table(changes, right),
    )


def _changes(rows: Sequence[Row]) -> tuple[Changes, dict[str, Any]]:
    """How often each edit changes each answer, and how often the unedited one is right."""
    plain = {row["episode"]: row["answers"] for row in rows if row["condition"] == "none"}
    table = pd.DataFrame(
        {
            "edit": row["condition"].partition(" #")[0],
            "family": row["family"],
            "asked": asked,
            "changed": answer != plain[row["episode"]][asked],
            "right": answer == row["truths"][asked],
        }
        for row in rows
        for asked, answer in row["answers"].items()
    )

    def rates(own: pd.DataFrame, column: str) -> dict[str, Any]:
        by_question = contrasts.groups(own, "asked").items()
        return {asked: contrasts.rate(some, column) for asked, some in by_question}

    edits = contrasts.groups(table, "edit")
    right = rates(edits.pop("none"), "right")
    return {edit: rates(own, "changed") for edit, own in edits.items()}, right


def _dissociated(changes: Changes, names: Sequence[str]) -> bool:
    """Whether each write flips the answer to a question of its own, and nothing else moves."""
    shares = pd.DataFrame(changes).map(lambda estimate: estimate["value"])
    flips = shares[[f"write {name}" for name in names]] >= FLIPS
    each_its_own = flips.any().all() and flips.any(axis=1).sum() == len(names)
    return bool(each_its_own and (shares > LEAVES).to_numpy().sum() == len(names))


def _changes_table(changes: Changes, right: Mapping[str, Any]) -> Table:
    lines = [
        {"edit": edit} | {f"changes '{asked}'": percent(share) for asked, share in own.items()}
        for edit, own in changes.items()
    ]
    unedited = " and ".join(f"{percent(share)} on '{asked}'" for asked, share in right.items())
    note = (
        "The share of answers that change, by the label that the question is about. A write puts "
        "the other class's mean into the top sites' probe directions; 'random' makes the same "
        f"change in random directions. The labels count as apart if each write flips {FLIPS:.0%} "
        f"of the answers to a question of its own, and no other cell exceeds {LEAVES:.0%}. With no "
        f"edit the answers are right in {unedited}."
    )
    return Table.of("What each write changes", lines, note, headline=True)
