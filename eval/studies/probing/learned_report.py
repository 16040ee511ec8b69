"""What a learned subspace does to held-out answers, beside its controls."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray

from eval.core import contrasts, statistics
from eval.core.cases import quiz_of
from eval.core.statistics import Estimate
from eval.report.caveats import noise_report
from eval.report.figures import COLOURS, MARKERS, new_figure, saved
from eval.studies.probing.learned import DISTANCES_FILE
from interventions.interchange import follows_written
from interventions.learning import WORKS
from probes import ProbeSet
from relay_runs.cells import percent
from relay_runs.files import read_json
from relay_runs.folder import NoResultsError, Row, Run
from relay_runs.report import Media, Report, Table

PASSES, RANDOM_AT_MOST = 0.9, 0.15
_TITLES = {
    "none": "no edit",
    "interchange": "the twin's values in the subspace",
    "write": "the class mean in the subspace (write)",
    "random": "control: random subspaces, same rank and norm",
    "offset": "control: a constant offset on the answer",
    "shuffled labels": "control: write, learned on shuffled labels",
    "class means": "control: write, along the class means' difference",
}
_TOKENS = {"vision": "the frames' tokens", "question": "the question's tokens"}

Figures = Mapping[str, Mapping[str, Any]]


def cell_rates(flags: NDArray[np.bool_], families: Sequence[int]) -> list[Estimate]:
    """For each cell, the share of `flags`, which is (pairs, answers, cells)."""
    each = np.repeat(families, flags.shape[1]).tolist()
    return [statistics.rate(cell.ravel().tolist(), each) for cell in flags.transpose(2, 0, 1)]


def margins_of(rows: Iterable[Row]) -> tuple[dict[str, NDArray[np.float64]], list[int]]:
    """Each condition's margins as (pairs, 2, cells), and the pairs' families."""
    table = contrasts.complete(pd.DataFrame(rows), "pair").sort_values("pair", kind="stable")
    groups = contrasts.groups(table)
    margins = {name: np.array(own["margins"].tolist()) for name, own in groups.items()}
    return margins, groups["none"]["family"].tolist()


def interchange_figures(
    groups: Mapping[str, NDArray[np.float64]], families: Sequence[int]
) -> dict[str, dict[str, Any]]:
    """For each edit, the answers that follow the written belief by cell, and all that changed."""
    draws = {name: [margins] for name, margins in groups.items()}
    draws["random"] = [draws.pop(name)[0] for name in groups if name.startswith("random")]
    [plain] = draws["none"]
    if "write" in draws:  # what each write does to the closed-loop answer, in every cell alike
        draws["offset"] = [plain + (draws["write"][0] - plain)[..., :1].mean(axis=0)]
    figures = {}
    for name in filter(draws.get, _TITLES):
        changed = np.hstack([(margins > 0) != (plain > 0) for margins in draws[name]])
        figures[name] = {
            "follows": cell_rates(np.hstack(list(map(follows_written, draws[name]))), families),
            "changed": cell_rates(changed.reshape(len(plain), -1, 1), families)[0],
        }
    figures["none"]["right"] = cell_rates(follows_written(-plain), families)
    return figures


def interchange_table(figures: Figures, titles: Sequence[str], headline: bool = True) -> Table:
    cells = len(figures["none"]["follows"])
    lines = [
        {
            "edit": _TITLES[name],
            **dict(zip(titles[:cells], map(percent, own["follows"]), strict=True)),
            "answers changed": None if name == "none" else percent(own["changed"]),
        }
        for name, own in figures.items()
    ]
    note = (
        f"{figures['none']['follows'][0]['n'] // 2} held-out pairs, with 95% intervals. Each clip "
        "gets the belief that it does not hold, so with no edit these are the agent's mistakes. An "
        "edit that erases the belief, or forces one answer, scores 50%."
    )
    if cells > 1:
        note += " No subspace was fitted under the reversed rule."
    return Table.of("Answers that follow the written belief", lines, note, headline)


def span(estimates: Sequence[Estimate]) -> str:
    """The lowest and the highest of some shares, in words."""
    values = [estimate["value"] or 0.0 for estimate in estimates]
    return " to ".join(dict.fromkeys(f"{value:.0%}" for value in (min(values), max(values))))


def place(probes: ProbeSet) -> str:
    """Where a learned subspace lies, in words."""
    source = probes.source
    if source["kind"] == "state":
        return " and ".join(probes.top)
    return f"layer {source['layer']}, at {_TOKENS.get(source['token'], source['token'])}"


def sets_the_belief(figures: Figures) -> bool:
    """Whether the edit works in every cell, and its random controls do little."""
    lowest = min(cell["value"] for cell in figures["interchange"]["follows"])
    return bool(lowest >= PASSES and figures["random"]["changed"]["value"] <= RANDOM_AT_MOST)


def learned_report(run: Run) -> Report:
    if not (run.path / DISTANCES_FILE).exists():  # it is made last
        raise NoResultsError(run)
    (margins, families), titles = margins_of(run.rows()), quiz_of(run).titles
    probes, figures = ProbeSet.load(run.path), interchange_figures(margins, families)
    distances, tried = read_json(run.path / DISTANCES_FILE), probes.scores["map"]
    lines = [
        {
            "layer": row["layer"],
            "tokens": row["token"],
            "rank": row["rank"],
            **dict(zip(titles, map(percent, row["validation"]), strict=False)),
        }
        for row in tried
    ]
    note = (
        f"Interchange accuracy on validation pairs. The latest place with at least {WORKS:.0%} in "
        "every cell is chosen, or else the best. The test pairs play no part in this."
    )
    blocks: list[Table | Media] = [interchange_table(figures, titles)]
    if len({row["layer"] for row in tried}) > 1:
        blocks.append(Media("Map of the search", saved(_map(probes), run.path, "search"), note))
    chosen = {name: probes.source[name] for name in ("layer", "token", "rank")}
    summary = {"chosen": chosen, "map": tried, "interchange": figures}
    result, meaning, *more = _findings(probes, figures, distances)
    report = Report(
        f"Learned subspace: {probes.source['name']}",
        more,
        [*blocks, Table.of("All that the search tried", lines, note)],
        summary | {name: distances.get(name) for name in ("size", "distance")},
    )
    effect = float(np.abs(margins["interchange"] - margins["none"]).mean())
    report.extend(noise_report(run, {"interchange": effect}, np.ravel(list(margins.values()))))
    question = "Is there a place in the agent where its belief can be set, so that it acts on it?"
    report.open_with(question, f"{result} {meaning}")
    return report


def _findings(probes: ProbeSet, figures: Figures, distances: Mapping[str, float]) -> Iterator[str]:
    follows, source = figures["interchange"]["follows"], probes.source
    chosen = (
        "The latest place that works"
        if min(probes.scores["validation"]) >= WORKS
        else f"No place reaches {WORKS:.0%} in every cell on validation. The best"
    )
    yield (
        f"{chosen} is {place(probes)}, with rank {source['rank']}. On held-out pairs, "
        f"{span(follows)} of the answers follow the twin's belief. Random subspaces change "
        f"{percent(figures['random']['changed'])} of them. With no edit, "
        f"{span(figures['none']['right'])} are right."
    )
    if len(follows) == 1:
        yield (
            "This agent reads no question, so its rule cannot be reversed, and the subspace may "
            "hold a command and not a belief. `relay surgery` has tests that tell them apart."
        )
    elif sets_the_belief(figures):
        yield (
            "The same edit gives opposite answers under opposite rules, though it was fitted "
            "under one. So it carries a belief that the agent uses, and not an answer."
        )
    else:
        yield (
            f"That does not show a belief in use, which takes {PASSES:.0%} in every cell, with "
            f"random subspaces changing at most {RANDOM_AT_MOST:.0%} of the answers."
        )
    if source["token"].startswith("vision"):
        yield (
            "An edit at a frame's tokens may only repaint the picture, the more so in an early "
            "layer: the agent may act on what it now sees, and hold no belief beyond that."
        )
    if {"size", "distance"} <= distances.keys():
        yield (
            f"A write moves the state {distances['size']:.0%} as far as twins lie apart. Edited "
            f"states lie {distances['distance']:.2f} times as far from natural ones as unedited "
            "states do (Mahalanobis distance)."
        )


def _map(probes: ProbeSet) -> Figure:
    """For each group of tokens, the accuracy by layer under each rule, in its worse wording."""
    tried = pd.DataFrame(probes.scores["map"])
    groups = contrasts.groups(tried, "token")
    figure = new_figure(1 + 3.8 * len(groups), 3.6)
    panels = figure.subplots(1, len(groups), sharey=True, squeeze=False)[0]
    rules = {"usual rule (fitted)": slice(2), "reversed rule": slice(2, None)}
    for axes, (tokens, own) in zip(panels, groups.items(), strict=True):
        for marker, (rank, rows) in zip(
            MARKERS, contrasts.groups(own, "rank").items(), strict=False
        ):
            accuracy = 100 * np.array(rows["validation"].tolist())
            for colour, (rule, cells) in zip(COLOURS, rules.items(), strict=False):
                if accuracy[:, cells].size:
                    style = "-" if rank == own["rank"].min() else ""
                    axes.plot(
                        *(rows["layer"], accuracy[:, cells].min(axis=1), marker + style),
                        color=colour,
                        fillstyle="full" if style else "none",
                        label=f"{rule}, rank {rank}",
                    )
        if tokens == probes.source["token"]:
            axes.axvline(probes.source["layer"], color="0.85", linewidth=12, zorder=0)
        axes.set(title=_TOKENS.get(tokens, tokens), xlabel="layer (the chosen one is shaded)")
        axes.set(xticks=sorted(set(own["layer"])), ylim=(-4, 104))
        axes.grid(axis="y", alpha=0.3)
    panels[0].set_ylabel("interchange accuracy (%),\nin the worse wording")
    legend = {line.get_label(): line for axes in panels for line in axes.get_lines()}
    legend = {name: line for name, line in legend.items() if not str(name).startswith("_")}
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=2, frameon=False)
    return figure
