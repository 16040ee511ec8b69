"""Rows that rest on a failed request are no results, so a run that is resumed makes them again."""

from pathlib import Path

from relay_runs.files import replacing
from relay_runs.progress import say

# At any depth of a row. Inside a text the quotes would be escaped, so no reply can pass for this.
_FAILED = b'"fault":"failed"'


def drop_failed_rows(folder: Path) -> None:
    """Take those rows out of a run, and of the runs inside it, which are then unfinished.

    Nobody may be writing to their tables, or have them indexed.
    """
    for table in sorted(folder.rglob("*.jsonl")):
        with table.open("rb") as lines:
            count = sum(_FAILED in line for line in lines)
        if count:
            say(f"{count:,} rows of {table} had a failed request, and are made again.")
            for inner in table.relative_to(folder).parents:
                (folder / inner / "summary.json").unlink(missing_ok=True)
            with replacing(table) as scratch, scratch.open("wb") as out, table.open("rb") as lines:
                out.writelines(line for line in lines if _FAILED not in line)
