"""Reading a user's table as people save it, or refusing it with the line and the cause."""

import csv
import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

from relay_env.errors import InputError
from relay_env.text_files import read_text

MAX_BYTES, MAX_ROWS = 64 * 2**20, 20_000
_SEPARATORS = ",;\t|"
_TOP = 50  # lines among which the header is looked for
_SUFFIXES = (".csv", ".tsv", ".jsonl")

Rows = Iterable[tuple[str, Iterable[tuple[str, Any]]]]
"""Each row's place, and its values with their columns as the file names them."""


class MissingColumnsError(InputError):
    """A table lacks some required columns, so it may be of another kind."""


@dataclass(frozen=True)
class Layout:
    """The columns of one kind of table, in lower case with underscores.

    Attributes:
        required: Every row must fill these.
        optional: A row may fill these.
        header: If False, the columns are `required` and then `optional`, in that order.
        under: The key that holds the rows, where a JSON file is one object.
    """

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    header: bool = True
    under: str = ""


def text_of(value: Any) -> str:
    """A cell's text, without stray spaces and invisible marks. It is empty for None and NaN."""
    text = "" if value is None or value != value else str(value)
    text = re.sub("[\0\ufeff\u200b]", "", unicodedata.normalize("NFC", text))
    return "\n".join(" ".join(line.split()) for line in text.strip().splitlines())


@dataclass(frozen=True)
class Record:
    """One row. `record[column]` is its text, which is empty for an optional column left out.

    `others` are its values in any further columns, by the names that the file gives those.
    """

    where: str
    values: Mapping[str, Any]
    folder: Path
    others: Mapping[str, Any] = field(default_factory=dict)

    def __getitem__(self, column: str) -> str:
        if isinstance(value := self.values.get(column), dict | list):
            raise self.error(f"{column} holds a {type(value).__name__}, and should hold text")
        return text_of(value)

    def file(self, column: str) -> Path | bytes | None:
        """The file that a cell names, from the table's folder; or a dataset's bytes."""
        if isinstance(value := self.values.get(column), dict) and value.keys() == {"bytes", "path"}:
            return value["bytes"] or self.folder / str(value["path"])
        return self.folder / self[column].replace("\\", "/") if self[column] else None

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.where}: {cause}")


def read_table(path: Path, *layouts: Layout) -> list[Record]:
    """The rows of a CSV, TSV, JSONL or JSON file, or of a `datasets` folder.

    The separator, the order and letter case of the columns, further columns, empty rows and lines
    above the header make no difference.

    Args:
        path: A file of at most `MAX_BYTES` and `MAX_ROWS`.
        *layouts: It is read by the first of those whose required columns it has most of.
    """
    try:
        if path.is_dir() and not any(path.rglob("state.json")):
            path = _only_table(path)
        records: list[Record] = []
        for place, row in _dataset(path) if path.is_dir() else _file(path, layouts):
            if len(records) == MAX_ROWS:
                raise InputError(f"{path} has more than {MAX_ROWS:,} rows; split it")
            cells = list(row)
            if not records:
                layout = _closest(layouts, [name for name, _ in cells], path, place)
            records.append(_record(path, place, cells, layout))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    if not records:
        raise InputError(f"{path} has no rows")
    return records


def _name(column: str) -> str:
    """`Belief seen`, `belief-seen` and `beliefSeen` are one name."""
    return re.sub(r"[\W_]+", "", column.lower())


def snake_case(column: str) -> str:
    """A column's name in lower case, with underscores between its words."""
    return re.sub(r"[\W_]+", "_", column.lower()).strip("_")


def _closest(layouts: Sequence[Layout], names: Sequence[str], path: Path, place: str) -> Layout:
    """The layout that the `names` at this place of the file fit best, if they fit it fully."""
    given = set(map(_name, names))
    layout = max(layouts, key=lambda layout: len(given.intersection(map(_name, layout.required))))
    if missing := [column for column in layout.required if _name(column) not in given]:
        present = f"{place} names {', '.join(filter(None, names))}"
        if len(missing) == len(layout.required):
            present = "no header names any of them"
        raise MissingColumnsError(f"{path} lacks the columns {', '.join(missing)}: {present}")
    return layout


@lru_cache(16)
def _columns(names: tuple[str, ...], layout: Layout) -> list[str | None]:
    """The layout's column for each of the file's names, or None for a further one."""
    wanted = (*layout.required, *layout.optional)
    known = {_name(column): column for column in reversed(wanted)}
    # `Option S` is not `options`, where both are wanted.
    columns = [s if (s := snake_case(name)) in wanted else known.get(_name(name)) for name in names]
    others = [name for name, column in zip(names, columns, strict=True) if not column]
    for column in wanted:
        if columns.count(column) > 1:
            raise InputError(f"two columns are named {column}")
        if column not in columns and (near := get_close_matches(column, others, 1, 0.9)):
            raise InputError(f"there is a column {near[0]!r}; if it means {column}, rename it")
    return columns


def _record(path: Path, place: str, cells: Sequence[tuple[str, Any]], layout: Layout) -> Record:
    values: dict[str, Any] = {}
    others: dict[str, Any] = {}
    record = Record(f"{path}, {place}", values, path if path.is_dir() else path.parent, others)
    try:
        columns = _columns(tuple(name for name, _ in cells), layout)
    except InputError as error:
        raise record.error(str(error)) from None
    for column, (name, value) in zip(columns, cells, strict=True):
        (values if column else others)[column or name] = value
    required = layout.required
    if empty := [c for c in required if not isinstance(values.get(c), dict) and not record[c]]:
        raise record.error(f"there is nothing under {', '.join(empty)}; fill it, or delete the row")
    return record


def _only_table(folder: Path) -> Path:
    found = sorted(file for file in folder.rglob("*") if file.suffix.lower() in _SUFFIXES)
    if len(found) != 1:
        raise InputError(
            f"{folder} is not from a dataset's save_to_disk, and holds {len(found)} CSV, TSV or "
            "JSONL files; name one file"
        )
    return found[0]


def _dataset(folder: Path) -> Rows:
    splits = sorted(file.parent for file in folder.rglob("state.json"))
    if len(splits) > 1:
        raise InputError(f"{folder} holds several splits; name one, such as {splits[0]}")
    try:
        import datasets

        dataset = datasets.load_from_disk(str(splits[0]))
        rows = [
            {column: _named(dataset.features[column], value) for column, value in row.items()}
            for row in dataset.with_format("arrow")[: MAX_ROWS + 1].to_pylist()
        ]
    except ImportError:
        raise InputError(f"{folder} is a dataset, so run: pip install datasets") from None
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"cannot read the dataset in {folder}: {error}") from None
    return [(f"row {number}", row.items()) for number, row in enumerate(rows, 1)]


def _named(feature: Any, value: Any) -> Any:
    """A `ClassLabel` is stored as the number of its name, or as -1 where it has none."""
    if isinstance(value, list):
        return [_named(getattr(feature, "feature", None), part) for part in value]
    if value is not None and hasattr(feature, "int2str"):
        return None if value < 0 else feature.int2str(value)
    return value


def _file(path: Path, layouts: Sequence[Layout]) -> Rows:
    text = re.sub(r"\r+\n?", "\n", read_text(path, MAX_BYTES)).lstrip("\ufeff")
    if "\0" in text:
        raise InputError(f"{path} is not text; save it as CSV, TSV or JSONL")
    if re.match(r"\s*(\[\s*)?\{", text) or path.suffix.lower() in (".json", ".jsonl"):
        return _objects(path, text, layouts[0].under)
    return _delimited(path, text, layouts)


def _objects(path: Path, text: str, under: str) -> Rows:
    """JSON objects: one after another, in one list, or in a list `under` a key of one object."""
    decoder, gap = json.JSONDecoder(strict=False), re.compile(r"[\s,\[\]\ufeff]*+")
    start, line = 0, 1
    while (blank := gap.match(text, start)) and blank.end() < len(text):
        line += blank.group().count("\n")
        try:
            value, start = decoder.raw_decode(text, blank.end())
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}, line {line}: this is not valid JSON ({error})") from None
        rows = {f"line {line}": value}
        if under and isinstance(value, dict) and isinstance(value.get(under), list):
            rows = {f"row {number}": row for number, row in enumerate(value[under], 1)}
        for place, row in rows.items():
            if not isinstance(row, dict):
                raise InputError(f"{path}, {place}: a row must be a JSON object")
            yield place, row.items()
        line += text.count("\n", blank.end(), start)


def _delimited(path: Path, text: str, layouts: Sequence[Layout]) -> Rows:
    lines, required = io.StringIO(text).readlines(), layouts[0].required
    wanted = {_name(column) for layout in layouts for column in layout.required}
    columns = [] if layouts[0].header else [*required, *layouts[0].optional]

    def likeness(start: int, separator: str) -> int:
        cells = lines[start].split(separator)
        if columns:
            return min(len(columns), len(cells)) * (sum(map(bool, map(_name, cells))) > 1)
        return len(wanted & set(map(_name, cells)))

    tops = list(product(range(min(_TOP, len(lines))), _SEPARATORS))
    if not tops:
        return
    start, separator = max(tops, key=lambda top: likeness(*top))
    if columns:  # prose has commas, so the separator is the one that most lines have enough of
        enough = Counter(mark for k, mark in tops if likeness(k, mark) >= len(required))
        separator = max(_SEPARATORS[::-1], key=enough.__getitem__)
        start = next((k for k, _ in tops if likeness(k, separator)), 0)
    rows = list(_cells(path, lines, start, separator))
    names = columns or (rows.pop(0)[1] if rows else [])
    _closest(layouts, names, path, f"line {start + 1}")
    usual = Counter(len(cells) for _, cells in rows).most_common(1)
    for line, cells in rows:
        if any(cells[len(names) :]) or len(cells) > max(len(names), usual[0][0]):
            raise InputError(
                f"{path}, line {line} has {len(cells)} cells for {len(names)} columns; put "
                f"double quotes around a cell that holds a {separator!r}"
            )
        if list(map(_name, cells)) != list(map(_name, names)):  # joined files repeat the header
            yield f"line {line}", zip(names, cells + [""] * len(names), strict=False)


def _cells(
    path: Path, lines: list[str], start: int, separator: str
) -> Iterator[tuple[int, list[str]]]:
    """Each row's first line and its cells, without empty rows and comments."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))  # the file's limit is the only one
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells[1:]) or (cells and _name(cells[0]) and cells[0][0] != "#"):
                yield line, cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: {error}. A cell that begins with a double quote must end with "
            "one, and those inside it must be doubled"
        ) from None
