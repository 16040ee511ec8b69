"""The report of `relay run`: each variant's figures, as means across its seeds."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from eval.analysis import results, statistics
from eval.analysis.episodes import figures_of
from eval.grid.study import described
from eval.reporting.comparison import Entry
from eval.reporting.figures import interval_plot, saved
from eval.rollout.report import measure_cells
from relay_runs.cells import Cell, Number, signed
from relay_runs.folder import NoResultsError, Run
from relay_runs.identity import deciding
from relay_runs.report import Line, Media, Report, Table

_NOTE = (
    "Each figure is the mean over seeds, with a 95% Student's t interval across them. The interval "
    "shows how much the seeds differ; each run's own report has that of its episodes."
)


def grid_report(run: Run) -> Report:
    variants: dict[str, list[Entry]] = defaultdict(list)
    for row in run.rows():
        variant = described({name: value for name, value in row["cell"].items() if name != "seed"})
        variants[variant or "all"].append(
            Entry.of(row["folder"], Run.read(run.path / row["folder"]))
        )
    if not variants:
        raise NoResultsError(run)
    options, entries = run.options, [entry for own in variants.values() for entry in own]
    lines = [line for name, seeds in variants.items() for line in _lines(name, seeds)]
    shared = "the same test episodes" if options["shared_episodes"] else "test cases of its own"
    report = Report(
        f"relay run: {options['command']}, over {', '.join(options['grid']) or 'one run'}",
        [f"{len(entries)} runs of `relay {options['command']}`. Each seed has {shared}."],
        [Table.of("Means across seeds", lines, _NOTE, headline=True)],
        {"variants": [{name: _stored(cell) for name, cell in line.items()} for line in lines]},
    )
    if len(entries) < (planned := math.prod(map(len, options["grid"].values()))):
        report.unfinished = f"{len(entries)} of {planned} runs"
    if played := [line for line in report.summary["variants"] if line.get("return")]:
        names = [f"{line['variant']}: {line['condition']}" for line in played]
        series = {"return": [line["return"] for line in played]}
        figure = interval_plot(names, series, "return, with 95% intervals across seeds")
        report.blocks.append(Media("Return by variant", saved(figure, run.path, "returns")))
    runs = [{"folder": entry.name, **entry.headline()} for entry in entries]
    report.blocks.append(Table.of("The runs", runs, "Each folder has a report of its own."))
    for name, seeds in variants.items():
        report.warnings += _warnings(name, seeds)
    return report


def _stored(cell: Cell) -> Any:
    if not isinstance(cell, Number):
        return cell
    return {"value": cell.value, "low": cell.low, "high": cell.high, "n": cell.n}


def _cells(entry: Entry) -> dict[str | None, Line]:
    """One run's cells by condition. Those that are not about episodes have the condition None."""
    found: dict[str | None, Line] = {}
    for condition, rows in entry.rows.items():
        found[condition] = measure_cells(figures_of(rows, entry.world)["all"], entry.world, 0)
        if condition != "none" and "none" in entry.rows:
            both = pd.concat([rows, entry.rows["none"]])
            change = results.change(both, "return", condition, "none")
            found[condition]["return against none"] = signed(change)
    return found | {None: entry.headline()}


def _lines(variant: str, seeds: Sequence[Entry]) -> Iterator[Line]:
    each = [_cells(entry) for entry in (seeds[:1] if _are_copies(seeds) else seeds)]
    for condition in dict.fromkeys(condition for cells in each for condition in cells):
        own = [cells[condition] for cells in each if condition in cells]
        columns = dict.fromkeys(name for cells in own for name in cells)
        means = {name: _across([cells.get(name) for cells in own]) for name in columns}
        if any(mean is not None for mean in means.values()):
            yield {"variant": variant, "condition": condition, "seeds": len(own), **means}


def _across(cells: Sequence[Cell]) -> Cell:
    """The mean of numbers, or how often each text occurs."""
    numbers = [cell for cell in cells if isinstance(cell, Number) and cell.value is not None]
    if not numbers:
        texts = [cell for cell in cells if isinstance(cell, str)]
        return "; ".join(f"{text} ({texts.count(text)})" for text in dict.fromkeys(texts)) or None
    estimate: Mapping[str, Any] = statistics.across_seeds([number.value or 0 for number in numbers])
    return replace(numbers[0], **estimate, shows_n=len(numbers) < len(cells))


def _are_copies(seeds: Sequence[Entry]) -> bool:
    """Whether the seeds changed neither the agents nor anything that they did."""

    def result(entry: Entry) -> Any:
        played = {name: list(rows["course"]) for name, rows in entry.rows.items()}
        trained = entry.run.config["command"].startswith("train")
        return (played, entry.headline()) if played and not trained else entry.name

    return len(seeds) > 1 and all(result(entry) == result(seeds[0]) for entry in seeds)


def _warnings(variant: str, seeds: Sequence[Entry]) -> Iterator[str]:
    if _are_copies(seeds):
        yield f"With {variant}, all seeds played alike, so they count as one sample."
    agents = [list(map(deciding, entry.run.config["agents"].values())) for entry in seeds]
    if any(own != agents[0] for own in agents):
        yield f"With {variant}, an agent or its dtype changed between one seed's run and another's."
    for entry in seeds:
        yield from (f"{entry.name}: {text}" for text in entry.summary.get("warnings", ()))
