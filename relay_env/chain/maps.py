"""Reading text maps as people save them, and refusing wrong ones by line and column."""

import os
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass

import numpy as np

from relay_env.chain import codes as c
from relay_env.chain.layout import Cell, Layout
from relay_env.errors import InputError
from relay_env.text_files import read_text

MAX_SIDE = 64
MAX_BYTES = 65_536
CELLS = frozenset("#." + c.MARKS)
_GARBLED_BOM = "\ufeff".encode().decode("cp1252")
_NARROWEST = len("3A.BG")
_SEPARATORS = frozenset(',;|"')
_DECORATION = re.compile(r"```.*|~~~.*|[-=_*~+\s]+")
_HEADING = re.compile(r"#{1,6}\s+([^#\s][^#]*)#*")
_PATH = re.compile(r"/|\.[abABG]*[c-zC-FH-Z]\w*$")  # a folder, or a suffix that is not cells


@dataclass(frozen=True)
class _Line:
    number: int
    text: str
    cells: list[tuple[str, int]]  # each character with its column in the file

    @property
    def chars(self) -> str:
        return "".join(cell for cell, _ in self.cells)


def read_map(source: str | os.PathLike[str]) -> Layout:
    """The layout in a file, or in the text of a map."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"layout must be a path or the text of a map, not {source!r}")
    if isinstance(source, str):
        if len(source) > MAX_BYTES:
            raise InputError(f"map: a map may have at most {MAX_BYTES:,} bytes")
        if _is_text(source):
            return _parse(source, "map")
    return _parse(read_text(source, MAX_BYTES), os.fspath(source))


def _is_text(source: str) -> bool:
    """A single line is a path, unless it could be a map of one row."""
    lines = source.strip().splitlines()
    if len(lines) != 1:
        return True
    if os.path.isfile(source) or _PATH.search(lines[0]):
        return False
    chars = "".join(cell for cell, _ in _cells(source))
    return len(chars) >= len(c.MARKS) and _mostly_cells(chars)


def _foreign(chars: str) -> int:
    return sum(char not in CELLS for char in chars)


def _mostly_cells(chars: str) -> bool:
    return 4 * _foreign(chars) <= len(chars)


def _ground(chars: str) -> int:
    return chars.count("#") + chars.count(".")


def _cells(text: str) -> list[tuple[str, int]]:
    return [
        (cell, column)
        for column, char in enumerate(text, 1)
        if not (char.isspace() or char in _SEPARATORS or unicodedata.category(char) == "Cf")
        for cell in ("..." if char == "\N{HORIZONTAL ELLIPSIS}" else char.strip("\x1a"))
    ]


def _outline(lines: list[_Line]) -> tuple[int, list[int]]:
    """The map's width and its gates' columns, by a vote of the lines that are plainly rows."""
    rows = [line.chars for line in lines]
    rows = [row for row in rows if len(row) >= _NARROWEST and _mostly_cells(row)]
    votes = Counter(map(len, rows))
    width = max(votes, key=lambda width: (votes[width], width), default=_NARROWEST)
    gates = {gate: row.index(gate) for row in rows for gate in "AB" if gate in row}
    return width, list(gates.values())


def _is_row(line: _Line, width: int, gates: list[int]) -> bool:
    """Whether a line above or below the map is meant as a row, however badly typed.

    Doubt counts as a row: a refusal is easy to mend, and a dropped row changes the world unseen.
    """
    chars = line.chars
    if _DECORATION.fullmatch(line.text.strip()):
        return False
    few_slips = abs(len(chars) - width) <= 1 and (_foreign(chars) <= 1 or _mostly_cells(chars))
    in_line = len(gates) == 2 and all(chars[col : col + 1] in ("#", "A", "B") for col in gates)
    other_symbols = len(chars) == width and len(set(chars)) <= 2
    if few_slips or in_line or other_symbols:
        return True
    heading = _HEADING.fullmatch(line.text.replace("\ufeff", "").strip())
    if heading and ".." not in "".join(heading[1].split()):
        return False
    ground = _ground(chars)
    return ground >= 2 and 2 * ground >= (min(width, len(chars)) if "#" in chars else len(chars))


def _rows(text: str, name: str) -> list[_Line]:
    text = text.removeprefix(_GARBLED_BOM)
    lines = [_Line(n, line, _cells(line)) for n, line in enumerate(text.splitlines(), 1)]
    lines = [line for line in lines if line.cells]
    width, gates = _outline(lines)
    rows = [index for index, line in enumerate(lines) if _is_row(line, width, gates)]
    if not rows:
        raise InputError(f"{name}: no map found; rows are made of {' '.join('#.' + c.MARKS)}")
    lines = lines[rows[0] : rows[-1] + 1]
    for line in lines:
        for cell, column in line.cells:
            if cell not in CELLS:
                hint = ", or remove the line if it is a title" if line is lines[0] else ""
                raise InputError(
                    f"{name}, line {line.number}, column {column}: {cell!r} is not a cell; "
                    f"use {' '.join('#.' + c.MARKS)}{hint}"
                )
    widths = [len(line.cells) for line in lines]
    if max(len(lines), *widths) > MAX_SIDE:
        raise InputError(
            f"{name}: the map has {len(lines)} rows of up to {max(widths)} cells; "
            f"the limit is {MAX_SIDE} by {MAX_SIDE}"
        )
    if width not in widths:
        width = max(widths, key=widths.count)
    for line in lines:
        if len(line.cells) != width:
            raise InputError(
                f"{name}, line {line.number}: this row has {len(line.cells)} cells and others "
                f"have {width}; a map is a rectangle"
            )
    return lines


def _parse(text: str, name: str) -> Layout:
    lines = _rows(text, name)
    grid = np.array([[cell for cell, _ in line.cells] for line in lines])

    def refuse(cell: Cell, cause: str) -> InputError:
        line = lines[cell[0]]
        return InputError(f"{name}, line {line.number}, column {line.cells[cell[1]][1]}: {cause}")

    places = []
    for mark in c.MARKS:
        found = np.argwhere(grid == mark)
        if len(found) == 0:
            raise InputError(
                f"{name}, lines {lines[0].number} to {lines[-1].number}: there is no {mark!r}; "
                f"a map has one each of {c.MARKS}"
            )
        if len(found) > 1:
            raise refuse(
                tuple(found[1]),
                f"a second {mark!r}, after the one on line {lines[found[0][0]].number}; "
                f"a map has one each of {c.MARKS}",
            )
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
                return (int(other), col), f"the column of gate {gate} must be wall here"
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
