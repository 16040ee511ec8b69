"""Rows as a pandas DataFrame. Nothing else reads meaning out of a condition's name."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pandas as pd

from relay_env import InputError
from relay_runs.files import user_path
from relay_runs.folder import Row, Run
from relay_runs.nesting import runs_at

# Rows of the first release lack their condition's fields, which its name alone held.
_RELEASED_NAMES = re.compile(
    r"(?P<edit>(?:add|random|other sites|offset|remove)(?= [-+#\d])|bridge)"
    r"(?: (?P<alpha>[-+]?\d[\d.]*(?:e[-+]\d+)?))?(?: #(?P<draw>\d+))?"
    r"|(?P<tokens>last|vision) (?P<layer>\d+)"
)
_TYPES = {"edit": lambda text: text.replace(" ", "_"), "alpha": float, "draw": int, "layer": int}


def with_fields(row: Row) -> Row:
    """The row with its condition's fields, whichever release wrote it."""
    if "edit" in row or not (match := _RELEASED_NAMES.fullmatch(str(row.get("condition")))):
        return row
    named = {name: _TYPES.get(name, str)(text) for name, text in match.groupdict().items() if text}
    return named | row


def frame_of(rows: Iterable[Row], *columns: str) -> pd.DataFrame:
    """One line for each row. It has the `columns` even if no row has them."""
    frame = pd.DataFrame(map(with_fields, rows))
    return frame.assign(**{name: None for name in columns if name not in frame})


def frame_of_runs(folders: Sequence[str | Path], table: str) -> pd.DataFrame:
    if not folders:
        raise InputError("name at least one run folder")
    runs = {run.path.resolve(): run for folder in folders for run in _runs(user_path(folder))}
    frames = [frame_of(run.rows(table)).assign(run=str(run.path)) for run in runs.values()]
    options = pd.json_normalize(
        [
            {"run": str(run.path), "command": run.config["command"], **run.options}
            for run in runs.values()
        ]
    )
    rows = pd.concat(frames, ignore_index=True)
    options.columns = [f"option.{n}" if n in rows and n != "run" else n for n in options.columns]
    return rows.merge(options, on="run")


def _runs(folder: Path) -> Iterator[Run]:
    """A grid's rows are those of its cells."""
    for run in runs_at(folder):
        yield from (
            (Run.read(run.path / row["folder"]) for row in run.rows())
            if "grid" in run.options
            else [run]
        )
