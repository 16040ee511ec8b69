"""For a grid over `prompts`: how much each result depends on the wording."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from eval.core import contrasts
from eval.report.entries import Entry
from eval.studies.grid.study import described
from relay_runs.cells import Cell, Number, percent, signed
from relay_runs.report import Line, Report, Table

Cells = Sequence[tuple[Mapping[str, Any], Entry]]
"""Each run, with its values of the grid."""

_OWN = "the world's own"


def wording_report(cells: Cells) -> Report:
    """Compares the runs that differ in their wording alone. The first finding is the answer."""
    groups: dict[str, dict[str, Entry]] = defaultdict(dict)
    for cell, entry in cells:
        others = described({name: value for name, value in cell.items() if name != "prompts"})
        groups[others][cell["prompts"] or _OWN] = entry
    groups = {others: wordings for others, wordings in groups.items() if len(wordings) > 1}
    changes, spreads = (
        [{"with": others or None, **line} for others, own in groups.items() for line in lines(own)]
        for lines in (_changes, _spreads)
    )
    report = Report(findings=[*_played(changes), *_moved(spreads)])
    if changes:
        note = (
            "Each wording against the first, paired by episode, with 95% intervals. The margin is "
            "the log-odds of the last option at an episode's first decision."
        )
        report.blocks.append(Table.of("What the wording changed", changes, note, headline=True))
    if spreads:
        note = "Each figure of the runs' own reports, under each wording."
        report.blocks.append(Table.of("Results by wording", spreads, note, headline=True))
    return report


def _changes(wordings: Mapping[str, Entry]) -> Iterator[Line]:
    (first, base), *others = wordings.items()
    for name, entry in others:
        for condition in [
            c for c in base.rows if c in entry.rows and c not in base.world.baselines
        ]:
            own, usual = entry.rows[condition], base.rows[condition]
            both = pd.concat([own.assign(condition="own"), usual.assign(condition="first")])
            # Numbered, since a hash does not survive the change to floats.
            both["course"] = pd.factorize(both["course"])[0]
            courses = contrasts.changes(both, "course", "own", "first")
            yield {
                "wording": name,
                "against": first,
                "condition": condition,
                "episodes played differently": percent(
                    contrasts.rate(courses.assign(differs=courses["change"] != 0), "differs")
                ),
                "change in return": signed(contrasts.change(both, "return", "own", "first")),
                "margin shift": signed(contrasts.change(both, "first_margin", "own", "first"), 3),
            }


def _spreads(wordings: Mapping[str, Entry]) -> Iterator[Line]:
    headlines = {name: entry.headline() for name, entry in wordings.items()}
    for figure in next(iter(headlines.values())):
        cells = {name: own.get(figure) for name, own in headlines.items()}
        if all(_value(cell) is not None for cell in cells.values()):
            yield {"figure": figure, **cells}


def _value(cell: Cell) -> Any:
    return cell.value if isinstance(cell, Number) else cell


def _played(changes: Sequence[Line]) -> Iterator[str]:
    def largest(column: str) -> Line:
        return max(changes, key=lambda line: abs(_value(line[column]) or 0))

    if not changes:
        return
    line, shifted = largest("episodes played differently"), largest("margin shift")
    if _value(line["episodes played differently"]):
        yield (
            f"The wording matters most with {line['wording']}: "
            f"{line['episodes played differently']} of the episodes are played differently than "
            f"with {line['against']}, and the return changes by {line['change in return']}."
        )
    else:
        yield "Every episode is played alike under all the wordings."
    if _value(shifted["margin shift"]) is not None:
        yield f"The margin moves most with {shifted['wording']}, by {shifted['margin shift']}."


def _moved(spreads: Sequence[Line]) -> Iterator[str]:
    for line in spreads:
        cells = {name: cell for name, cell in line.items() if name not in ("with", "figure")}
        low, *_, high = sorted(cells, key=lambda name: _value(cells[name]))
        figure = f"{line['figure']} with {line['with']}" if line["with"] else line["figure"]
        if _value(cells[low]) == _value(cells[high]):
            yield f"The {figure} is {cells[low]} under every wording."
        else:
            yield f"The {figure} is {cells[low]} under {low}, and {cells[high]} under {high}."
