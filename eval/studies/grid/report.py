"""The report of `relay run`: each variant's figures, as means across its seeds."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from eval.core import contrasts
from eval.report.entries import Entry, changes
from eval.report.page import Page, Summary
from eval.report.seeds import runs_table, seed_means, standing
from eval.studies.grid.study import described
from relay_runs.cells import percent, signed
from relay_runs.folder import Run
from relay_runs.report import Line

Cells = Sequence[tuple[Summary, Entry]]
"""Each run, with its values of the grid."""
_DIFFERENTLY = "episodes played differently"


def grid_report(page: Page) -> None:
    """The means across seeds, each run, and in a grid over `prompts` what the wording changed."""
    options, folder = page.options, page.run.path
    cells = [
        (row["cell"], Entry.of(row["folder"], Run.read(folder / row["folder"])))
        for row in page.run.rows()
    ]
    variants = {name or "all": [*runs.values()] for name, runs in _apart(cells, "seed").items()}
    entries = page.require([entry for seeds in variants.values() for entry in seeds])
    varied, command = ", ".join(options["grid"]), f"`relay {options['command']}`"
    shared = "the same test episodes" if options["shared_episodes"] else "test cases of its own"
    page.title += f": {options['command']}, over {varied or 'one run'}"
    page.setting = f"{len(entries)} runs of {command}. Each seed has {shared}."
    page.expect(len(entries), math.prod(map(len, options["grid"].values())), "runs")
    answer = standing(page, seed_means(page, variants), entries, "across seeds")
    page.open_with(f"What does {command} give{f' for each {varied}' if varied else ''}?", answer)
    if any(entry.rows and not entry.shares_world(entries[0]) for entry in entries):
        page.warn(
            "These runs differ in their world or its settings, so a higher return need not mean "
            "better play."
        )
    runs_table(page, entries, figures=True)
    wordings(page, cells)
    if page.findings:
        page.open_with(f"What does {command} give under each wording?", page.findings.pop(0))


def _apart(cells: Cells, option: str) -> dict[str, dict[Any, Entry]]:
    """The runs that differ in one option alone, by their other values and then by that one."""
    groups: dict[str, dict[Any, Entry]] = defaultdict(dict)
    for cell, entry in cells:
        others = described({name: value for name, value in cell.items() if name != option})
        groups[others][cell.get(option)] = entry
    return groups


def wordings(page: Page, cells: Cells) -> None:
    """Compares the runs that differ in their wording alone. The first finding is the answer."""
    played: list[Line] = []
    results: list[Line] = []
    for others, runs in _apart(cells, "prompts").items():
        if len(named := {name or "the world's own": run for name, run in runs.items()}) > 1:
            played += [{"with": others or None, **line} for line in _played(named)]
            results += [{"with": others or None, **line} for line in _results(named)]
    note = "Each figure of the runs' own reports, under each wording."
    page.table("Results by wording", results, note, headline=True, lead=True)
    note = (
        "Each wording against the first, paired by episode, with 95% intervals. The margin is the "
        "log-odds of the last option at an episode's first decision."
    )
    page.table("What the wording changed", played, note, headline=True, lead=True)
    if played:
        _say_largest(page, played)
    for line in results:
        names = [name for name in line if name not in ("with", "figure")]
        low, *_, high = sorted(names, key=lambda name: _value(line[name]))
        figure = f"{line['figure']} with {line['with']}" if line["with"] else line["figure"]
        if _value(line[low]) == _value(line[high]):
            page.say(f"The {figure} is {line[low]} under every wording.")
        else:
            page.say(f"The {figure} is {line[low]} under {low}, and {line[high]} under {high}.")


def _played(runs: dict[str, Entry]) -> Iterator[Line]:
    (first, base), *others = runs.items()
    for name, entry in others:
        for condition in (
            c for c in base.rows if c in entry.rows and c not in base.world.baselines
        ):
            course, gain, margin = (
                changes(entry.rows[condition], base.rows[condition], column)
                for column in ("course", "return", "first_margin")
            )
            yield {
                "wording": name,
                "against": first,
                "condition": condition,
                _DIFFERENTLY: percent(contrasts.rate(course, "change")),
                "change in return": signed(contrasts.mean(gain, "change")),
                "margin shift": signed(contrasts.mean(margin, "change"), 3),
            }


def _results(runs: dict[str, Entry]) -> Iterator[Line]:
    headlines = {name: entry.headline() for name, entry in runs.items()}
    for figure in next(iter(headlines.values())):
        line = {name: headline.get(figure) for name, headline in headlines.items()}
        if None not in map(_value, line.values()):
            yield {"figure": figure, **line}


def _value(cell: Any) -> Any:
    return getattr(cell, "value", cell)


def _say_largest(page: Page, played: Sequence[Line]) -> None:
    line, shifted = (
        max(played, key=lambda line: abs(_value(line[column]) or 0))
        for column in (_DIFFERENTLY, "margin shift")
    )
    if _value(line[_DIFFERENTLY]):
        page.say(
            f"The wording matters most with {line['wording']}: {line[_DIFFERENTLY]} of the "
            f"episodes are played differently than with {line['against']}, and the return changes "
            f"by {line['change in return']}."
        )
    else:
        page.say("Every episode is played alike under all the wordings.")
    if _value(shifted["margin shift"]) is not None:
        page.say(f"The margin moves most with {shifted['wording']}, by {shifted['margin shift']}.")
