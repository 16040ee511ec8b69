"""Runs inside runs: a study may keep its training runs in its own folder."""

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from relay_env.errors import InputError
from relay_runs.files import is_there
from relay_runs.folder import WANDB, Run

_SKIPPED = {WANDB, "activations"}


def run_at(path: Path) -> Run | None:
    """A model's folder has a config.json too, and is no run."""
    try:
        return Run.read(path)
    except (InputError, OSError):
        return None


def _walk(folder: Path) -> Iterator[Path | Run]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name in _SKIPPED:
            continue
        if not path.is_dir():
            yield path
        elif path.is_symlink():
            continue
        elif run := run_at(path):
            yield run
        else:
            yield from _walk(path)


def runs_at(path: Path) -> list[Run]:
    """The run at `path`, or else those directly in it."""
    inner = [] if (path / "config.json").exists() else sorted(path.glob("*/config.json"))
    return [run for file in inner if (run := run_at(file.parent))] or [Run.read(path)]


def own_files(run: Run) -> list[Path]:
    """The run's files, without recorded activations and without the runs inside it."""
    return [entry for entry in _walk(run.path) if isinstance(entry, Path)]


def nested_runs(run: Run) -> list[Run]:
    inner = [entry for entry in _walk(run.path) if isinstance(entry, Run)]
    return [deeper for part in inner for deeper in (part, *nested_runs(part))]


def is_finished(path: Path) -> bool:
    """Whether the run at `path` has its rows and its report."""
    return all(is_there(path / name) for name in ("config.json", "rows.jsonl", "summary.json"))


def outermost(run: Run) -> Run:
    """The study that holds `run`, or `run` itself."""
    return next(filter(None, map(run_at, reversed(run.path.resolve().parents))), run)


def full_name(run: Run) -> str:
    """The run's folder, from that of the study that holds it, such as `tuning/stock/card`."""
    return run.path.resolve().relative_to(outermost(run).path.resolve().parent).as_posix()


def group_of(run: Run) -> str:
    """A study and all the runs in it share a name, whether they are sent together or not."""
    study = outermost(run)
    digest = hashlib.sha256(json.dumps(study.options, sort_keys=True).encode()).hexdigest()[:6]
    name = study.path.resolve().name[:100].removesuffix(f"-{digest}")
    return os.environ.get("WANDB_RUN_GROUP") or f"{name}-{digest}"
