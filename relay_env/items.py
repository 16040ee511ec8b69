"""A user's own items for a small game: read, checked, and divided into splits."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from relay_env.errors import InputError
from relay_env.tables import Layout, Record, read_table
from relay_env.world import SPLITS

LONGEST = 200  # characters in a cell
Item = TypeVar("Item")


def records_of(source: Any, required: Sequence[str], optional: Sequence[str] = ()) -> list[Record]:
    """The rows of a file, or those that a run kept of one. Any row may name its `split`."""
    columns = (*required, *optional, "split")
    if isinstance(source, str | Path):
        records = read_table(Path(source).expanduser(), Layout((*required,), (*optional, "split")))
    elif isinstance(source, list) and source and all(isinstance(row, dict) for row in source):
        records = [Record(f"items, row {n}", row, Path()) for n, row in enumerate(source, 1)]
    else:
        raise InputError(f"items must name a file, such as items.csv; not {source!r}")
    for record in records:
        for column in columns:
            if column in required and not record[column]:
                raise record.error(f"there is nothing under {column}; fill it, or delete the row")
            if len(record[column]) > LONGEST:
                raise record.error(f"{column} has more than {LONGEST} characters; shorten it")
    # A line break in a cell would pass for the next line of a menu.
    return [
        Record(r.where, {c: " ".join(r[c].split()) for c in columns if r[c]}, r.folder)
        for r in records
    ]


def distinct(record: Record, columns: Sequence[str]) -> None:
    """Refuse a row in which two of these columns hold the same text."""
    seen: dict[str, str] = {}
    for column in columns:
        if (first := seen.setdefault(record[column].casefold(), column)) != column:
            raise record.error(f"{first} and {column} are both {record[column]!r}; change one")


def split_of(record: Record, splits: Sequence[str] = SPLITS) -> str:
    """A row that names no split is for testing."""
    if (split := record["split"].lower() or "test") not in splits:
        raise record.error(f"split must be one of {', '.join(splits)}, not {record['split']!r}")
    return split


@dataclass(frozen=True)
class Items(Generic[Item]):
    """`records` are the rows as they were read, and `entries` each item with its split."""

    records: Sequence[Record]
    entries: Sequence[tuple[str, Item]]

    @classmethod
    def made(cls, records: Sequence[Record], item_of: Callable[[Record], Item]) -> "Items[Item]":
        """One item from each row. A repeat would count twice, or stand in two splits."""
        first: dict[Item, Record] = {}
        for record in records:
            if (earlier := first.setdefault(item_of(record), record)) is not record:
                raise record.error(f"this repeats {earlier.where}; delete one of them")
        return cls(records, [(split_of(record), item) for item, record in first.items()])

    def of(self, *splits: str) -> list[Item]:
        return [item for split, item in self.entries if split in splits]

    @property
    def rows(self) -> list[Mapping[str, Any]]:
        """What a run keeps in place of the file's name."""
        return [record.values for record in self.records]

    @property
    def letters(self) -> Iterable[str]:
        return sorted({letter for row in self.rows for text in row.values() for letter in text})
