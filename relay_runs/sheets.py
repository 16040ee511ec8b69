"""A report's tables for use elsewhere: as numbers for CSV files and wandb, and as LaTeX."""

import csv
import io
import re
from collections.abc import Iterator, Sequence

from relay_runs.cells import Cell, Link, Number
from relay_runs.report import Table

Value = str | int | float | None

_PARTS = {"value": "", "low": " low", "high": " high", "control": " in brackets"}
_FORMULA = ("=", "+", "-", "@")


def sheet(table: Table) -> tuple[list[str], list[list[Value]]]:
    """The table's column names and rows. An interval's ends and its n get columns of their own."""
    columns: dict[str, list[Value]] = {}
    for index, title in enumerate(table.columns):
        for name, values in _split(title, [row[index] for row in table.rows]):
            if name == title or any(value is not None for value in values):
                columns[unique(name, list(columns))] = values
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


def _split(title: str, cells: list[Cell]) -> Iterator[tuple[str, list[Value]]]:
    units = {cell.unit for cell in cells if isinstance(cell, Number)}

    def value(cell: Cell, part: str) -> Value:
        if not isinstance(cell, Number):
            return None if part != "value" else str(cell) if isinstance(cell, Link) else cell
        # Where only some cells are in per cent, no heading can say so, and they become shares.
        found, scale = getattr(cell, part), 1 if cell.unit and len(units) > 1 else cell.scale
        return None if found is None else float(f"{found * scale:.6g}")

    for part, suffix in _PARTS.items():
        yield title + suffix + " (%)" * (units == {"%"}), [value(cell, part) for cell in cells]
    yield f"{title} n", [cell.n if isinstance(cell, Number) else None for cell in cells]


def as_csv(table: Table) -> bytes:
    """Text that a spreadsheet would run as a formula gains a leading apostrophe."""
    names, rows = sheet(table)
    file = io.StringIO()
    lines: list[Sequence[Value]] = [names, *rows]
    csv.writer(file).writerows([_harmless(cell) for cell in line] for line in lines)
    return file.getvalue().encode(errors="replace")


def as_latex(table: Table) -> bytes:
    """A `tabular` for the package booktabs, below a comment from which to make its caption."""
    import pandas as pd  # `relay --help` comes through this module

    def guarded(cell: object) -> str:
        """A line's first `[` or `*` would be read as a part of the line break before it."""
        text = " ".join(str(cell).split())
        return f"{{}}{text}" if text.startswith(("[", "*")) else text

    frame = pd.DataFrame(table.texts, columns=list(table.columns), dtype=object)
    styler = frame.style.format(guarded, escape="latex").hide(axis="index")
    sides = ("l" if isinstance(cell, str) else "r" for row in table.rows[:1] for cell in row)
    tabular = styler.format_index(guarded, escape="latex", axis="columns").to_latex(
        hrules=True, column_format="".join(sides)
    )
    caption = " ".join(f"{table.title}. {table.full_note}".split())
    return f"% {caption}\n% Square brackets are 95% intervals.\n{tabular}".encode(errors="replace")


def _harmless(cell: Value) -> Value:
    risky = isinstance(cell, str) and (cell.lstrip().startswith(_FORMULA) or cell[:1].isspace())
    return f"'{cell}" if risky else cell


def slug(text: str) -> str:
    """A name that is safe for a file, and as a wandb key."""
    return re.sub(r"[^A-Za-z0-9]+", "-", text)[:80].strip("-") or "untitled"


def unique(name: str, taken: Sequence[str]) -> str:
    """`name`, with a number if it is taken. Case is ignored, as some file systems ignore it."""
    used, found, count = {other.lower() for other in taken}, name, 1
    while found.lower() in used:
        count += 1
        found = f"{name}-{count}"
    return found
