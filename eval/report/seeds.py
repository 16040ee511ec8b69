"""Means across runs that differ only in their seed, and which variant comes out ahead."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from eval.core import contrasts, statistics
from eval.core.episode_statistics import figures_of
from eval.report.entries import Entry
from eval.report.episodes import measure_cells
from eval.report.figures import interval_plot, saved
from relay_runs.cells import Cell, Number, signed, text_of
from relay_runs.identity import deciding
from relay_runs.report import Line, Media, Report, Table

_NOTE = (
    "Each figure is the mean over seeds, with a 95% Student's t interval across them. The interval "
    "shows how much the seeds differ; each run's own report has that of its episodes. That of a "
    "share is cut at 0% and 100%."
)
_NAMING = ("run", "variant", "agent", "condition", "seeds", "n")


def seeds_report(
    variants: Mapping[str, Sequence[Entry]], folder: Path, conditions: Sequence[str] = ()
) -> tuple[Report, list[Line]]:
    """The table of each variant's means, with its lines. `conditions` keeps only those."""
    lines = [
        line
        for name, seeds in variants.items()
        for line in _lines(name, seeds)
        if not conditions or line["condition"] in (None, *conditions)
    ]
    report = Report(
        blocks=[Table.of("Means across seeds", lines, _NOTE, headline=True)],
        summary={
            "variants": [{name: _stored(cell) for name, cell in line.items()} for line in lines]
        },
        warnings=[text for name, seeds in variants.items() for text in _warnings(name, seeds)],
    )
    report.blocks[:0] = return_figure(lines, "across seeds", folder)
    return report, lines


def _name(line: Line) -> str:
    name, condition = line.get("variant", line.get("run")), line["condition"]
    return f"{name}" if condition in (None, "none") else f"{name}: {condition}"


def _numbers(lines: Sequence[Line], column: str) -> list[tuple[str, Number]]:
    cells = ((_name(line), line.get(column)) for line in lines)
    return [(name, c) for name, c in cells if isinstance(c, Number) and c.value is not None]


def return_figure(lines: Sequence[Line], over: str, folder: Path) -> list[Media]:
    """Nothing, if no line has a return."""
    if not (returns := _numbers(lines, "return")):
        return []
    series = {"return": [_stored(cell) for _, cell in returns]}
    figure = interval_plot([name for name, _ in returns], series, "return")
    note = f"Each dot is a mean return, and its line the 95% interval {over}."
    labels = [str(line["condition"]) for line in lines if line["condition"] != "none"]
    return [Media("The returns", saved(figure, folder, "returns"), note, labels)]


def standing(lines: Sequence[Line]) -> str:
    """The extremes of twin accuracy, of the return, or of the first figure that several have.

    Edits and baselines are ranked only if there is nothing else to rank.
    """
    plain = [line for line in lines if line["condition"] in (None, "none")]
    lines = plain if len({_name(line) for line in plain}) > 1 else lines
    for column in dict.fromkeys(
        ["twin accuracy", "return", *(name for line in lines for name in line)]
    ):
        if column in _NAMING:
            continue
        if len(numbers := _numbers(lines, column)) > 1:
            return _extremes(column, numbers)
        if len(said := [line for line in lines if isinstance(line.get(column), str)]) > 1:
            return f"The {column}: {'; '.join(f'{_name(own)}, {own[column]}' for own in said)}."
    if len(lines) == 1:
        cells = {name: text_of(cell) for name, cell in lines[0].items() if name not in _NAMING}
        figures = "; ".join(f"{name} {text}" for name, text in cells.items() if text != "-")
        return f"For {_name(lines[0])}: {figures or 'no figure yet'}."
    return "No two of these share a figure, so none can be ranked. Each run's answer is below."


def _extremes(column: str, numbers: Sequence[tuple[str, Number]]) -> str:
    (worst, low), *_, (best, high) = sorted(numbers, key=lambda named: named[1].value or 0)
    if high.value == low.value:
        return f"All {len(numbers)} have the same {column}, {high}."
    if high.low is None or low.high is None:
        doubt = "Without an interval for each, the order may be chance."
    elif high.low > low.high:
        doubt = "Their intervals do not overlap."
    else:
        doubt = "Their intervals overlap, so these figures alone do not settle the order."
    return f"The {column} is highest for {best}, {high}, and lowest for {worst}, {low}. {doubt}"


def runs_table(entries: Sequence[Entry], folder: Path, figures: bool) -> Table:
    """A link to each run, with its own answer, and if asked its main `figures`."""
    lines = [
        {"run": entry.link(folder), "command": entry.run.config["command"]}
        | (entry.headline() if figures else {})
        | {name: entry.summary.get(name) or None for name in ("question", "answer")}
        for entry in entries
    ]
    return Table.of("The runs", lines, "Each name leads to that run's own report.")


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
            change = contrasts.change(both, "return", condition, "none")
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
    values = [number.value or 0 for number in numbers]
    shares = numbers[0].unit == "%" and 0 <= min(values) <= max(values) <= 1
    estimate: Mapping[str, Any] = statistics.across_seeds(values, shares)
    return replace(numbers[0], **{"why": "", **estimate}, shows_n=len(numbers) < len(cells))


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
        yield from entry.warnings
