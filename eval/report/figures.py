"""What all figures share, and those of probes, returns and training."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from eval.core.statistics import Estimate
from eval.core.twins import COIN
from relay_env import WorldSpec
from relay_runs.files import replacing
from relay_runs.ledger import Row

if TYPE_CHECKING:
    from probes import ProbeSet

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
MARKERS = "osD^vP"
SHARES = (-0.03, 1.03)  # the limits of an axis of shares
TWINS_KEY = (
    "Each dot is a share of pairs, and its line the 95% interval. The dashed line is a coin."
)
CURVES_KEY = "Each panel follows one logged figure over the steps of training."
PROBE_MAP_KEY = (
    "Each cell is one site's probe. Dark purple is chance, and yellow is perfect. The lower panel "
    "is the control with shuffled labels. White dots mark the top sites. They were chosen on other "
    "layouts than these scores come from, so other sites may score higher here."
)


def new_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def saved(figure: Figure, folder: Path, name: str) -> Path:
    """The path of the PNG. A PDF for papers lies beside it."""
    path = folder / "figures" / f"{name}.png"
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=120)
    figure.set_layout_engine("none")  # it is laid out by now, and that is half of the work
    # Many publishers refuse the default Type 3 fonts.
    with replacing(path.with_suffix(".pdf")) as scratch, rc_context({"pdf.fonttype": 42}):
        figure.savefig(scratch, dpi=300, metadata={"CreationDate": None})
    return path


def literal(text: str) -> str:
    """Matplotlib would read text between dollar signs as a formula."""
    return text.replace("$", r"\$")


def picture_key(world: WorldSpec) -> str:
    """What each thing in the world's frames stands for."""
    return " ".join(f"{thing.capitalize()}: {text}." for thing, text in world.picture_key.items())


def probe_map(probes: "ProbeSet") -> Figure:
    """Held-out accuracy by layer and head, above the same for shuffled labels."""
    counts: dict[int, int] = {}
    cells = {}
    for site, probe in probes.probes.items():
        cells[site] = counts.get(probe.layer, 0), probe.layer
        counts[probe.layer] = cells[site][0] + 1
    shape = max(counts.values()), max(counts) + 1
    figure = new_figure(9, min(10, 2.2 + 0.36 * shape[0]))
    panels = figure.subplots(2, 1, sharex=True)
    for axes, score, title in zip(
        panels, ("test", "shuffled"), ("true labels", "shuffled labels"), strict=True
    ):
        grid = np.full(shape, np.nan)
        for site, cell in cells.items():
            grid[cell] = 100 * getattr(probes[site], score)
        image = axes.imshow(grid, vmin=50, vmax=100, cmap="viridis", aspect="auto")
        axes.set(title=title, ylabel="head" if probes.source.get("kind") == "head" else "site")
        axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    rows, layers = zip(*(cells[site] for site in probes.top), strict=True)
    panels[0].scatter(layers, rows, s=22, c="white", edgecolors="black", linewidths=0.8)
    panels[1].set_xlabel("layer")
    figure.colorbar(image, ax=panels, label="held-out balanced accuracy (%)", extend="min")
    return figure


def _wrapped(name: str) -> str:
    """In at most three lines. Long names mostly differ at their ends."""
    short = name if len(name) <= 96 else f"{name[:40]}\u2026{name[-55:]}"
    return "\n".join(textwrap.wrap(short, 36))


def twin_plot(names: Sequence[str], estimates: Iterable[Estimate]) -> Figure:
    """A line for each twin accuracy, beside a coin's."""
    figure = interval_plot(names, {"": list(estimates)}, "twin accuracy")
    figure.axes[0].axvline(COIN, color="0.6", linestyle="--")
    figure.axes[0].set_xlim(SHARES)
    return figure


def interval_plot(
    names: Sequence[str], series: Mapping[str, Sequence[Estimate]], label: str
) -> Figure:
    """One line for each name, with a point and an interval for each series."""
    names = [_wrapped(name) for name in names]
    lines = max(name.count("\n") for name in names)
    figure = new_figure(8, 1.3 + (0.3 + 0.15 * lines) * len(names))
    axes = figure.subplots()
    for k, (title, estimates) in enumerate(series.items()):
        y = np.arange(len(names)) + 0.6 / len(series) * (k - (len(series) - 1) / 2)
        value, low, high = np.array([[e["value"], e["low"], e["high"]] for e in estimates], float).T
        colour, marker = COLOURS[k % len(COLOURS)], MARKERS[k % len(MARKERS)]
        axes.hlines(y, low, high, color=colour)
        axes.plot(value, y, marker, color=colour, label=literal(title), markersize=5)
    axes.set_yticks(range(len(names)), [literal(name) for name in names])
    axes.set(xlabel=label, ylim=(len(names) - 0.4, -0.6))
    axes.grid(axis="x", alpha=0.3)
    if len(series) > 1:
        figure.legend(loc="outside upper right", ncols=len(series), frameon=False)
    return figure


def outcome_bars(counts: Mapping[str, Mapping[str, int]]) -> Figure:
    """A bar for each name, divided by how its episodes ended."""
    figure = new_figure(8, 1.1 + 0.4 * len(counts))
    axes, left = figure.subplots(), np.zeros(len(counts))
    outcomes = sorted(
        {end for own in counts.values() for end in own}, key=lambda e: (e != "success", e)
    )
    for k, outcome in enumerate(outcomes, "success" not in outcomes):
        sizes = [own.get(outcome, 0) for own in counts.values()]
        style: dict[str, Any] = {
            "color": COLOURS[k % len(COLOURS)],
            "label": literal(outcome.replace("_", " ")),
        }
        bars = axes.barh([literal(_wrapped(name)) for name in counts], sizes, left=left, **style)
        axes.bar_label(bars, [size or "" for size in sizes], label_type="center", color="white")
        left += sizes
    axes.set(xlabel="episodes", ylim=(len(counts) - 0.4, -0.6))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside upper right", ncols=4, frameon=False)
    return figure


def curves(rows: Sequence[Row]) -> Figure:
    """One panel for each number in the rows, against `step`."""
    numbers = {n: None for row in rows for n, v in row.items() if isinstance(v, int | float)}
    names = [name for name in numbers if name not in ("step", "seconds")]
    across = min(3, len(names))
    down = -(-len(names) // across)
    figure = new_figure(3.3 * across + 0.4, 2.5 * down)
    for number, name in enumerate(names, 1):
        points = [(row["step"], row[name]) for row in rows if row.get(name) is not None]
        axes = figure.add_subplot(down, across, number)
        axes.plot(*zip(*points, strict=True), color=COLOURS[0], marker="." * (len(points) < 30))
        axes.set(title=literal(name.replace("_", " ")), xlabel="step")
        axes.grid(alpha=0.3)
    return figure
