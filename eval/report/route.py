"""The pictures of a trace: where its sites lie, which tokens carry the effect, and the paths."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import imread

from eval.report import charts
from eval.report.page import Page

_THINNEST = 0.05  # of the largest path; weaker paths are not drawn
_BEFORE, _STRIP, _STRIPS = 12, 48, 4  # tokens before the twins differ, tokens in a strip, strips
_BLUE, _RED = charts.COLOURS[:2]


def head_map(page: Page, survey: Mapping[str, Any], chosen: Collection[str]) -> None:
    """Each site's estimated effect, by layer, with a dot on the `chosen` ones."""
    places = {
        site: ("MLP" if site.startswith("mlp.") else str(index), layer)
        for site, (layer, index) in survey["places"].items()
    }
    effects = {place: survey["effect"][site] for site, place in places.items()}
    dots = {places[site]: "\u25cf" for site in chosen}
    chart = charts.heat_map(effects, "effect (logits)", ("layer", "head"), texts=dots)
    note = (
        "How far the answer moves toward the twin's when one site takes the twin's values, as "
        "attribution patching estimates it. A dot marks a site at which the belief is written."
    )
    page.figure("head-map", "Where the twins' difference is used", chart, note)


@charts.in_print
def token_map(page: Page, effects: Mapping[str, list[float]], prompt: Mapping[str, Any]) -> None:
    """The residual stream's effect by layer and token, and beside it over the last frames."""
    table, frames = np.array(list(effects.values())), [*enumerate(prompt["frames"])][-3:]
    limit, count = float(np.abs(table).max()) or 1.0, table.shape[1]
    first = int(np.argmax(np.abs(table).max(axis=0) > 1e-4 * limit))
    starts = range(max(0, first - _BEFORE, count - _STRIPS * _STRIP), count, _STRIP)
    chart = Figure((charts.TWO_COLUMNS, 2.4 * len(starts)), layout="constrained")
    [[beside, main]] = chart.subfigures(1, 2, False, width_ratios=(1 if frames else 0.001, 3))
    words = [word.strip()[:12].replace("$", r"\$") for word in prompt["tokens"]]
    for start, [axes] in zip(starts, main.subplots(len(starts), squeeze=False), strict=True):
        strip = slice(start, start + _STRIP)
        image = axes.imshow(table[:, strip], "RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
        axes.set_xticks(range(len(words[strip])), words[strip], rotation=90)
        axes.set_ylabel("layer")
    main.colorbar(image, ax=main.axes, label="effect (logits)")
    for row, (number, (start, end)) in enumerate(frames, 1):
        part, axes = table[:, start:end], beside.add_subplot(len(frames), 1, row)
        axes.imshow(imread(page.run.path / "frames" / f"{number}.png"), extent=(0, 1, 0, 1))
        axes.set_axis_off()
        if (side := math.isqrt(end - start)) ** 2 == end - start:  # else the layout is unknown
            grid = part[layer := np.abs(part).sum(axis=1).argmax()].reshape(side, side)
            opacity = 0.7 * np.abs(grid) / (np.abs(grid).max() or 1)
            axes.imshow(grid > 0, "bwr", vmin=0, vmax=1, alpha=opacity, extent=(0, 1, 0, 1))
            axes.set_title(f"the frame's tokens in layer {layer}")
    note = (
        "The estimated effect of patching the residual stream at one token, on the first pair. "
        "Where the colour moves to other tokens, heads have carried the difference there. The map "
        f"begins just before the twins differ, and has the last {_STRIPS * _STRIP} tokens at most."
    )
    page.figure("token-map", "Which tokens carry it", chart, note)


@charts.in_print
def route_diagram(page: Page, effects: Mapping[str, float], places: Mapping[str, Any]) -> None:
    """`effects` has those of single sites, and of paths such as `head.0.3 > head.1.8`."""
    paths = {tuple(name.split(" > ")): effect for name, effect in effects.items() if " > " in name}
    largest = max(map(abs, paths.values())) or 1
    nodes = [*sorted({sender for sender, _ in paths}, key=places.__getitem__), "answer"]
    chart = Figure((charts.TWO_COLUMNS, 2.4), layout="constrained")
    axes, turn = chart.subplots(), np.linspace(0, np.pi, 40)
    axes.set_axis_off()
    for ends, effect in paths.items():
        if (size := abs(effect) / largest) >= _THINNEST:
            start, end = map(nodes.index, ends)
            middle, reach, colour = (start + end) / 2, end - start, _RED if effect > 0 else _BLUE
            arc = middle - reach / 2 * np.cos(turn), reach * np.sin(turn)
            axes.plot(*arc, color=colour, linewidth=5 * size, alpha=0.6)
            axes.text(middle, reach + 0.25, f"{effect:+.2g}", ha="center")
    for x, node in enumerate(nodes):
        label = f"{node}\n{effects[node]:+.2g}" if node in effects else node
        axes.text(x, 0, label, ha="center", va="top", bbox={"boxstyle": "round", "fc": "white"})
    axes.set(xlim=(-0.5, len(nodes) - 0.5), ylim=(-1, max(1, axes.get_ylim()[1]) + 0.5))
    note = (
        "Sites run from left to right, each with the exact effect of patching it alone, in logits. "
        "An arc is the effect of its left end through its right end, while the other sites shown "
        "are held still; it may pass through sites not shown. Blue works against the twin's "
        f"answer. Arcs under {_THINNEST:.0%} of the largest are left out."
    )
    page.figure("route", "Who feeds whom", chart, note)


@charts.in_print
def read_against_used(
    page: Page, read: Mapping[str, float], used: Mapping[str, float], chosen: Collection[str]
) -> None:
    """Each site's probe accuracy against its effect. The first `chosen` sites are named."""
    chart = Figure((charts.COLUMN, 2.4), layout="constrained")
    axes, spots = chart.subplots(), {site: (100 * read[site], used[site]) for site in read}
    colours = [_RED if site in chosen else _BLUE for site in spots]
    axes.scatter([x for x, _ in spots.values()], [used[s] for s in spots], 10, colours, alpha=0.6)
    for site in list(chosen)[:4]:
        axes.annotate(site, spots[site], (-4, -2), textcoords="offset points", ha="right")
    axes.set(xlabel="read: probe accuracy (%)", ylabel="used: effect (logits)")
    axes.axvline(50, color="0.4", linestyle=":")
    best = max(read.values())
    note = (
        "One dot for each site, in orange where the belief is written. A probe reads the last "
        "token of the belief question, on pairs that it was not fitted on; the line is chance. "
        f"{[*read.values()].count(best)} of the {len(read)} sites have the best score, {best:.0%}."
    )
    page.figure("read-and-used", "Read, against used", chart, note)
