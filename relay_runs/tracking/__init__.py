"""Showing runs in wandb. The folder is the record; wandb is a view of it.

A study never calls wandb. A thread reads what the study has written and passes it on, so no failure
or hang of wandb can reach the study.
"""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from relay_runs.folder import Run
from relay_runs.nesting import group_of
from relay_runs.progress import say, watched
from relay_runs.report import Report
from relay_runs.shards import current_shard
from relay_runs.tracking.connection import Place, in_sweep
from relay_runs.tracking.results import ClipWriter, Results
from relay_runs.tracking.tracker import Tracker

__all__ = ["following", "in_sweep", "is_following", "kept_open", "send"]

_outer: ContextVar[Tracker | None] = ContextVar("outer", default=None)
_kept: ContextVar[dict[Path, Tracker] | None] = ContextVar("kept", default=None)


def is_following() -> bool:
    """Whether the run folder that is open goes to wandb, and nothing has failed so far."""
    return (outer := _outer.get()) is not None and not outer.failure


@contextmanager
def following(run: Run, wanted: bool) -> Iterator[None]:
    """Show a run while it is being made. Runs that are opened inside it are shown too."""
    outer, kept, shared = _outer.get(), _kept.get(), current_shard() is not None
    if not (is_following() and not in_sweep() if outer else wanted):
        yield
        return
    tracker = Tracker(run, Place(group_of(run), part=bool(outer), live=True, shared=shared))
    outer_token, kept_token = _outer.set(outer or tracker), _kept.set(None)
    failed = True
    try:
        with watched(tracker.feed.note):
            yield
        failed = False
    finally:
        _outer.reset(outer_token)
        _kept.reset(kept_token)
        if kept is not None and not (failed or shared):
            kept[tracker.run.path] = tracker
        elif (failure := tracker.end(failed=failed)) and outer:
            outer.failure = failure  # the next run inside it would only fail as slowly


@contextmanager
def kept_open() -> Iterator[None]:
    """The wandb run of a study in this block stays open for `send`, until the block ends."""
    kept: dict[Path, Tracker] = {}
    token = _kept.set(kept)
    try:
        yield
    finally:
        _kept.reset(token)
        for tracker in kept.values():
            tracker.end(failed=True)


def send(
    run: Run,
    report: Report,
    *,
    group: str | None = None,
    clip: ClipWriter | None = None,
    resend: Path | None = None,
) -> bool:
    """Send whatever wandb lacks of a run. A failure is told, and gives False.

    Args:
        run: The run, whose results are on disk.
        report: Its report.
        group: The wandb group.
        clip: Writes the clip of a row.
        resend: The folder to name for another try, if the run is part of another.
    """
    outer, folder = _outer.get(), resend or run.path
    part = bool(outer) or folder != run.path or group not in (None, group_of(run))
    if part and in_sweep():
        return True  # wandb gives every run of this process the id of the sweep's own
    tracker = (_kept.get() or {}).pop(run.path.resolve(), None)
    if tracker is None or tracker.failure:
        tracker = Tracker(run, Place(group, part))
    if failure := tracker.end(Results(report, clip)):
        say(
            f"The results are safe in {folder}. "
            f"Send them later with: relay report {shlex.quote(str(folder))} --wandb"
        )
        if outer:
            outer.failure = failure
    return not failure
