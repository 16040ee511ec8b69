"""The figures of a CARD report."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from eval.report.figures import COLOURS, MARKERS, new_figure
from eval.studies.card.grid import CELLS
from relay_env.chain.cases import cases

Tree = Mapping[str, Any]
_HATCHES = ("", "//", "..", "xx")


def _heat(axes: Axes, values: NDArray[Any], limit: float, texts: Sequence[Sequence[str]]) -> Any:
    image = axes.imshow(values, vmin=-limit, vmax=limit, cmap="RdBu_r", aspect="auto")
    for (row, col), value in np.ndenumerate(values):
        colour = "white" if abs(value) > 0.6 * limit else "black"
        axes.text(col, row, texts[row][col], ha="center", va="center", color=colour, fontsize=9)
    return image


def matrix(tree: Tree, measure: str, label: str, times: float, form: str) -> Figure:
    """A panel for each protagonist: the probes above, and random directions below."""
    roles = [who for who in tree if who != "all"]
    probes = list(tree["all"])
    asked = list(tree["all"][probes[0]])
    keys = product(("add", "random"), roles, probes, asked)
    cells = (tree[who][probe][axis][edit]["by_seed"] for edit, who, probe, axis in keys)
    seeds = times * np.array([[seed[measure] for seed in cell.values()] for cell in cells])
    seeds = seeds.reshape(2, len(roles), len(probes), len(asked), -1)
    means, spreads = seeds.mean(axis=-1), seeds.std(axis=-1)
    limit = max(float(abs(means).max()), 0.1 * times)
    figure = new_figure(2.2 + len(roles) * len(asked), 1.4 + 1.5 * len(probes))
    panels = figure.subplots(2, len(roles), sharex=True, sharey=True, squeeze=False)
    for (row, col), axes in np.ndenumerate(panels):
        texts = [
            [
                f"{mean:+z{form}}" + (f"\n±{sd:{form}}" if seeds.shape[-1] > 1 else "")
                for mean, sd in zip(*line, strict=True)
            ]
            for line in zip(means[row, col], spreads[row, col], strict=True)
        ]
        image = _heat(axes, means[row, col], limit, texts)
        axes.set_title(f"{roles[col]}: {('probes', 'random directions')[row]}", fontsize=10)
        axes.set_xticks(range(len(asked)), asked)
        axes.set_yticks(range(len(probes)), probes)
    figure.supxlabel("question asked")
    figure.supylabel("probe steered")
    figure.colorbar(image, ax=panels, label=label)
    return figure


def _bars(axes: Axes, series: Tree, height: Callable[[Any], float]) -> None:
    """A bar for each `series[name][group]`, with those of a group side by side."""
    width, groups = 0.8 / len(series), list(next(iter(series.values())))
    for k, (name, cells) in enumerate(series.items()):
        x = np.arange(len(groups)) + width * (k - (len(series) - 1) / 2)
        style: Tree = {"color": COLOURS[k], "hatch": _HATCHES[k], "edgecolor": "white"}
        axes.bar(x, list(map(height, cells.values())), width, label=name, **style)
    axes.set_xticks(range(len(groups)), groups)


def _legend(figure: Figure, axes: Axes) -> Figure:
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=4, frameon=False)
    return figure


def best_alpha(tree: Tree) -> Figure:
    figure = new_figure(11, 3.4)
    panels = figure.subplots(1, len(tree), sharey=True, squeeze=False)[0]
    names = {
        "none": "no edit",
        "add": "best probe and sign",
        "random": "best random direction and sign",
    }
    for axes, (who, by_axis) in zip(panels, tree.items(), strict=True):
        series = {names[edit]: {axis: by_axis[axis][edit] for axis in by_axis} for edit in names}
        _bars(axes, series, lambda accuracy: 100 * accuracy)
        axes.set(title=who, ylim=(0, 100))
    panels[0].set_ylabel("accuracy (%)")
    return _legend(figure, panels[0])


def removal(tree: Tree) -> Figure:
    figure = new_figure(10, 3.4)
    panels = figure.subplots(1, len(tree), sharey=True, squeeze=False)[0]
    for axes, (axis, by_role) in zip(panels, tree.items(), strict=True):
        for k, who in enumerate(role for role in by_role if role != "all"):
            gaps = [(float(c), 100 * gap["value"]) for c, gap in by_role[who]["gap"].items()]
            axes.plot(*zip(*gaps, strict=True), color=COLOURS[k], marker=MARKERS[k], label=who)
        axes.set(title=f"{axis} question", xlabel="removal strength c", ylim=(-105, 105))
    panels[0].set_ylabel("TB-FB gap (points)")
    return _legend(figure, panels[0])


def prompts(variants: Tree) -> Figure:
    figure = new_figure(6.5, 4.8)
    axes = figure.subplots()
    cells = [list(by_role.values()) for by_role in variants.values()]
    gaps = 100 * np.array([[cell["gap"]["value"] for cell in line] for line in cells])
    texts = [
        [f"{100 * cell['gap']['value']:+z.0f}" + " *" * cell["passes"] for cell in line]
        for line in cells
    ]
    figure.colorbar(_heat(axes, gaps, 100, texts), label="TB-FB gap (points)")
    roles = list(next(iter(variants.values())))
    axes.set_xticks(range(len(roles)), roles)
    axes.set_yticks(range(len(variants)), list(variants))
    return figure


def tokens(tree: Tree) -> Figure:
    figure = new_figure(10, 3.4)
    left, right = figure.subplots(1, 2)
    _bars(left, tree, lambda effect: 100 * effect["largest_change"])
    _bars(right, tree, lambda effect: effect["margin_shift"]["value"] or np.nan)
    left.set(ylabel="largest accuracy change (points)", ylim=(0, None))
    right.set_ylabel("margin shift (logits)")
    return _legend(figure, left)


def examples(options: Tree) -> Figure:
    """The last frame of the first case of each kind."""
    first = [case for case in cases(options["seed"], 1) if case.split == "evaluation"]
    roles = list(dict.fromkeys(case.protagonist for case in first))
    figure = new_figure(9, 7.2)
    panels = figure.subplots(len(roles), len(CELLS))
    for case in first:
        axes = panels[roles.index(case.protagonist), CELLS.index((case.block, case.access))]
        axes.imshow(case.clip(options["view"], options["clip"], options["frames"])[-1].pixels(256))
        axes.set_title(f"{case.protagonist}: {case.block}, {case.access}", fontsize=9)
        axes.set_axis_off()
    return figure
