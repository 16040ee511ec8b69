"""The figures of `relay stories`."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from eval.core.statistics import Estimate
from eval.core.twins import COIN
from eval.report.figures import COLOURS, MARKERS, SHARES, literal, new_figure
from eval.studies.stories.analysis import FRAMES, OUTCOMES


def agent_curves(
    agents: Sequence[str], panels: Mapping[str, Mapping[str, Sequence[Estimate]]]
) -> Figure:
    """A panel for each question, with a line for each of its series over the agents."""
    figure = new_figure(3.6 * len(panels) + 0.5, 4.2)
    rows = figure.subplots(1, len(panels), sharey=True, squeeze=False)
    for axes, (title, series) in zip(rows[0], panels.items(), strict=True):
        for k, (label, estimates) in enumerate(series.items()):
            style = k if len(series) > 1 else -1  # a lone line is none of those in the legend
            _line(axes, style, estimates, label, 0.06 * (k - (len(series) - 1) / 2))
        axes.axhline(COIN, color="0.6", linestyle="--")
        axes.set_xticks(range(len(agents)), map(literal, agents), rotation=30, ha="right")
        axes.set(title=title, ylim=SHARES)
    rows[0, 0].set_ylabel("twin accuracy")
    lines, labels = max(rows[0], key=lambda axes: len(axes.lines)).get_legend_handles_labels()
    if len(lines) > 1:
        figure.legend(lines, labels, loc="outside upper center", ncols=4, frameon=False)
    return figure


def _line(axes: Axes, k: int, estimates: Sequence[Estimate], label: str, shift: float) -> None:
    value, low, high = np.array([[e["value"], e["low"], e["high"]] for e in estimates], float).T
    x, colour = np.arange(len(estimates)) + shift, COLOURS[k % len(COLOURS)]
    axes.vlines(x, low, high, color=colour, alpha=0.5)
    axes.plot(x, value, marker=MARKERS[k % len(MARKERS)], color=colour, label=label)


def swap_bars(table: Mapping[str, Any]) -> Figure:
    """A panel for each route and question, with a bar for each swap, divided by its outcomes."""
    figure = new_figure(9, 0.8 + 2.3 * len(table))
    panels = figure.subplots(len(table), len(FRAMES), sharex=True, sharey=True, squeeze=False)
    for axes, (route, frame) in zip(panels.flat, product(table, FRAMES), strict=True):
        shares = table[route]["shares"]
        left = np.zeros(len(shares))
        for outcome, colour in zip(OUTCOMES, ("0.85", *COLOURS), strict=False):
            sizes = [own[frame][outcome]["value"] for own in shares.values()]
            label = outcome if axes is panels[0, 0] else None
            axes.barh(list(shares), sizes, left=left, color=colour, label=label)
            left += sizes
        axes.set(title=f"{route} belief, asked about {frame}", xlim=(0, 1))
    panels[0, 0].invert_yaxis()
    figure.supxlabel("share of answers", fontsize="medium")
    figure.legend(loc="outside upper right", ncols=len(OUTCOMES), frameon=False)
    return figure
