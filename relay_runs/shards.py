"""One of several processes that fill one run folder, at once or one after another.

Every shard runs the whole study, and `relay_runs.work` gives it only some of the batches. A shard
leaves undone only what another is working on, or what belongs to one that has yet to start. So the
last one to start leaves nothing, and the last one to finish finds every row there.
"""

import hashlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from relay_env.context import set_to
from relay_env.errors import InputError, require_int
from relay_runs.files import is_there, remove_scratch
from relay_runs.ledger import Ledger
from relay_runs.locks import holding, is_held
from relay_runs.progress import say

FOLDER = ".shards"
MOST = 4096

_current: ContextVar["Shard | None"] = ContextVar("shard", default=None)
on_demand: ContextVar[Callable[[int], None]] = ContextVar("on_demand", default=lambda _: None)
"""Is told how many shards a stage could keep busy, as it begins; and 0 once the run is merged."""


class _HandOverError(Exception):
    """This shard has done what it can, and the rest is for others."""


class Shard:
    """`home` is the first run folder that the study opens. Others may lie inside it."""

    def __init__(self, index: int, count: int, together: bool, held: ExitStack) -> None:
        self.index, self.count = index % count, count
        self.name = f"{index}/{count}"
        self.home: Path | None = None
        self.ledgers: dict[Path, Ledger] = {}
        self.awaited: dict[Path, list[Path]] = defaultdict(list)
        self._together, self._held = together, held
        self._presence = held.enter_context(ExitStack())
        self._dealt = 0
        self.report_demand = on_demand.get()

    def _file(self, folder: Path, index: int, suffix: str) -> Path:
        return folder / FOLDER / f"{index}-of-{self.count}.{suffix}"

    def join(self, folder: Path, while_open: ExitStack) -> None:
        """Show that this shard works in `folder`: in its home until it ends."""
        if folder.resolve() == self.home:
            return
        stack = while_open if self.home else self._presence
        alive = self._file(folder, self.index, "alive")
        if not stack.enter_context(holding(alive, wait=False)):
            raise InputError(f"shard {self.name} is already running in {folder}")
        self._file(folder, self.index, "started").touch()
        self.home = self.home or folder.resolve()

    def withdraw(self, folder: Path) -> None:
        """Leave no trace in a folder where no work was done."""
        self._file(folder, self.index, "started").unlink(missing_ok=True)
        if folder.resolve() == self.home:
            self._presence.close()

    def deal(self, batches: int) -> list[int]:
        """The owner of each batch of rows. The turn carries on, so small stages spread too."""
        self._dealt += batches
        return [turn % self.count for turn in range(self._dealt - batches, self._dealt)]

    def has_started(self, index: int) -> bool:
        return self._together or not self.home or is_there(self._file(self.home, index, "started"))

    def require_whole(self, ledger: Ledger) -> None:
        """A study must never see part of a table and take it for all."""
        for claim in self.awaited.pop(ledger.file, ()):
            with holding(claim, wait=True):
                pass
        if ledger.missing():
            raise _HandOverError

    def merge(self) -> None:
        """Order the tables if all rows are there. If not, this shard's block ends here."""
        if self.home is None:
            return
        if any(ledger.missing() for ledger in self.ledgers.values()):
            raise _HandOverError
        if not self._held.enter_context(holding(self.home / FOLDER / "merging", wait=False)):
            raise _HandOverError
        alive_file = self._file(self.home, self.index, "alive")
        while True:
            # The others remember where rows lie in the file, so they must leave first.
            with gate(self.home):
                if set(running(self.home)) <= {alive_file}:
                    for ledger in self.ledgers.values():
                        ledger.sort()
                    for folder in {self.home, *(file.parent for file in self.ledgers)}:
                        remove_scratch(folder)
                    self.report_demand(0)
                    return
            time.sleep(0.1)

    def _farewell(self) -> str:
        missing = sum(ledger.missing() for ledger in self.ledgers.values())
        if not missing:
            return f"Shard {self.name} is done. Another shard writes the report."
        waiting = sum(not self.has_started(index) for index in range(self.count))
        return (
            f"Shard {self.name} is done. Rows left to the others: {missing}. "
            + (f"Shards yet to start: {waiting}. " if waiting else "")
            + "The last to finish writes the report; if one fails, run it again."
        )


@contextmanager
def as_shard(index: int, count: int, *, together: bool = False) -> Iterator[Shard]:
    """Run the studies in this block as one of `count` shards, numbered from 0 or from 1.

    Call `merge()` after the study. The lines after it run only in the shard that finishes the run.
    `together` says that all shards are being started now, so that none is waited for.
    """
    require_int("the number of shards", count, 1, MOST)
    require_int("a shard's number", index, 0, count)
    with ExitStack() as held, _acting_as(shard := Shard(index, count, together, held)):
        try:
            yield shard
        except _HandOverError:
            say(shard._farewell())


def current_shard() -> Shard | None:
    return _current.get()


@contextmanager
def claimed(claim: Path, *, wait: bool) -> Iterator[bool]:
    """Yields whether a batch is ours. What is done for it is not shared out any further."""
    with holding(claim, wait=wait) as ours, _acting_as(None):
        yield ours
    if ours:
        # The batch is done, and whoever gets this lock next looks before it starts.
        with suppress(OSError):
            claim.unlink()


def claim_file(folder: Path, batch: object) -> Path:
    """The file whose lock says that some shard is working on this batch."""
    return folder / FOLDER / f"{hashlib.sha256(repr(batch).encode()).hexdigest()[:16]}.claim"


@contextmanager
def gate(folder: Path) -> Iterator[None]:
    """Shards pass this one at a time, to enter a folder, to merge it or to write its report."""
    (folder / FOLDER).mkdir(exist_ok=True)
    with holding(folder / FOLDER / "gate", wait=True):
        yield


def running(folder: Path) -> list[Path]:
    """One file for each shard that is at work in the folder."""
    return [file for file in (folder / FOLDER).glob("*.alive") if is_held(file)]


def _acting_as(shard: Shard | None) -> AbstractContextManager[None]:
    return set_to(_current, shard)
