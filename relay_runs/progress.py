"""Progress on standard error: a bar in a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from relay_env.context import set_to

LOG_SECONDS = 15

Watcher = Callable[[str, float], None]
_watcher: ContextVar[Watcher] = ContextVar("watcher", default=lambda *_: None)


def say(message: str) -> None:
    """Print a line on standard error, exactly as it is."""
    Console(stderr=True).print(message, markup=False, highlight=False, emoji=False, soft_wrap=True)


def watched(watcher: Watcher) -> AbstractContextManager[None]:
    """Tell `watcher` of each advance in this block: the description, and the share that is done."""
    return set_to(_watcher, watcher)


@contextmanager
def progress(description: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each number of items finished."""
    console = Console(stderr=True)
    label = TextColumn("{task.description}", markup=False)
    remaining = TimeRemainingColumn(elapsed_when_finished=True)
    columns = label, BarColumn(), MofNCompleteColumn(), remaining
    started = logged = time.monotonic()
    with Progress(
        *columns, console=console, disable=not console.is_terminal, speed_estimate_period=600
    ) as bar:
        task = bar.add_task(description, total=total, completed=done)

        def advance(count: int) -> None:
            nonlocal done, logged
            done += count
            bar.advance(task, count)
            _watcher.get()(description, done / max(1, total))
            now = time.monotonic()
            if not console.is_terminal and (done == total or now - logged > LOG_SECONDS):
                logged = now
                say(f"{description}: {done}/{total} in {now - started:.0f} s")

        yield advance
