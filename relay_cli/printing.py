"""Results in the terminal. Nothing that is printed is read as markup."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import rich.box
import rich.table
from rich.cells import cell_len
from rich.console import Console

from relay_runs.cells import footnotes
from relay_runs.report import FIRST_CAVEATS, Report, Table

if TYPE_CHECKING:
    from eval.studies.check import Finding

_GAP = 3  # between two columns


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 132
    return console


def _naming(table: Table) -> list[int]:
    return [i for i, title in enumerate(table.columns) if i == 0 or title == "condition"]


def _parts(table: Table, room: int) -> Iterator[list[int]]:
    """A table too wide to read is cut into parts, each with the columns that name the rows."""
    widths = [
        _GAP + max(map(cell_len, [title, *(row[i] for row in table.texts)]))
        for i, title in enumerate(table.columns)
    ]
    names = _naming(table)
    part = list(names)
    for index in (i for i in range(len(widths)) if i not in names):
        if part != names and sum(widths[i] for i in (*part, index)) > room + _GAP:
            yield sorted(part)
            part = list(names)
        part.append(index)
    yield sorted(part)


def _print_table(table: Table) -> None:
    console = _console()
    console.print(f"\n{table.title}", style="bold")
    for number, part in enumerate(_parts(table, console.width)):
        drawn = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for index in part:
            drawn.add_column(table.columns[index], overflow="fold")
        for row in table.texts:
            if not number or any(row[index] != "-" for index in set(part) - set(_naming(table))):
                drawn.add_row(*(row[index] for index in part))
        if number:
            console.print()
        console.print(drawn)
    if table.full_note:
        console.print(table.full_note, style="dim")


def print_report(report: Report, folder: Path) -> None:
    """The short version. The page has the rest, and explains its terms."""
    console = _console()
    console.print(f"\n{report.question or report.title}", style="bold")
    said = [report.answer] if report.answer else report.findings
    for sentence in filter(None, (*said, footnotes(said), *report.caveats[:FIRST_CAVEATS])):
        console.print(f"\n{sentence}")
    if further := report.caveats[FIRST_CAVEATS:]:
        console.print(f"\nFurther warnings, on the page: {len(further)}")
    tables = (block for block in report.blocks if isinstance(block, Table) and block.headline)
    if table := next(tables, None):
        _print_table(table)
    console.print(f"\nReport: {folder / 'report.html'}", soft_wrap=True)


def print_findings(findings: "Sequence[Finding]") -> None:
    rows = [
        [one.claim, "-", "-", "does not apply: reference path only"]
        if one.difference is None
        else [
            one.claim,
            f"{one.difference:.1e}",
            f"{'above' if one.must_differ else 'at most'} {one.bound:.1e}",
            "passed" if one.passed else "FAILED",
        ]
        for one in findings
    ]
    _print_table(Table("Checks", ("claim", "largest logit difference", "must be", "result"), rows))
