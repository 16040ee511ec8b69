"""File locks. The system frees them when their process dies, so a kill leaves none behind."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout


@contextmanager
def holding(path: Path, *, wait: bool) -> Iterator[bool]:
    """Yields whether the lock is ours. With `wait` it always is."""
    lock = FileLock(path)
    with suppress(Timeout):
        lock.acquire(timeout=-1 if wait else 0, poll_interval=0.02)
    try:
        yield lock.is_locked
    finally:
        lock.release()


def is_held(path: Path) -> bool:
    with holding(path, wait=False) as ours:
        return not ours
