"""Reading text maps as people save them, and refusing wrong ones by line and column."""

import codecs
import os
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from relay_env.chain import codes as c
from relay_env.chain.layout import Cell, Layout
from relay_env.errors import InputError

MAX_SIDE = 64
MAX_BYTES = 65_536
CELLS = frozenset("#." + c.MARKS)
_SEPARATORS = frozenset(',;|"')


@dataclass(frozen=True)
class _Line:
    number: int
    text: str
    cells: list[tuple[str, int]]  # each character with its column in the file

    @property
    def is_row(self) -> bool:
        return all(cell in CELLS for cell, _ in self.cells)

    @property
    def is_prose(self) -> bool:
        """A title or a comment. A row with a slip in it is mostly cells, and has no word."""
        foreign = sum(cell not in CELLS for cell, _ in self.cells)
        has_word = any(set(word) - CELLS for word in re.findall(r"[^\W\d]{3,}", self.text))
        return 2 * foreign >= len(self.cells) or (has_word and not re.search(r"\..*\.", self.text))


def read_map(source: str | os.PathLike[str]) -> Layout:
    """The layout in a file, or in the text of a map."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"layout must be a path or the text of a map, not {source!r}")
    if isinstance(source, str) and _is_text(source):
        return _parse(source, "map")
    try:
        with Path(source).expanduser().open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"cannot read the map {os.fspath(source)!r}: {cause}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{source}: a map may have at most {MAX_BYTES} bytes")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Cells are ASCII, so a title in some other encoding may lose letters at no cost.
    return _parse(data.decode("utf-16" if wide else "utf-8", errors="replace"), os.fspath(source))


def _is_text(source: str) -> bool:
    if "\n" in source or "\r" in source:
        return True
    cells = [cell for cell, _ in _cells(source)]
    return not os.path.isfile(source) and 2 * sum(cell in CELLS for cell in cells) > len(cells)


def _cells(text: str) -> list[tuple[str, int]]:
    return [
        (cell, column)
        for column, char in enumerate(text, 1)
        if not (char.isspace() or char in _SEPARATORS or unicodedata.category(char) == "Cf")
        for cell in ("..." if char == "\N{HORIZONTAL ELLIPSIS}" else char.strip("\x1a"))
    ]


def _rows(text: str, name: str) -> list[_Line]:
    lines = [_Line(n, line, _cells(line)) for n, line in enumerate(text.splitlines(), 1)]
    lines = [line for line in lines if line.cells]
    for end in (0, -1):
        while lines and not lines[end].is_row and lines[end].is_prose:
            lines.pop(end)
    if not lines:
        raise InputError(f"{name}: no map found; rows are made of {' '.join('#.' + c.MARKS)}")
    for line in lines:
        for cell, column in line.cells:
            if cell not in CELLS:
                raise InputError(
                    f"{name}, line {line.number}, column {column}: {cell!r} is not a cell; "
                    f"use {' '.join('#.' + c.MARKS)}"
                )
    widths = [len(line.cells) for line in lines]
    if max(len(lines), *widths) > MAX_SIDE:
        raise InputError(
            f"{name}: the map has {len(lines)} rows of up to {max(widths)} cells; "
            f"the limit is {MAX_SIDE} by {MAX_SIDE}"
        )
    width = max(widths, key=widths.count)
    for line in lines:
        if len(line.cells) != width:
            raise InputError(
                f"{name}, line {line.number}: this row has {len(line.cells)} cells and others "
                f"have {width}; a map is a rectangle"
            )
    return lines


def _parse(text: str, name: str) -> Layout:
    if len(text) > MAX_BYTES:
        raise InputError(f"{name}: a map may have at most {MAX_BYTES} bytes")
    lines = _rows(text, name)
    grid = np.array([[cell for cell, _ in line.cells] for line in lines])

    def refuse(cell: Cell, cause: str) -> InputError:
        line = lines[cell[0]]
        return InputError(f"{name}, line {line.number}, column {line.cells[cell[1]][1]}: {cause}")

    places = []
    for mark in c.MARKS:
        found = np.argwhere(grid == mark)
        if len(found) == 0:
            raise InputError(f"{name}: there is no {mark!r}; a map has one each of {c.MARKS}")
        if len(found) > 1:
            raise refuse(tuple(found[1]), f"a second {mark!r}; a map has one each of {c.MARKS}")
        places.append(found[0])
    layout = Layout((grid == "#").astype(np.uint8), np.array(places, np.int32))
    if fault := _first_fault(layout):
        raise refuse(*fault)
    return layout


def _first_fault(layout: Layout) -> tuple[Cell, str] | None:
    at = {mark: layout.cell(place) for place, mark in enumerate(c.MARKS)}
    for left, right in ("3A", "AB", "BG"):
        if at[left][1] >= at[right][1]:
            return at[right], f"{right!r} must be right of {left!r}"
    for gate in "AB":
        row, col = at[gate]
        for other in np.flatnonzero(layout.walls[:, col] == 0):
            if other != row:
                return (other, col), f"the column of gate {gate} must be wall here"
    if at["B"][1] == at["A"][1] + 1:
        return at["B"], "unsolvable: the traveller needs a cell between the gates, to cross A"
    for start, end, mark, cause in (
        (at["1"], at["a"], "a", "holder_0 cannot reach lever a"),
        (at["2"], at["b"], "b", "holder_1 cannot reach lever b"),
        (at["3"], layout.before(0), "A", "the traveller cannot reach gate A"),
        (layout.beyond(0), layout.before(1), "B", "the traveller cannot get from A to gate B"),
        (layout.beyond(1), at["G"], "G", "the traveller cannot get from B to the goal"),
    ):
        if start not in layout.steps_to(end):
            return at[mark], f"unsolvable: {cause}"
    return None
