"""The report of `relay train`: the learning curves, then the held-out episodes."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from eval.reporting.figures import COLOURS, literal, new_figure, saved
from eval.rollout.report import episode_report
from relay_runs.folder import Row, Run
from relay_runs.report import Media, Report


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


def training_report(run: Run) -> Report:
    report = episode_report(run)
    if rows := run.curve():
        report.summary["training"] = rows[-1]
        report.blocks.append(Media("Learning curves", saved(curves(rows), run.path, "curves")))
    report.findings.append(f"To use the trained agent, pass --agent {run.path}")
    return report
