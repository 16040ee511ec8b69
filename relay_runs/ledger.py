"""One table of a run: which rows it has, which it should have, and in what order.

Rows are appended as they are finished, by one process or by many. The order in which they were
planned is restored when they are read, and in the file itself once the run is over.
"""

import json
import mmap
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

from relay_env.errors import InputError
from relay_runs.files import is_there, replacing
from relay_runs.locks import holding

Row = dict[str, Any]
Key = tuple[Any, ...]
Fields = tuple[str, ...]


@dataclass
class _Index:
    """The byte at which each row starts, for the first `lines` lines, which end at `end`.

    `repeats` holds the line on which a key came a second time.
    """

    places: dict[Key, int] = field(default_factory=dict)
    repeats: dict[Key, int] = field(default_factory=dict)
    end: int = 0
    lines: int = 0


class Ledger:
    """`lock` is given if other processes append to the same file."""

    def __init__(self, file: Path, lock: Path | None = None) -> None:
        self.file = file
        self._lock = lock
        self._indexes: dict[Fields, _Index] = {}
        self._plan: list[tuple[Fields, Sequence[Key]]] = []

    def plan(self, fields: Fields, keys: Sequence[Key]) -> None:
        """These rows belong in the table, after all that were planned before."""
        self._plan.append((fields, keys))

    def present(self, fields: Fields) -> Mapping[Key, int]:
        """The rows that are there now, by their values of `fields`. Only new lines are read."""
        with self._alone():
            return self._refreshed(fields).places

    def require_unique(self, fields: Fields, keys: Iterable[Key]) -> None:
        """Refuse the table if it holds any of these rows twice."""
        places, repeats = self.present(fields), self._indexes[fields].repeats
        for key in filter(repeats.__contains__, keys):
            self._refuse_repeat(fields, key, self._line_at(places[key]), repeats[key])

    def missing(self) -> int:
        """How many planned rows are not there."""
        places = {fields: self.present(fields) for fields in {fields for fields, _ in self._plan}}
        return sum(key not in places[fields] for fields, keys in self._plan for key in keys)

    def append(self, rows: Iterable[Row]) -> None:
        lines = [_line(row) for row in rows]
        with self._appending() as file:
            _mend_tail(self.file)
            file.writelines(lines)

    def add(self, fields: Fields, rows: Mapping[Key, Row]) -> None:
        """Append those of the rows that are not there yet, whoever else has been writing."""
        lines = {key: _line(row) for key, row in rows.items()}
        with self._appending() as file:
            index = self._refreshed(fields)
            lines = {key: line for key, line in lines.items() if key not in index.places}
            file.writelines(lines.values())
            file.flush()  # the index must not get ahead of a full disk
            for key, line in lines.items():
                index.places[key] = index.end
                index.end += len(line)
            index.lines += len(lines)

    def rows(self, key: Sequence[str] = ()) -> Iterator[Row]:
        """Every whole row. A last line that a kill cut short is left out.

        Args:
            key: The fields that name a row. Two rows that agree in all of them are refused.
                Rows that lack the first field are another stage's, and are not compared.
        """
        fields = tuple(key)
        seen: dict[Key, int] = {}
        for number, line in enumerate(self._lines(self._moves()), 1):
            if (row := self._parsed(line, number)) is not None:
                if fields and fields[0] in row:
                    name = key_of(row, fields)
                    if seen.setdefault(name, number) != number:
                        self._refuse_repeat(fields, name, seen[name], number)
                yield row

    def since(self, start: int) -> tuple[list[Row], int]:
        """The rows from the byte `start` on, and where they end. For a table that is not sorted."""
        with self._alone():
            if (end := _mend_tail(self.file)) <= start:
                return [], start
            with self.file.open("rb") as lines:
                lines.seek(start)
                new = lines.readlines()
        if None in (rows := list(map(_parse, new))):
            list(self.rows())  # it names the damaged line
        return list(filter(None, rows)), end

    def sort(self) -> None:
        """Put the file in the planned order, and forget the plan. Nobody else may be writing."""
        if moves := self._moves():
            with replacing(self.file) as scratch, scratch.open("wb") as sorted_file:
                sorted_file.writelines(self._lines(moves))
        self._indexes, self._plan = {}, []

    def _alone(self) -> AbstractContextManager[Any]:
        return holding(self._lock, wait=True) if self._lock else nullcontext()

    @contextmanager
    def _appending(self) -> Iterator[BinaryIO]:
        """Opening comes before any reading, as it makes NFS forget a cached "no such file"."""
        with self._alone(), self.file.open("ab") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())

    def _refreshed(self, fields: Fields) -> _Index:
        index = self._indexes.setdefault(fields, _Index())
        if _mend_tail(self.file) > index.end:
            with self.file.open("rb") as lines:
                lines.seek(index.end)
                for line in lines:
                    if (row := self._parsed(line, index.lines + 1)) is not None:
                        key = key_of(row, fields)
                        if index.places.setdefault(key, index.end) != index.end:
                            index.repeats.setdefault(key, index.lines + 1)
                    index.end += len(line)
                    index.lines += 1
        return index

    def _line_at(self, byte: int) -> int:
        with self.file.open("rb") as lines:
            return 1 + sum(1 for _ in takewhile(lambda _: lines.tell() <= byte, lines))

    def _refuse_repeat(self, fields: Fields, key: Key, first: int, second: int) -> NoReturn:
        name = ", ".join(f"{part} {value!r}" for part, value in zip(fields, key, strict=True))
        raise InputError(
            f"{self.file}, lines {first} and {second}: two rows for {name}. Remove the rows that "
            "came from another run; `relay report A B` compares runs in their own folders"
        )

    def _moves(self) -> dict[int, int]:
        """For each line that is out of place, where the line lies that belongs there."""
        places = {fields: self.present(fields) for fields in {fields for fields, _ in self._plan}}
        planned_places = (places[fields].get(key) for fields, keys in self._plan for key in keys)
        wanted = [place for place in dict.fromkeys(planned_places) if place is not None]
        return {at: to for at, to in zip(sorted(wanted), wanted, strict=True) if at != to}

    def _lines(self, moves: Mapping[int, int]) -> Iterator[bytes]:
        if not is_there(self.file):
            return
        with self.file.open("rb") as lines, self.file.open("rb") as moved:
            with self._alone():
                # Past this point another process may be in the middle of a row.
                end = _mend_tail(self.file) if self._lock else moved.seek(0, os.SEEK_END)
            at = 0
            while at < end and (line := lines.readline()):
                if at in moves:
                    moved.seek(moves[at])
                yield moved.readline() if at in moves else line
                at += len(line)

    def _parsed(self, line: bytes, number: int) -> Row | None:
        if (row := _parse(line)) is None and line.strip() and line.endswith(b"\n"):
            raise InputError(
                f"{self.file}, line {number}: not a JSON object; delete the line and run the "
                "command again to redo that row"
            )
        return row


def key_of(row: Row, fields: Fields) -> Key:
    """Names recur in thousands of keys, so each is kept once."""
    return tuple(sys.intern(part) if type(part) is str else part for part in map(row.get, fields))


def _line(row: Row) -> bytes:
    return json.dumps(row, allow_nan=False, separators=(",", ":")).encode() + b"\n"


def _parse(line: bytes) -> Row | None:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return row if isinstance(row, dict) else None


def _mend_tail(file: Path) -> int:
    """End the file on a whole line, so that the next row starts on its own. Returns its size."""
    if not is_there(file):
        return 0
    with file.open("rb") as lines:
        size = lines.seek(0, os.SEEK_END)
        lines.seek(max(0, size - 1))
        if lines.read(1) in (b"", b"\n"):
            return size
        with mmap.mmap(lines.fileno(), 0, access=mmap.ACCESS_READ) as text:
            tail = text[text.rfind(b"\n") + 1 :]
    with file.open("ab") as lines:
        if _parse(tail) is None:
            return lines.truncate(size - len(tail))
        return size + lines.write(b"\n")
