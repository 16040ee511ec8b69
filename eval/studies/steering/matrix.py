"""The closed-loop matrix: each axis that is steered, against what happens to the team."""

from typing import Any

import pandas as pd

from eval.core import contrasts
from eval.core.episodes import world_of
from eval.report.figures import COLOURS, MARKERS, literal, new_figure, saved
from relay_runs.cells import points, signed
from relay_runs.folder import Run
from relay_runs.report import Line, Media, Report, Table

_NOTE = (
    "The change from no edit, paired by episode, with 95% intervals. In brackets is the largest "
    "change under a random direction of the same norm. Rates change in points."
)


def axis_report(run: Run, table: pd.DataFrame) -> Report:
    measures = {n: own for n, own in world_of(run.options).measures.items() if n in table}
    titles = {"return": "return", **{name: measure.title for name, measure in measures.items()}}
    matrix: dict[str, dict[str, Any]] = {}
    lines: list[Line] = []
    for name, rows in contrasts.groups(table[table["edit"] == "add"]).items():
        axis, alpha = rows[["axis", "alpha"]].iloc[0]
        alike = table[(table["axis"] == axis) & (table["alpha"] == alpha)]
        randoms = alike[alike["edit"] == "random"]["condition"].unique()
        matrix.setdefault(axis, {})[f"{alpha:+g}"] = figures = {}
        lines.append({"axis": axis, "alpha": signed(alpha, 1)})
        for column, title in titles.items():
            nulls = [contrasts.change(table, column, drawn, "none")["value"] for drawn in randoms]
            largest = max((null for null in nulls if null is not None), key=abs, default=None)
            change = contrasts.change(table, column, name, "none")
            figures[column] = {**change, "random": largest}
            cell: Any = points if column in measures and not measures[column].form else signed
            lines[-1][title] = cell(change, control=largest, shows_n=change["n"] < len(rows))
    figure = Media("Each axis beside chance", saved(_plot(matrix, titles), run.path, "axes"), _KEY)
    blocks: list[Table | Media] = [Table.of("Steering along each axis", lines, _NOTE, True), figure]
    return Report(blocks=blocks, summary={"axes": matrix})


_KEY = "Changes from no edit, with 95% intervals. A cross is the largest under a random direction."


def _plot(matrix: dict[str, dict[str, Any]], titles: dict[str, str]) -> Any:
    cells = [(k, axis, alpha) for k, axis in enumerate(matrix) for alpha in matrix[axis]]
    # A measure gets no panel if no episode has it, such as a delay where none got that far.
    titles = {
        column: title
        for column, title in titles.items()
        if any(matrix[axis][alpha][column]["n"] for _, axis, alpha in cells)
    }
    figure = new_figure(1.5 + 3 * len(titles), 1.1 + 0.35 * len(cells))
    panels = figure.subplots(1, len(titles), sharey=True, squeeze=False)[0]
    for axes, (column, title) in zip(panels, titles.items(), strict=True):
        axes.axvline(0, color="0.7", linewidth=1)
        for y, (k, axis, alpha) in enumerate(cells):
            own, colour = (
                pd.Series(matrix[axis][alpha][column], dtype=float),
                COLOURS[k % len(COLOURS)],
            )
            axes.hlines(y, own["low"], own["high"], color=colour)
            axes.plot(own["value"], y, MARKERS[k % len(MARKERS)], color=colour)
            axes.plot(own["random"], y, "x", color="0.3")
        axes.set(xlabel=literal(f"change in {title}"), ylim=(len(cells) - 0.5, -0.5))
    panels[0].set_yticks(
        range(len(cells)), [literal(f"{axis} {alpha}") for _, axis, alpha in cells]
    )
    return figure
