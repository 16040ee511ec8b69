"""Sections for several runs: their means across seeds, and which of them comes out ahead."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from eval.core import contrasts, statistics
from eval.core.episode_statistics import figures_of
from eval.core.teams import agent_name
from eval.report import charts
from eval.report.entries import Entry, changes
from eval.report.glossary import glossary
from eval.report.page import Page
from eval.report.tables import measure_cells
from eval.report.words import listed
from relay_runs.cells import Cell, Number, signed
from relay_runs.identity import deciding
from relay_runs.report import Line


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
            page.warn(f"With {variant}, an agent or its dtype changed from one seed to another.")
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
    """Leads the page with the lines' headline, and says where it is highest and where lowest.

    That is their study's own, or else twin accuracy, the return, or the first figure that they
    share. Edits and baselines are not ranked. `over` says what the intervals are taken over.
    """
    headlines, players = (
        [name for entry in entries for name in entry.summary.get(key, ())]
        for key in ("headline", "players")
    )
    ranked = [line for line in lines if line["condition"] in (None, "none", *players)] or lines
    fewest = min(2, len({line.get("variant", line.get("run")) for line in ranked}))
    titles = [*headlines, "twin accuracy", "return", *(name for line in ranked for name in line)]
    title = next((title for title in titles if len(_numbers(ranked, title)) >= fewest), "return")
    for shown in dict.fromkeys(["return", title]):
        if numbers := _numbers(lines, shown):
            seeds = any(cell.samples for cell in numbers.values())
            note = f"Each dot is a mean {over}{', and each ring one seed' if seeds else ''}."
            name = "returns" if shown == "return" else "headline"
            page.figure(name, f"The {shown}", charts.dots(numbers, shown), note, lead=True)
    verdicts = [f"{_name(line)}, {line['verdict']}" for line in ranked if line.get("verdict")]
    answer = f"The verdict: {'; '.join(verdicts)}. " if len(verdicts) >= fewest else ""
    page.doubt = f"The interval shows the spread {over}, and not that over models or wordings."
    if len(numbers := _numbers(ranked, title)) > 1:
        page.doubt = (
            "The highest of several figures is picked after the fact, so it may be too high."
        )
        return answer + _extremes(title, numbers)
    if numbers and fewest == 1:
        return f"{answer}The {title} is {next(iter(numbers.values()))}."
    return answer.strip() or "No two of these share a figure. Each run's own answer is below."


def agents_of(entries: Sequence[Entry]) -> str:
    """The names of the runs' agents, for a page's question."""
    return listed(list(dict.fromkeys(agent_name(entry.run) for entry in entries)), 4)


def explain(page: Page, entries: Sequence[Entry]) -> None:
    """Gives the page these runs' tasks and terms. Where two define a term, the first stands."""
    for entry in reversed(entries):
        page.terms |= glossary(entry.world if entry.rows else None, entry.run.config["command"])
    tasks = dict.fromkeys(entry.world.briefing for entry in entries if entry.rows)
    page.setting = " ".join([page.setting, *tasks]).strip()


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
