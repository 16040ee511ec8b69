"""The dose-response figure of a run that steers at several strengths."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from eval.core.episodes import world_of
from eval.report.figures import COLOURS, new_figure, saved
from relay_runs.folder import Run
from relay_runs.report import Media

_STYLES: dict[str, dict[str, Any]] = {
    "random": {"label": "random directions", "color": "0.6", "linewidth": 1, "marker": "."},
    "offset": {"label": "constant offset", "color": COLOURS[1], "linestyle": "--", "marker": "s"},
    "add": {"label": "the probes' direction", "color": COLOURS[0], "marker": "o"},
}


def dose_response(
    run: Run, conditions: Mapping[str, Mapping[str, Any]], heading: str = "Dose and response"
) -> list[Media]:
    """Nothing, unless there are at least two strengths."""
    lines: dict[tuple[str, int | None], dict[float, Any]] = defaultdict(dict)
    axis = next(iter(run.options.get("axis", ())), None)  # only the first is drawn
    for figures in conditions.values():
        if (fields := figures["fields"]).get("edit") in _STYLES and fields.get("axis") == axis:
            lines[fields["edit"], fields.get("draw")][fields["alpha"]] = figures["all"]
    if "none" not in conditions or max(map(len, lines.values()), default=0) < 4:
        return []
    plain = conditions["none"]["all"]
    measures = {n: own.title for n, own in world_of(run.options).measures.items() if n in plain}
    measures["return"] = "return"
    figure = new_figure(3.5 * len(measures), 3.4)
    panels = figure.subplots(1, len(measures), squeeze=False)[0]
    for axes, (measure, title) in zip(panels, measures.items(), strict=True):
        for kind, draw in sorted(lines, key=lambda line: list(_STYLES).index(line[0])):
            points = dict(sorted({**lines[kind, draw], 0.0: plain}.items()))
            value, low, high = (
                np.array([own[measure][part] for own in points.values()], float)
                for part in ("value", "low", "high")
            )
            axes.plot(list(points), value, markersize=4, **_STYLES[kind])
            if kind == "add":
                axes.fill_between(list(points), low, high, color=COLOURS[0], alpha=0.2, linewidth=0)
        axes.set(xlabel="alpha (standard deviations)", title=title)
        axes.grid(alpha=0.3)
    legend = {line.get_label(): line for line in panels[0].get_lines()}
    figure.legend(legend.values(), legend, loc="outside upper right", ncols=3, frameon=False)
    note = (
        "Closed loop, over all episodes, with 95% intervals for that direction. The offset "
        "adds to the answer's logit what it adds on average. A line has a gap "
        "where no episode gave its figure."
    )
    return [
        Media(
            f"{heading}: {axis}" if axis else heading,
            saved(figure, run.path, "dose-response"),
            note,
        )
    ]
