"""A built report as plain data in its run's folder, from which a page is made without any code."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from relay_env.errors import InputError
from relay_env.readings import Measure
from relay_env.sources import file_checksum
from relay_runs.cells import Link, Number
from relay_runs.files import is_there, read_json, require_version, write_bytes
from relay_runs.folder import FORMAT_VERSION, Run
from relay_runs.report import Media, Report, Table

FILE_NAME = "report.json"
_KIND = "\0kind"  # no row or summary has such a key


@dataclass(frozen=True)
class KeptWorld:
    """All that a comparison asks of a run's world.

    Attributes:
        parts: Those of its `WorldSpec` that `PARTS` names.
        settings: Each as text.
        scripted: The agents that play beside the run's own.
        copies: 1 for each row that only repeats an earlier one, and else 0.
    """

    PARTS = ("name", "briefing", "measures", "group_by", "correct", "baselines")

    parts: Mapping[str, Any]
    settings: Mapping[str, str]
    scripted: list[str]
    copies: list[int]


@dataclass(frozen=True)
class KeptReport:
    """A report with its viewer's `replays`, and its `world` if its rows are episodes. It is
    `custom` if a user's own function wrote it."""

    report: Report
    replays: Mapping[str, Any] | None
    world: KeptWorld | None
    custom: bool


_KINDS = {
    kind.__name__: kind for kind in (KeptReport, KeptWorld, Measure, Report, Table, Media, Number)
}


def write_kept(run: Run, kept: KeptReport) -> None:
    """Store a report, with checksums of the tables that it was built from."""

    def plain(value: Any) -> Any:
        if isinstance(value, Link):
            return {_KIND: "Link", "text": str(value), "address": value.address}
        if isinstance(value, Path):
            return {
                _KIND: "Path",
                "name": value.resolve().relative_to(run.path.resolve()).as_posix(),
            }
        if is_dataclass(value):
            kind = next(name for name, known in _KINDS.items() if isinstance(value, known))
            names = (part.name for part in fields(value) if part.name != "episodes")
            return {_KIND: kind, **{name: plain(getattr(value, name)) for name in names}}
        if isinstance(value, Mapping):
            return {name: plain(part) for name, part in value.items()}
        if isinstance(value, list | tuple):
            return [plain(part) for part in value]
        if callable(value):
            return None  # a measure's way to read the world
        return value.tolist() if hasattr(value, "tolist") else value

    stored = {"format_version": FORMAT_VERSION, "tables": _tables(run), "kept": plain(kept)}
    write_bytes(run.path / FILE_NAME, json.dumps(stored, separators=(",", ":")).encode())


def read_kept(run: Run) -> KeptReport | None:
    """The run's stored report, unless it has none, or has gained or lost rows since."""

    def revived(value: Any) -> Any:
        if isinstance(value, list):
            return [revived(part) for part in value]
        if not isinstance(value, dict):
            return value
        kind, parts = (
            value.pop(_KIND, None),
            {name: revived(inner) for name, inner in value.items()},
        )
        if kind == "Link":  # with a colon, it could lead anywhere
            return Link(parts["text"]).to(quote(parts["address"], safe="/%#"))
        if kind == "Path":
            return _picture(run, parts["name"])
        return _KINDS[kind](**parts) if kind else parts

    if not is_there(file := run.path / FILE_NAME):
        return None
    stored = read_json(file)
    require_version(file, stored.get("format_version"), FORMAT_VERSION)
    try:
        return revived(stored["kept"]) if stored["tables"] == _tables(run) else None
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{file} is damaged: {error}") from None


def _picture(run: Run, name: str) -> Path:
    """The page takes in its bytes, and those of its other forms, so all must lie in the folder."""
    file = run.path / name
    forms = (file.with_suffix(suffix).resolve() for suffix in (file.suffix, ".png", ".pdf"))
    if not (file.is_file() and all(form.is_relative_to(run.path.resolve()) for form in forms)):
        raise ValueError(f"it shows {name}, which is not in the folder")
    return file


def _tables(run: Run) -> dict[str, str]:
    files = sorted(run.path.rglob("[!.]*.jsonl"))
    return {file.relative_to(run.path).as_posix(): file_checksum(file) for file in files}
