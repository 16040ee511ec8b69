"""File locks. The system frees them when their process dies, so a kill leaves none behind."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from relay_env.errors import InputError

_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def holding(path: Path, *, wait: bool) -> Iterator[bool]:
    """Yields whether the lock is ours. With `wait` it always is."""
    lock = FileLock(path, fallback_to_soft=False)  # a soft lock would outlive a killed job
    try:
        with suppress(Timeout):
            lock.acquire(timeout=-1 if wait else 0, poll_interval=0.02)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        raise InputError(
            f"the file system of {path.parent} has no file locks (flock), which keep a run "
            "folder whole; choose an --out on another disk, or have this one mounted with flock"
        ) from None
    try:
        yield lock.is_locked
    finally:
        lock.release()


def is_held(path: Path) -> bool:
    with holding(path, wait=False) as ours:
        return not ours
