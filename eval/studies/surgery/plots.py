"""The certificate's heat map, the curves of scouting and of the sweep, and the filmstrip."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from eval.report import replay
from eval.report.figures import COLOURS, MARKERS, new_figure
from eval.studies.surgery.analysis import Results, grouped
from eval.studies.surgery.criteria import CRITERIA
from eval.studies.surgery.experiments import ONE_SHOT, STRENGTHS
from relay_env import Episode
from relay_runs.folder import Row

DOUBT_NAMES = {
    "no cue": "toward the no-cue mean",
    "midpoint": "toward the class midpoint",
    "random doubt": "random, same norm and rank",
    "motor scout": "motor push, same norm",
}
_MET, _NEAR, _FAR = np.array([(0.78, 0.89, 0.96), (1.0, 0.88, 0.7), (0.93, 0.5, 0.2)])
_STRIP = 14  # frames


def heat_map(results: Results) -> Figure:
    """Blue where a criterion is met; the deeper the orange, the wider the miss."""
    models = [model for group in grouped(results, "world", "core").values() for model in group]
    measured = {measure for found in results.values() for measure in found}
    criteria = [criterion for criterion in CRITERIA if criterion.measure in measured]
    figure = new_figure(4.2 + 0.62 * len(models), 1.1 + 0.3 * len(criteria))
    axes, colours = figure.subplots(), np.ones((len(criteria), len(models), 3))
    for row, criterion in enumerate(criteria):
        for column, model in enumerate(models):
            if criterion.measure not in results[model]:
                continue
            value = results[model][criterion.measure]
            miss = 1.0 if value is None else min(1.0, criterion.shortfall(value))
            colours[row, column] = _NEAR + miss * (_FAR - _NEAR) if miss else _MET
            text, weight = "-" if value is None else f"{value:.2f}", "bold" if miss else "normal"
            axes.text(column, row, text, ha="center", va="center", size=8, weight=weight)
    axes.imshow(colours, aspect="auto")
    axes.set_yticks(range(len(criteria)), [f"{c.title}  {c.rule}" for c in criteria], size=9)
    axes.set_xticks(range(len(models)), [f"{m.world}\n{m.core}\n{m.seed}" for m in models], size=8)
    axes.xaxis.tick_top()
    axes.vlines(np.arange(1, len(models)) - 0.5, -0.5, len(criteria) - 0.5, "white")
    axes.hlines(np.arange(1, len(criteria)) - 0.5, -0.5, len(models) - 0.5, "white")
    return figure


def scouting_curves(results: Results) -> Figure:
    figure, strengths = new_figure(8.5, 3.7), np.array((0, *STRENGTHS))
    titles = {"late": "edited at the junction", "early": "edited three steps earlier"}
    for axes, timing in zip(figure.subplots(1, 2, sharey=True), ONE_SHOT, strict=True):
        for k, (edit, name) in enumerate(DOUBT_NAMES.items()):
            names = [f"{timing} {edit} at {strength:g}" for strength in strengths]
            curves = np.array(
                [[found[point] for point in names] for found in results.values()], float
            )
            x, label = strengths + 0.008 * (k - 1.5), name if timing == "late" else None
            axes.fill_between(x, curves.min(0), curves.max(0), color=COLOURS[k], alpha=0.12, lw=0)
            axes.plot(x, curves.mean(0), marker=MARKERS[k], color=COLOURS[k], label=label)
        axes.set(xlabel="strength of the edit", xticks=strengths, ylim=(-0.04, 1.04))
        axes.set_title(titles[timing])
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("share of episodes with scouting")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def sweep_curves(results: Results) -> Figure:
    """A row for each architecture. Lines are means, and each mark is one seed on one arm."""
    cores, arms = grouped(results, "core"), next(iter(results)).fact.classes
    figure = new_figure(11, 1 + 2.7 * len(cores))
    grid = figure.subplots(len(cores), 3, sharex=True, sharey=True, squeeze=False)
    for panels, ((core,), group) in zip(grid, cores.items(), strict=True):
        for axes, name in zip(panels, ("late", "misled"), strict=False):
            _mean_line(axes, group, f"{name} recovers", color="black", lw=1)
            for (k, arm), (model, found) in product(enumerate(arms), group.items()):
                if (share := found[f"{name} recovers from {arm}"]) is not None:
                    style = {"color": COLOURS[k], "mfc": "none", "ms": 5 + 4 * k}
                    axes.plot(model.override, share, MARKERS[model.seed % len(MARKERS)], **style)
        lines = {"task": "task solved", "obeys": "guesses, then obeys"}
        for k, (name, label) in enumerate({**lines, "late worst control": "worst control"}.items()):
            style = {"color": COLOURS[k + 3], "marker": "+x."[k], "ms": 9, "label": label}
            _mean_line(panels[2], group, name, **style)
        panels[0].set_ylabel(f"{core.upper()}: share of episodes")
    fractions = sorted({model.override or 0.0 for model in results})
    least = min(filter(None, fractions), default=1.0)
    for axes in grid.flat:
        axes.set_xscale("symlog", linthresh=least, linscale=0.6)
        axes.set_xticks(fractions, [f"{100 * fraction:g}%" for fraction in fractions])
        axes.set(ylim=(-0.08, 1.08), xlim=(-0.3 * least, 1.6 * max(least, *fractions)))
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    titles = ("edited: reverts at the re-cue", "unedited, false cue: reverts", "skill and controls")
    for axes, title in zip(grid[0], titles, strict=True):
        axes.set_title(title)
    figure.supxlabel("override fraction (log scale)", size=10)
    keys = [
        Line2D([], [], color=COLOURS[k], marker="o", mfc="none", ls="") for k in range(len(arms))
    ]
    handles, labels = grid[0, 2].get_legend_handles_labels()
    labels = [*(f"from the {arm} arm" for arm in arms), *labels]
    figure.legend(keys + handles, labels, loc="outside upper center", ncols=6, frameon=False)
    return figure


def _mean_line(axes: Axes, group: Results, measure: str, **style: Any) -> None:
    shares = [found[measure] for found in group.values()]
    means = pd.Series(shares, [model.override for model in group], float).groupby(level=0).mean()
    axes.plot(means, **style)


def filmstrip(strips: Mapping[str, tuple[Episode, Row]]) -> Figure:
    """What the agent saw, one episode a line, up to a few steps after the edit."""
    edited = {
        title: {decision["step"] for decision in row["decisions"] if decision["edited"]}
        for title, (_, row) in strips.items()
    }
    first = max(0, min(set().union(*edited.values()), default=0) + 5 - _STRIP)
    steps = range(first, min(first + _STRIP, max(row["steps"] for _, row in strips.values()) + 1))
    figure = new_figure(0.85 * len(steps), 1.15 * len(strips) + 0.3)
    parts = figure.subfigures(len(strips), 1, squeeze=False)[:, 0]
    for part, (title, (episode, row)) in zip(parts, strips.items(), strict=True):
        panels = dict(zip(steps, part.subplots(1, len(steps), squeeze=False)[0], strict=True))
        part.suptitle(f"{title}: {row['outcome'].replace('_', ' ')}", size=10, x=0.005, ha="left")
        for step, axes in panels.items():
            axes.set(xticks=[], yticks=[], frame_on=step in edited[title])
            axes.spines[:].set(color=COLOURS[1], linewidth=3)
        for moment in replay.replayed(episode, row):
            if moment.step in panels:
                panels[moment.step].imshow(replay.picture(moment.world.view(row["role"]), 128))
    return figure
