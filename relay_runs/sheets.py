"""A report's tables with numbers as numbers: for CSV files, and for wandb."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal

from relay_runs.report import Table

Cell = str | int | float | None

_NUMBER = r"[-+]?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
# Such as `12%`, `0.42 [0.35, 0.50]`, or an estimate with another figure after it in brackets.
_FIGURE = re.compile(
    rf"({_NUMBER})(%?)(?: \[({_NUMBER}), ({_NUMBER})\])?(?: \(({_NUMBER})%?\))?", re.ASCII
)
_MISSING = ("", "-")
_FORMULA = ("=", "+", "-", "@")


def sheet(table: Table) -> tuple[list[str], list[list[Cell]]]:
    """The table's column names and rows. An interval's ends get columns of their own."""
    names: list[str] = []
    columns: list[Sequence[Cell]] = []
    for index, title in enumerate(table.columns):
        for name, cells in _split(str(title), [str(row[index]) for row in table.rows]):
            names.append(unique(name, names))
            columns.append(cells)
    return names, [list(row) for row in zip(*columns, strict=True)]


def _split(name: str, cells: list[str]) -> Iterator[tuple[str, Sequence[Cell]]]:
    found = [_FIGURE.fullmatch(cell) for cell in cells]
    units = {one[2] for one in found if one}
    if not units:
        yield name, [None if cell in _MISSING else cell for cell in cells]
        return
    # Where only some cells are in per cent, no heading can say so, and they become shares.
    unit = " (%)" if units == {"%"} else ""
    for group, suffix in ((1, ""), (3, " low"), (4, " high"), (5, " in brackets")):
        column: list[Cell] = [
            _number(one[group], share=bool(one[2]) and not unit) if one and one[group] else None
            for one in found
        ]
        if group == 1:
            column = [
                cell if value is None and cell not in _MISSING else value
                for value, cell in zip(column, cells, strict=True)
            ]
        if any(value is not None for value in column):
            yield name + suffix + unit, column


def _number(text: str, share: bool) -> int | float:
    if share:
        return float(Decimal(text) / 100)
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def as_csv(table: Table) -> bytes:
    """Text that a spreadsheet would run as a formula gains a leading apostrophe."""
    names, rows = sheet(table)
    file = io.StringIO()
    lines: list[Sequence[Cell]] = [names, *rows]
    csv.writer(file).writerows([_harmless(cell) for cell in line] for line in lines)
    return file.getvalue().encode(errors="replace")


def _harmless(cell: Cell) -> Cell:
    risky = isinstance(cell, str) and (cell.lstrip().startswith(_FORMULA) or cell[:1].isspace())
    return f"'{cell}" if risky else cell


def slug(text: str) -> str:
    """A name that is safe for a file, and as a wandb key."""
    return re.sub(r"[^A-Za-z0-9]+", "-", text)[:80].strip("-") or "untitled"


def unique(name: str, taken: Sequence[str]) -> str:
    """`name`, with a number if it is taken. Case is ignored, as some file systems ignore it."""
    used, found, count = {one.lower() for one in taken}, name, 1
    while found.lower() in used:
        count += 1
        found = f"{name}-{count}"
    return found
