"""A run folder: its config, its rows, and the rule that the same command resumes it."""

import hashlib
import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from relay_env.errors import InputError
from relay_runs.files import is_there, read_json, remove_scratch, require_version, write_json
from relay_runs.identity import inputs_of, require_same, upgraded, with_defaults
from relay_runs.keys import without_keys
from relay_runs.ledger import Ledger
from relay_runs.locks import holding
from relay_runs.progress import progress, say
from relay_runs.provenance import provenance
from relay_runs.retrying import drop_failed_rows
from relay_runs.shards import FOLDER, Shard, current_shard, gate, running

FORMAT_VERSION = 1
Row = dict[str, Any]

WANDB = "wandb"
"""The folder inside a run's that holds wandb's files. They are no results."""
_LOCK = ".lock"
_WARNINGS = "warnings.json"


@dataclass(frozen=True)
class Run:
    path: Path
    config: dict[str, Any]
    _shard: Shard | None = field(default_factory=current_shard, repr=False, compare=False)
    _ledgers: dict[Path, Ledger] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def read(cls, path: Path) -> "Run":
        file = path / "config.json"
        if not is_there(file):
            raise InputError(f"{path} is not a run folder: it has no config.json")
        config = read_json(file)
        require_version(file, config.get("format_version"), FORMAT_VERSION)
        if missing := {"command", "options", "agents"} - set(config):
            raise InputError(f"{file} lacks {', '.join(sorted(missing))}")
        for name, kind in (("command", str), ("options", dict), ("agents", dict)):
            if not isinstance(config[name], kind):
                raise InputError(f"{file} is damaged: its {name!r} is {json.dumps(config[name])}")
        return cls(path, upgraded(config))

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.config["options"])

    def rows(self, table: str = "rows", key: Sequence[str] = ()) -> Iterator[Row]:
        """Every whole row of a table. Two that agree in the fields `key` are refused."""
        ledger = self.ledger(table)
        if self._shard:
            self._shard.require_whole(ledger)
        return ledger.rows(key)

    def append(self, rows: Iterable[Row], table: str = "rows") -> None:
        self.ledger(table).append(rows)

    def warnings(self) -> list[str]:
        file = self.path / _WARNINGS
        return list(read_json(file)["warnings"]) if is_there(file) else []

    def warn(self, warning: str) -> None:
        """Say it now, and keep it for the report."""
        say(f"Warning: {warning}")
        if warning not in (kept := self.warnings()):
            stored = {"format_version": FORMAT_VERSION, "warnings": [*kept, warning]}
            write_json(self.path / _WARNINGS, stored)

    def curve(self) -> list[Row]:
        """The training log, by step. Where a release repeated a step, the later row counts."""
        points = {row["step"]: row for row in self.rows("curve")}
        return [points[step] for step in sorted(points)]

    def log(self, description: str, points: Iterable[Row], steps: int) -> None:
        """Keep each point of a training as it comes, with the `seconds` spent so far.

        A point has its `step`, out of `steps`, and any numbers. A resumed training may repeat the
        points after its checkpoint: they are kept once.
        """
        with self.logging(description, steps) as keep:
            for point in points:
                keep(point)

    @contextmanager
    def logging(self, description: str, steps: int) -> Iterator[Callable[[Row], None]]:
        """As `log`, for a training that has its own loop. Yields a function that keeps a point."""
        last = next(reversed(self.curve()), {"step": -1})
        began, reached = time.monotonic() - last.get("seconds", 0), max(0, last["step"])
        with progress(description, steps, min(reached, steps)) as advance:

            def keep(point: Row) -> None:
                nonlocal reached
                if point["step"] > last["step"]:
                    self.append([{**point, "seconds": round(time.monotonic() - began, 1)}], "curve")
                    advance(min(point["step"], steps) - reached)
                    reached = point["step"]

            yield keep

    def ledger(self, table: str) -> Ledger:
        file = self.path / f"{table}.jsonl"
        if self._shard is None:
            return self._ledgers.setdefault(file, Ledger(file))
        file = file.resolve()
        if file not in self._shard.ledgers and not (file.parent / FOLDER).is_dir():
            return Ledger(file)  # no shard writes there, and it may be read-only
        lock = file.parent / FOLDER / f"{table}.table"
        return self._shard.ledgers.setdefault(file, Ledger(file, lock))


class NoResultsError(InputError):
    """A run was stopped before it had anything to report."""

    def __init__(self, run: Run) -> None:
        super().__init__(f"{run.path} has no results yet; run its command again to resume it")


def default_path(command: str, named_by: object) -> Path:
    """A folder under runs/, named after a command and a checksum of any plain data."""
    digest = hashlib.sha256(json.dumps(named_by, sort_keys=True, default=str).encode()).hexdigest()
    return Path("runs", f"{command.replace(' ', '-')}-{digest[:6]}")


def config_of(
    command: str, options: Mapping[str, Any], agents: Mapping[str, Any]
) -> dict[str, Any]:
    """What a run is known by, as its config.json holds it. The arguments are `open_run`'s."""
    text = json.dumps(options)
    if without_keys(text) != text:
        raise InputError("an option holds OPENAI_API_KEY, and would be stored in the run's folder")
    return {
        "format_version": FORMAT_VERSION,
        "command": command,
        "options": json.loads(text),
        "agents": json.loads(json.dumps(agents, default=str)),
        "inputs": inputs_of(options),
    }


def begin_as(first: Run, path: Path) -> None:
    """Give an empty folder the config of `first`, so that it accepts only that same run."""
    if not contents(path):
        now = provenance()
        del now["working_folder"]  # its relative paths still count from the first one's
        if "code" not in first.config:
            del now["code"]  # it is held to no more than the first release knew of its agents
        write_json(path / "config.json", {**first.config, **now, "rerun_of": str(first.path)})


@contextmanager
def open_run(
    path: Path,
    command: str,
    options: Mapping[str, Any],
    agents: Mapping[str, Any],
    artifacts: Mapping[str, str] | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> Iterator[Run]:
    """Start a run, or resume one.

    Args:
        path: Its folder.
        command: The command that makes it.
        options: All that decides the results, and no more.
        agents: Each role's identity.
        artifacts: The version that each name of a wandb artifact stands for.
        defaults: The value of each option in a folder that was begun before there was that option.
    """
    config = config_of(command, options, agents)
    config |= {"artifacts": dict(artifacts), **provenance()} if artifacts else provenance()
    begin = partial(_begun, path, config, defaults or {})
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the run folder {path}: {error.strerror}") from None
    if (names := contents(path)) and "config.json" not in names:
        raise InputError(f"{path} holds other files and is no run folder; choose another --out")
    with _shared(path, begin, shard) if (shard := current_shard()) else _sole(path, begin) as run:
        yield run


@contextmanager
def _sole(path: Path, begin: Callable[[], Run]) -> Iterator[Run]:
    with locked(path):
        run = begin()
        remove_scratch(path)
        drop_failed_rows(path)
        try:
            yield run
        except InputError:
            _forget_if_empty(path)
            raise
        for ledger in run._ledgers.values():
            ledger.sort()


@contextmanager
def _shared(path: Path, begin: Callable[[], Run], shard: Shard) -> Iterator[Run]:
    with ExitStack() as while_open:
        with locked(path):
            run = begin()
            if shard.home is None and not running(path):
                drop_failed_rows(path)
            shard.join(path, while_open)
        try:
            yield run
        except InputError:
            if _is_empty(path):
                with gate(path):
                    while_open.close()
                    shard.withdraw(path)
                    if not running(path):
                        _forget_if_empty(path)
            raise


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other writers out. The shards of a run take turns, and anyone else is refused."""
    shard = current_shard()
    # A folder inside the run's may be in the hands of the shard that claimed it.
    inner = shard is not None and shard.home not in (None, path.resolve())
    with gate(path) if shard else nullcontext(), holding(path / _LOCK, wait=inner) as ours:
        if not ours or (not shard and running(path)):
            raise InputError(f"another process is writing to {path}; wait, or choose another --out")
        yield


def _begun(path: Path, config: dict[str, Any], defaults: Mapping[str, Any]) -> Run:
    if not is_there(path / "config.json"):
        write_json(path / "config.json", config)
        return Run(path, config)
    begun = Run.read(path).config
    require_same(path, begun, config, defaults)
    options = with_defaults(begun["options"], config["options"], defaults)
    return Run(path, begun | {"options": options})


def _forget_if_empty(path: Path) -> None:
    """Nothing was done yet, so the corrected command should not be refused here."""
    if _is_empty(path):
        (path / _WARNINGS).unlink(missing_ok=True)
        (path / "config.json").unlink()


def _is_empty(path: Path) -> bool:
    return set(contents(path)) - {_WARNINGS} == {"config.json"}


def contents(path: Path) -> list[str]:
    """The names in a folder, without those of hidden files and of wandb's."""
    return [entry.name for entry in path.glob("[!.]*") if entry.name != WANDB]
