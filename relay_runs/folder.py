"""A run folder: its config, its rows, and the rule that the same command resumes it."""

import hashlib
import json
import os
import platform
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from relay_env.errors import InputError
from relay_runs.files import read_json, require_version, write_json

FORMAT_VERSION = 1
Row = dict[str, Any]

_LOCK = ".lock"
_PACKAGES = ("relay-chain", "numpy", "pettingzoo", "scikit-learn", "torch", "transformers")


@dataclass(frozen=True)
class Run:
    path: Path
    config: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Run":
        file = path / "config.json"
        if not file.is_file():
            raise InputError(f"{path} is not a run folder: it has no config.json")
        config = read_json(file)
        require_version(file, config.get("format_version"), FORMAT_VERSION)
        if missing := {"command", "options", "agents"} - set(config):
            raise InputError(f"{file} lacks {', '.join(sorted(missing))}")
        return cls(path, config)

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.config["options"])

    def rows(self, table: str = "rows") -> Iterator[Row]:
        """Every whole row. A last line that a kill cut short is left out."""
        file = self.path / f"{table}.jsonl"
        if not file.exists():
            return
        with file.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                if (row := _parse(line)) is not None:
                    yield row
                elif line.strip() and line.endswith(b"\n"):
                    raise InputError(
                        f"{file}, line {number}: not a JSON object; delete the line and run the "
                        "command again to redo that row"
                    )

    def append(self, rows: Iterable[Row], table: str = "rows") -> None:
        lines = "".join(
            json.dumps(row, allow_nan=False, separators=(",", ":")) + "\n" for row in rows
        )
        with (self.path / f"{table}.jsonl").open("ab") as file:
            file.write(lines.encode())
            file.flush()
            os.fsync(file.fileno())


def default_path(command: str, options: Mapping[str, Any]) -> Path:
    """A folder of its own for each set of options, so that only the same command resumes it."""
    digest = hashlib.sha256(json.dumps(options, sort_keys=True).encode()).hexdigest()
    return Path("runs", f"{command}-{digest[:6]}")


@contextmanager
def open_run(
    path: Path, command: str, options: Mapping[str, Any], agents: Mapping[str, Any]
) -> Iterator[Run]:
    """Start a run, or resume one. `options` holds all that decides the results, and no more."""
    config = {
        "format_version": FORMAT_VERSION,
        "command": command,
        "options": json.loads(json.dumps(options)),
        "agents": agents,
        "versions": {"python": platform.python_version(), **{p: version(p) for p in _PACKAGES}},
    }
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the run folder {path}: {error.strerror}") from None
    if not (path / "config.json").exists() and _contents(path):
        raise InputError(f"{path} holds other files and is no run folder; choose another --out")
    with locked(path):
        if (path / "config.json").exists():
            run = Run.read(path)
            _require_same(run, config)
            for table in path.glob("*.jsonl"):
                _mend_tail(table)
        else:
            write_json(path / "config.json", config)
            run = Run(path, config)
        try:
            yield run
        except InputError:
            # Nothing was done yet, so the corrected command should not be refused here.
            if _contents(path) == ["config.json"]:
                (path / "config.json").unlink()
            raise


@contextmanager
def locked(path: Path) -> Iterator[None]:
    lock = FileLock(path / _LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"another process is writing to {path}; wait, or choose another --out"
        ) from None
    try:
        yield
    finally:
        lock.release()


def _contents(path: Path) -> list[str]:
    return [entry.name for entry in path.iterdir() if not entry.name.startswith(".")]


def _parse(line: bytes) -> Row | None:
    try:
        row = json.loads(line)
    except ValueError:
        return None
    return row if isinstance(row, dict) else None


def _mend_tail(file: Path) -> None:
    """End the file on a whole line, so that the next row starts on its own."""
    with file.open("r+b") as lines:
        tail = b"\n"
        for tail in lines:  # noqa: B007
            pass
        if tail.endswith(b"\n"):
            return
        if _parse(tail) is None:
            lines.truncate(lines.tell() - len(tail))
        else:
            lines.write(b"\n")


def _require_same(run: Run, config: Mapping[str, Any]) -> None:
    if run.config["command"] != config["command"]:
        raise InputError(
            f"{run.path} holds a run of `relay {run.config['command']}`; choose another --out"
        )
    old, new = run.options, config["options"]
    if changed := [name for name in {**old, **new} if old.get(name) != new.get(name)]:
        details = "; ".join(
            f"{name} was {old.get(name)!r} and is now {new.get(name)!r}" for name in changed
        )
        raise InputError(
            f"{run.path} was started with other options ({details}). "
            "Repeat them to resume it, or choose another --out"
        )
