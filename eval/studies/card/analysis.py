"""The statistics of a CARD run's matrix, from its rows and its probe sets."""

from collections import Counter
from dataclasses import replace
from itertools import combinations, product
from typing import Any

import numpy as np

from agents.protocol import FAULTS
from eval.core import statistics
from eval.studies.card.grid import Grid
from eval.studies.card.stages import probe_file
from probes import ProbeSet
from probes.intervals import intervals
from relay_runs.folder import Run

PRIMARY = ("holder_0", "belief", "intent")
"""The protagonist, probe and question whose gap-shift is the paper's claim."""

Summary = dict[str, Any]


def matrix_summary(grid: Grid) -> Summary:
    """The unsteered answers and, for a model with probes, each probe's effect on each question."""
    groups = grid.groups()
    summary: Summary = {
        "cases": len(grid.cases),
        "answers": {
            axis: {who: grid.behaviour(grid.plain(axis), among) for who, among in groups.items()}
            for axis in grid.axes
        },
        "shortcuts": _shortcuts(grid),
    }
    if grid.replies:
        summary["replies"] = {"count": grid.replies, **{name: grid.faults[name] for name in FAULTS}}
    if not grid.probes:
        return summary
    summary["matrix"] = matrix = {
        who: {
            probe: {axis: grid.effects(axis, probe, among) for axis in grid.axes}
            for probe in grid.probes
        }
        for who, among in groups.items()
    }
    cells = {
        (who, probe, axis): matrix[who][probe][axis]["add"]
        for who, probe, axis in product(groups, grid.probes, grid.axes)
    }
    secondary = {key: cell["wilcoxon_p"] for key, cell in cells.items() if key != PRIMARY}
    for key, p in statistics.holm(secondary).items():
        cells[key]["holm_p"] = p
    summary["best_alpha"] = {
        who: {axis: _best(grid, axis, among) for axis in grid.axes} for who, among in groups.items()
    }
    summary["across_cells"] = {axis: _across_cells(matrix, axis) for axis in grid.axes}
    return summary


def _shortcuts(grid: Grid) -> Summary:
    """How answerers that hold no belief would score on the intent question, on these cases."""
    plain, everyone = grid.plain("intent"), grid.groups()["all"]
    said = {
        "always No": ~everyone,
        "world tracker": grid.block == "success",
        "lever position alone": grid.access == "TB",
    }
    unknown = np.full(len(everyone), np.nan)
    return {
        name: grid.behaviour(replace(plain, answer=1.0 * answers, margin=unknown), everyone)
        for name, answers in said.items()
    }


def _best(grid: Grid, axis: str, among: Any) -> dict[str, float]:
    """The best accuracy over probes and signs. It is picked after the fact, and so is its null."""
    accuracies = {"none": float(grid.plain(axis).right[among].mean())}
    for edit in ("add", "random"):
        columns = [grid.edited(axis, edit, probe) for probe in grid.probes]
        best = [
            max(column.right[among].mean() for by in columns for column in by[seed].values())
            for seed in columns[0]
        ]
        accuracies[edit] = float(np.mean(best))
    return accuracies


def _across_cells(matrix: Summary, axis: str) -> Summary:
    """The paper's test: the accuracy shift over every protagonist, probe and seed."""
    shifts = [
        seed["accuracy_shift"]
        for who, by_probe in matrix.items()
        if who != "all"
        for cells in by_probe.values()
        for seed in cells[axis]["add"]["by_seed"].values()
    ]
    signs = Counter(np.sign(shifts).tolist())
    tests = statistics.paired_tests(shifts, range(len(shifts)))
    return {"up": signs[1], "same": signs[0], "down": signs[-1], **tests}


def probe_sets(run: Run, name: str) -> list[ProbeSet]:
    """Those of the recording `name`, one for each probe seed that has been fitted."""
    files = (probe_file(run, name, seed) for seed in run.options["probe_seeds"])
    return [ProbeSet.load(file) for file in files if file.exists()]


def probe_scores(sets: list[ProbeSet]) -> Summary:
    """Each score's mean and standard deviation over the probe seeds."""
    names = ("best_site", "top_sites", "all_sites", "shuffled_labels", "reader", "test_samples")
    scores: Summary = {}
    for name in names:
        values = [probes.scores[name] for probes in sets]
        scores[name] = {"mean": float(np.mean(values)), "sd": float(np.std(values))}
    # The seeds split the same cases, so their mean is no surer than one of them.
    means = {name: score["mean"] for name, score in scores.items() if name != "test_samples"}
    for name, interval in intervals(replace(sets[0], scores={**sets[0].scores, **means})).items():
        scores.get(name, {})["interval"] = interval
    return scores


def probe_summary(run: Run, grid: Grid) -> Summary:
    """The probes' scores by axis, and the cosines between the axes' directions."""
    axes = grid.probes
    sets = {axis: probe_sets(run, axis) for axis in axes}
    cosines = {}
    for first, second in combinations(axes, 2):
        pairs = [
            (a[site], b[site])
            for a, b in zip(sets[first], sets[second], strict=True)
            for site in {*a.top, *b.top}
        ]
        values = np.sort([a.direction @ b.direction for a, b in pairs])
        # The mean size of the cosine between two random directions, to first order.
        chance = np.mean([np.sqrt(2 / np.pi / len(a.direction)) for a, _ in pairs])
        cosines[f"{first}-{second}"] = {
            "mean": float(values.mean()),
            "size": float(abs(values).mean()),
            "random_size": float(chance),
        }
    probes = {axis: probe_scores(sets[axis]) for axis in axes}
    for axis, scores in probes.items():
        # Where most labels are No, the negated statement is mostly the true one.
        yes, stated = grid.plain(axis).label.mean(), sets[axis][0].source["contrast"] == "statement"
        scores["wording_alone"] = float(max(yes, 1 - yes)) if stated else None
    return {"probes": probes, "cosines": cosines}
