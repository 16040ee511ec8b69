"""The charts: dots with intervals, curves with bands, divided bars, heat maps and pictures.

Each takes its `Points`. Shares that are made by `percent` get an axis from 0 to 100. A chart is
made at its size in a paper, one column wide or two, and a page shows it enlarged.
"""

import math
import textwrap
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from relay_runs.cells import Number, number
from relay_runs.files import replacing

Points = Mapping[Any, Any]
"""Numbers, estimates or cells, each under `place`, `(series, place)` or `(panel, series, place)`.

In a heat map the series are the rows, and the places the columns.
"""

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
"""Okabe and Ito's, which stay apart under colour blindness."""
COLUMN, TWO_COLUMNS = 3.3, 6.8  # inches
_STYLE: Any = {"font.size": 7, "axes.titlesize": 7, "axes.linewidth": 0.5, "lines.linewidth": 1}
in_print = rc_context(_STYLE | {"pdf.fonttype": 42})  # many publishers refuse Type 3 fonts
"""Decorates a function that draws, so that its words have their size in print."""
_MARKERS = "osD^vPX"
_RINGS: dict[str, Any] = {"linestyle": "", "marker": "o", "mfc": "none", "mew": 0.6, "ms": 4}


@in_print
def saved(chart: Figure, folder: Path, name: str) -> Path:
    """The path of the PNG. A PDF for papers lies beside it."""
    path = folder / "figures" / f"{name}.png"
    with replacing(path) as scratch:
        chart.savefig(scratch, dpi=200)
    chart.set_layout_engine("none")  # it is laid out by now, and that is half of the work
    with replacing(path.with_suffix(".pdf")) as scratch:
        chart.savefig(scratch, dpi=300, metadata={"CreationDate": None})
    return path


def _shown(name: Any, width: int = 26) -> str:
    """In a few lines, and never read as a formula. Long names mostly differ at their ends."""
    text = str(name) if len(str(name)) <= 96 else f"{name[:40]}\u2026{name[-55:]}"
    return "\n".join(textwrap.fill(line, width) for line in text.split("\n")).replace("$", r"\$")


class _Chart:
    """Points by panel, series and place, and the figure that holds the panels."""

    def __init__(self, points: Points) -> None:
        self.panels: dict[Any, dict[Any, dict[Any, Number]]] = {}
        keys = [("", "", *(key if isinstance(key, tuple) else [key]))[-3:] for key in points]
        self.cells = [
            cell if isinstance(cell, Number) else number(cell) for cell in points.values()
        ]
        for (panel, series, place), cell in zip(keys, self.cells, strict=True):
            self.panels.setdefault(panel, {}).setdefault(series, {})[place] = cell
        self.series, self.places = (list(dict.fromkeys(key[k] for key in keys)) for k in (1, 2))
        self.figure = Figure(layout="constrained")

    def each(
        self, width: float, height: float, across: int = 3, **sharing: Any
    ) -> Iterator[tuple[Axes, dict[Any, dict[Any, Number]]]]:
        """Each panel's axes, of about this size in inches, with its series."""
        across = min(across, len(self.panels))
        down = math.ceil(len(self.panels) / across)
        wide = TWO_COLUMNS if width * across > COLUMN - 1 else COLUMN
        self.figure.set_size_inches(wide, 0.55 + height * down)
        grid = self.figure.subplots(down, across, squeeze=False, **sharing)
        for axes, title in zip_longest(grid.flat, self.panels):
            if title is None:
                axes.remove()
            else:
                axes.set_title(_shown(title, 32))
                yield axes, self.panels[title]

    def style(self, series: Any) -> dict[str, Any]:
        k = self.series.index(series)
        marker = _MARKERS[k % len(_MARKERS)]
        return {"color": COLOURS[k % len(COLOURS)], "marker": marker, "label": _shown(series, 50)}

    def finished(self, level: float | None = None, axis: str = "y") -> Figure:
        """With its legend, and in each panel a grid and a dotted `level` across the `axis`."""
        marks: dict[str, Any] = {}
        for axes, panel in zip(self.figure.axes, self.panels.values(), strict=True):
            handles, labels = axes.get_legend_handles_labels()
            marks |= dict(zip(labels, handles, strict=True))
            cell = next(cell for series in panel.values() for cell in series.values())
            axes.grid(axis=axis, alpha=0.3)  # type: ignore[arg-type]
            axes.set_axisbelow(True)
            if cell.unit == "%":
                axes.set(**{f"{axis}lim": (-3, 103)})
                getattr(axes, f"{axis}axis").set_major_formatter("{x:.0f}%")
            if level is not None:
                line = axes.axhline if axis == "y" else axes.axvline
                line(level * cell.scale, color="0.4", linestyle=":")
        if marks:
            fitting = int(self.figure.get_figwidth() / (0.5 + 0.055 * max(map(len, marks))))
            place: Any = {"loc": "outside upper center", "ncols": max(1, fitting), "frameon": False}
            self.figure.legend(list(marks.values()), list(marks), **place)
        if any(cell.low is not None for cell in self.cells):
            self.figure.set_label(f"{'Bands' if axis == 'y' else 'Lines'} are 95% intervals.")
        return self.figure


def _parts(cells: Mapping[Any, Number]) -> Any:
    """The values, the two ends of their intervals, and the controls. NaN is for none."""
    parts = [[cell.value, cell.low, cell.high, cell.control] for cell in cells.values()]
    return np.array(parts, float).T * [cell.scale for cell in cells.values()]


def _samples(cells: Mapping[Any, Number], places: Any) -> tuple[list[Any], list[float]]:
    """The cells' samples, and the place of each."""
    marks = [
        (at, cell, x) for at, cell in zip(places, cells.values(), strict=True) for x in cell.samples
    ]
    return [at for at, _, _ in marks], [x * cell.scale for _, cell, x in marks]


def _name_lines(axes: Axes, names: Sequence[Any], label: str) -> None:
    axes.set_yticks(range(len(names)), map(_shown, names))
    axes.set(xlabel=_shown(label, 36), ylim=(len(names) - 0.4, -0.6))
    axes.locator_params("x", nbins=4)


@in_print
def dots(points: Points, label: str = "", level: float | None = None) -> Figure:
    """A line for each place, with a dot and an interval for each series.

    A cell's control is a cross, and each of its samples a ring. `label` names the axis, and
    without one each panel has its own scale. `level`, such as chance, is a dotted line.
    """
    chart = _Chart(points)
    lines = max(_shown(place).count("\n") for place in chart.places)
    height = 0.2 + (0.13 + 0.06 * len(chart.series) + 0.1 * lines) * len(chart.places)
    for axes, panel in chart.each(2 + 0.2 * lines, height, 4, sharey=True, sharex=bool(label)):
        for k, (series, cells) in enumerate(panel.items()):
            shift = 0.7 * (k - (len(panel) - 1) / 2) / len(panel)
            y, style = [chart.places.index(place) + shift for place in cells], chart.style(series)
            value, low, high, control = _parts(cells)
            axes.hlines(y, low, high, color=style["color"])
            axes.plot(value, y, linestyle="", markersize=3.5, **style)
            axes.plot(control, y, "x", color="0.25", markersize=5)
            axes.plot(*_samples(cells, np.add(y, 0.2))[::-1], color="0.25", **_RINGS)
        _name_lines(axes, chart.places, label)
    return chart.finished(level, "x")


@in_print
def curves(
    points: Points, x: str, label: str = "", level: float | None = None, backward: bool = False
) -> Figure:
    """A curve for each series over its places, with a band for its intervals.

    Controls make a dashed curve, and samples small rings. `x` names the places, which run from
    right to left if `backward`. `label` and `level` are as for `dots`.
    """
    chart = _Chart(points)
    named = [_shown(place) for place in chart.places if isinstance(place, str)]
    for axes, panel in chart.each(2, 1.7, sharey=bool(label)):
        for series, cells in panel.items():
            cells = cells if named else dict(sorted(cells.items()))
            places = [chart.places.index(place) for place in cells] if named else list(cells)
            (value, low, high, control), style = _parts(cells), chart.style(series)
            axes.plot(places, value, markersize=3 if len(cells) < 30 else 0, **style)
            axes.plot(places, control, "--", color=style["color"], linewidth=0.7)
            axes.plot(*_samples(cells, places), color=style["color"], **_RINGS)
            axes.fill_between(places, low, high, color=style["color"], alpha=0.15, linewidth=0)
        if named:
            axes.set_xticks(range(len(named)), named, rotation=30, ha="right")
        elif all(isinstance(place, int) for place in chart.places):
            axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        axes.set(xlabel=x, xinverted=backward)
    chart.figure.supylabel(_shown(label, 36), fontsize="medium")
    return chart.finished(level)


@in_print
def bars(points: Points, label: str) -> Figure:
    """A bar for each place, divided among the series. Each part has its size written in it."""
    chart = _Chart(points)
    for axes, panel in chart.each(2, 0.3 + 0.22 * len(chart.places), 2, sharex=True, sharey=True):
        left = np.zeros(len(chart.places))
        for series, cells in panel.items():
            sizes = np.nan_to_num(_parts({at: cells.get(at, Number(0)) for at in chart.places})[0])
            style = {name: chart.style(series)[name] for name in ("color", "label")}
            parts = axes.barh(range(len(sizes)), sizes, left=left, **style)
            texts = [f"{size:.0f}" if size else "" for size in sizes]
            ink = "black" if style["color"] in COLOURS[3:6] else "white"
            axes.bar_label(parts, texts, label_type="center", color=ink)
            left += sizes
        _name_lines(axes, chart.places, label)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
    chart.cells = []  # no interval is drawn
    return chart.finished(axis="x")


@in_print
def heat_map(
    points: Points,
    label: str,
    axis_names: tuple[str, str] = ("", ""),
    limits: tuple[float, float] = (0, 0),
    texts: Mapping[Any, str] | None = None,
    across: int = 1,
) -> Figure:
    """A coloured cell for each point, with a row for each series and a column for each place.

    Args:
        label: Names the colour bar. Without one there is none.
        axis_names: What the columns are, and what the rows.
        limits: The values at the ends of the colours. If they lie evenly about 0, blue is below
            0 and red above, and they are widened to hold every value.
        texts: What to write in cells, by the points' keys. By default each cell's value.
        across: How many panels stand side by side.
    """
    chart, (low, high), colours = _Chart(points), limits, "viridis"
    if low == -high:
        high = np.nanmax([high or 1e-9, *abs(_parts(dict(enumerate(chart.cells)))[0])])
        low, colours = -high, "RdBu_r"
    if texts is None:
        texts = {
            key: str(cell).replace(" ", "\n") for key, cell in zip(points, chart.cells, strict=True)
        }
    written = {("", *key)[-3:]: text for key, text in texts.items()}
    longest = max(
        len(word) for text in [*written.values(), *chart.places] for word in str(text).split()
    )
    lines = max(text.count("\n") for text in [*written.values(), *map(_shown, chart.series)])
    width = (0.1 + 0.05 * longest) * len(chart.places)
    height = min(3.6 + lines, 0.3 + (0.16 + 0.09 * lines) * len(chart.series))
    panels = chart.each(width, height, across, sharex=True, sharey=True)
    for (axes, rows), panel in zip(panels, chart.panels, strict=True):
        values = np.array(
            [
                _parts({at: rows.get(row, {}).get(at, Number(None)) for at in chart.places})[0]
                for row in chart.series
            ]
        )
        image = axes.imshow(values, colours, vmin=low, vmax=high, aspect="auto")
        for (y, x), shade in np.ndenumerate(image.to_rgba(values)[..., :3] @ [0.3, 0.59, 0.11]):
            if text := written.get((panel, chart.series[y], chart.places[x])):
                ink = "white" if shade < 0.45 else "black"
                axes.text(x, y, text, ha="center", va="center", color=ink, size=6)
        for axis, names in ((axes.xaxis, chart.places), (axes.yaxis, chart.series)):
            step = math.ceil(len(names) / 24) if isinstance(names[0], int) else 1
            axis.set_ticks(range(0, len(names), step), map(_shown, names[::step]))
        crowded = isinstance(chart.places[0], str) and width * across > TWO_COLUMNS - 1
        axes.tick_params("x", labelrotation=90 if crowded else 0)
    chart.figure.supxlabel(axis_names[0], fontsize="medium")
    chart.figure.supylabel(axis_names[1], fontsize="medium")
    if label:
        chart.figure.colorbar(image, ax=chart.figure.axes, label=label)
    return chart.figure


@in_print
def pictures(frames: Points, outlined: Container[Any] = ()) -> Figure:
    """The RGB `frames`, each under its `(row, column)`."""
    rows, columns = (list(dict.fromkeys(key[k] for key in frames)) for k in (0, 1))
    side = min(1.5, (TWO_COLUMNS - 1) / len(columns))
    figure = Figure((TWO_COLUMNS, 0.3 + side * len(rows)), layout="constrained")
    for (y, x), axes in np.ndenumerate(figure.subplots(len(rows), len(columns), squeeze=False)):
        if (key := (rows[y], columns[x])) in frames:
            axes.imshow(frames[key])
        axes.set(xticks=[], yticks=[], frame_on=key in outlined)
        axes.spines[:].set(color=COLOURS[1], linewidth=2)
        axes.set_title("" if y else _shown(columns[x]))
        axes.set_ylabel("" if x else _shown(rows[y], 18), rotation=0, ha="right", va="center")
    return figure
