"""The report of `relay run`: each variant's figures, as means across its seeds."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from eval.core import contrasts
from eval.report.entries import Entry, changes
from eval.report.page import Page, Summary
from eval.report.seeds import agents_of, explain, runs_table, seed_means, standing
from eval.report.words import and_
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
    varied = and_([name for name, values in options["grid"].items() if len(values) > 1])
    command = f"relay {options['command']}"
    shared = "the same test episodes" if options["shared_episodes"] else "test cases of its own"
    page.title += f": {options['command']}, over {varied or 'one run'}"
    page.setting = f"{len(entries)} runs of {command}. Each seed has {shared}."
    page.expect(len(entries), math.prod(map(len, options["grid"].values())), "runs")
    answer = standing(page, seed_means(page, variants), entries, "across seeds")
    over = f", as we vary {varied.replace('prompts', 'wording')}" if varied else ""
    page.open_with(f"What are the results for {agents_of(entries)}{over}?", answer)
    explain(page, entries)
    if any(entry.rows and not entry.shares_world(entries[0]) for entry in entries):
        page.warn(
            "These runs differ in their world or its settings, so a higher return need not mean "
            "better play."
        )
    runs_table(page, entries, figures=True)
    _wordings(page, cells)


def _apart(cells: Cells, option: str) -> dict[str, dict[Any, Entry]]:
    """The runs that differ in one option alone, by their other values and then by that one."""
    groups: dict[str, dict[Any, Entry]] = defaultdict(dict)
    for cell, entry in cells:
        others = described({name: value for name, value in cell.items() if name != option})
        groups[others][cell.get(option)] = entry
    return groups


def _wordings(page: Page, cells: Cells) -> None:
    """Compares the episodes of runs that differ in their wording alone, and leads with that."""
    lines: list[Any] = [
        {"with": others or None, **line}
        for others, runs in _apart(cells, "prompts").items()
        for line in _played({name or "the world's own": run for name, run in runs.items()})
    ]
    if not lines:
        return
    note = (
        "Each wording against the first, paired by episode. The margin shift is taken at an "
        "episode's first decision."
    )
    page.table("What the wording changed", lines, note, headline=True, lead=True)
    most, shifted = (
        max(lines, key=lambda line: abs(line[column].value or 0))
        for column in (_DIFFERENTLY, "margin shift")
    )
    page.say(page.answer)
    page.doubt = "Only these wordings were tried, and others may matter more."
    page.answer = "Every episode is played alike under all the wordings."
    if most[_DIFFERENTLY].value:
        page.answer = (
            f"The wording matters most with {most['wording']}: {most[_DIFFERENTLY]} of the "
            f"episodes are played differently than with {most['against']}, and the return changes "
            f"by {most['change in return']}."
        )
    if shifted["margin shift"].value is not None:
        page.say(f"The margin moves most with {shifted['wording']}, by {shifted['margin shift']}.")


def _played(runs: dict[str, Entry]) -> Iterator[Line]:
    (first, base), *others = runs.items()
    for (name, entry), condition in product(others, base.rows):
        if condition in entry.rows and condition not in base.world.baselines:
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
