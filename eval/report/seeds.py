"""Sections for several runs: their means across seeds, and which of them comes out ahead."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from eval.core import contrasts, statistics
from eval.core.episode_statistics import figures_of
from eval.report import charts
from eval.report.entries import Entry, changes
from eval.report.episodes import measure_cells
from eval.report.page import Page
from relay_runs.cells import Cell, Number, signed, text_of
from relay_runs.identity import deciding
from relay_runs.report import Line

_NAMING = ("run", "variant", "agent", "condition", "seeds", "n")


def seed_means(
    page: Page, variants: Mapping[str, Sequence[Entry]], conditions: Sequence[str] = ()
) -> list[Line]:
    """The table of each variant's means over its runs. Returns its lines.

    With `conditions`, it has only those.
    """
    lines: list[Line] = []
    for variant, seeds in variants.items():
        if copies := _are_copies(seeds):
            page.warn(f"With {variant}, all seeds played alike, so they count as one sample.")
        agents = [list(map(deciding, entry.run.config["agents"].values())) for entry in seeds]
        if any(team != agents[0] for team in agents):
            page.warn(
                f"With {variant}, an agent or its dtype changed from one seed's run to another's."
            )
        page.warnings += [warning for entry in seeds for warning in entry.warnings]
        lines += _means(variant, seeds[:1] if copies else seeds)
    lines = [line for line in lines if not conditions or line["condition"] in (None, *conditions)]
    page.summary["variants"] = [{name: _stored(line[name]) for name in line} for line in lines]
    note = (
        "Each figure is the mean over seeds, with a 95% Student's t interval across them. The "
        "interval shows how much the seeds differ; each run's own report has that of its episodes. "
        "That of a share is cut at 0% and 100%."
    )
    page.table("Means across seeds", lines, note, headline=True)
    return lines


def runs_table(page: Page, entries: Sequence[Entry], figures: bool) -> None:
    """A link to each run, with its own answer, and if asked its main `figures`."""
    lines = [
        {"run": entry.link(page.run.path), "command": entry.run.config["command"]}
        | (entry.headline() if figures else {})
        | {name: entry.summary.get(name) or None for name in ("question", "answer")}
        for entry in entries
    ]
    page.table("The runs", lines, "Each name leads to that run's own report.")


def standing(page: Page, lines: Sequence[Line], entries: Sequence[Entry], over: str) -> str:
    """Says which of the lines is highest and which lowest, and leads the page with their figure.

    They are ranked by their study's own headline, by twin accuracy, by the return, or else by the
    first figure that several have. Edits and baselines are ranked only if nothing else can be.
    `over` says what the intervals are taken over.
    """
    headlines, players = (
        [name for entry in entries for name in entry.summary.get(key, ())]
        for key in ("headline", "players")
    )
    plain = [line for line in lines if line["condition"] in (None, "none", *players)]
    ranked = plain if len({_name(line) for line in plain}) > 1 else lines
    titles = [*headlines, "twin accuracy", "return", *(name for line in ranked for name in line)]
    columns = [title for title in dict.fromkeys(titles) if title not in _NAMING]
    plotted = next((title for title in columns if len(_numbers(ranked, title)) > 1), "return")
    for title in dict.fromkeys(["return", plotted]):
        if numbers := _numbers(lines, title):
            note = f"Each dot is a mean, and its line the 95% interval {over}."
            if any(cell.samples for cell in numbers.values()):
                note += " Each tick is one seed."
            name = "returns" if title == "return" else "headline"
            heading = "The returns" if title == "return" else f"The {title}"
            page.figure(name, heading, charts.dots(numbers, title), note, lead=True)
    for title in columns:
        if len(numbers := _numbers(ranked, title)) > 1:
            left_out = len(numbers) < len(_numbers(lines, title))
            return _extremes(title, numbers) + (
                " Edits and baselines are not ranked." if left_out else ""
            )
        if len(said := [line for line in ranked if isinstance(line.get(title), str)]) > 1:
            return f"The {title}: {'; '.join(f'{_name(line)}, {line[title]}' for line in said)}."
    if len(ranked) == 1:
        texts = {title: text_of(ranked[0].get(title)) for title in columns}
        figures = "; ".join(f"{title} {text}" for title, text in texts.items() if text != "-")
        return f"For {_name(ranked[0])}: {figures or 'no figure yet'}."
    return "No two of these share a figure, so none can be ranked. Each run's answer is below."


def _name(line: Line) -> str:
    name, condition = line.get("variant", line.get("run")), line["condition"]
    return f"{name}" if condition in (None, "none") else f"{name}: {condition}"


def _numbers(lines: Sequence[Line], column: str) -> dict[str, Number]:
    cells = ((_name(line), line.get(column)) for line in lines)
    return {name: c for name, c in cells if isinstance(c, Number) and c.value is not None}


def _extremes(column: str, numbers: Mapping[str, Number]) -> str:
    (worst, low), *_, (best, high) = sorted(numbers.items(), key=lambda named: named[1].value or 0)
    if high.value == low.value:
        return f"All {len(numbers)} have the same {column}, {high}."
    if high.low is None or low.high is None:
        doubt = "Without an interval for each, the order may be chance."
    elif high.low > low.high:
        doubt = "Their intervals do not overlap."
    else:
        doubt = "Their intervals overlap, so these figures alone do not settle the order."
    return f"The {column} is highest for {best}, {high}, and lowest for {worst}, {low}. {doubt}"


def _stored(cell: Cell) -> Any:
    if not isinstance(cell, Number):
        return cell
    return {"value": cell.value, "low": cell.low, "high": cell.high, "n": cell.n}


def _means(variant: str, seeds: Sequence[Entry]) -> Iterator[Line]:
    """A line for each condition. Figures that are not about episodes have the condition None."""
    by_condition: dict[str | None, list[Line]] = {}
    for entry in seeds:
        for condition, rows in entry.rows.items():
            line = measure_cells(figures_of(rows, entry.world)["all"], entry.world, 0)
            if condition != "none" and "none" in entry.rows:
                change = contrasts.mean(changes(rows, entry.rows["none"]), "change")
                line["return against none"] = signed(change)
            by_condition.setdefault(condition, []).append(line)
    for name, lines in (by_condition | {None: [entry.headline() for entry in seeds]}).items():
        columns = dict.fromkeys(title for line in lines for title in line)
        means = {title: _across([line.get(title) for line in lines]) for title in columns}
        if any(mean is not None for mean in means.values()):
            yield {"variant": variant, "condition": name, "seeds": len(lines), **means}


def _across(cells: Sequence[Cell]) -> Cell:
    """The mean of numbers, or how often each text occurs."""
    numbers = [cell for cell in cells if isinstance(cell, Number) and cell.value is not None]
    if not numbers:
        texts = Counter(cell for cell in cells if isinstance(cell, str))
        return "; ".join(f"{text} ({count})" for text, count in texts.items()) or None
    values = [number.value or 0 for number in numbers]
    shares = numbers[0].unit == "%" and 0 <= min(values) <= max(values) <= 1
    estimate: Mapping[str, Any] = {"why": "", **statistics.across_seeds(values, shares)}
    return replace(numbers[0], **estimate, shows_n=len(numbers) < len(cells), samples=values)


def _are_copies(seeds: Sequence[Entry]) -> bool:
    """Whether the seeds changed neither the agents nor anything that they did."""

    def result(entry: Entry) -> Any:
        played = {name: list(rows["course"]) for name, rows in entry.rows.items()}
        if entry.run.config["command"].startswith("train"):
            return entry.name
        return played or list(entry.run.rows()) or entry.name, entry.headline()

    return len(seeds) > 1 and all(result(entry) == result(seeds[0]) for entry in seeds)
