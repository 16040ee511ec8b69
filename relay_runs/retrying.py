"""Rows that rest on a failed request are no results, so a run that is resumed makes them again."""

from collections.abc import Iterable
from pathlib import Path

from relay_runs.files import replacing
from relay_runs.progress import say

# At any depth of a row. Inside a text the quotes would be escaped, so no reply can pass for this.
_FAILED = b'"fault":"failed"'


def drop_failed_rows(tables: Iterable[Path]) -> None:
    """Take those rows out of these files. Nobody may be writing to them, or have them indexed."""
    for table in sorted(tables):
        with table.open("rb") as lines:
            count = sum(_FAILED in line for line in lines)
        if count:
            say(f"{count:,} rows of {table} had a failed request, and are made again.")
            with replacing(table) as scratch, scratch.open("wb") as out, table.open("rb") as lines:
                out.writelines(line for line in lines if _FAILED not in line)
