"""The thread that makes all of one run folder's calls to wandb."""

import os
import threading
from importlib import import_module

from relay_runs.folder import WANDB, Run
from relay_runs.locks import holding
from relay_runs.progress import say
from relay_runs.tracking.connection import START_SECONDS, UPLOAD_SECONDS, Connection, Place
from relay_runs.tracking.feed import Feed
from relay_runs.tracking.results import Results

POLL_SECONDS = 2.0
GRACE_SECONDS = 60.0
"""How much longer than its own time limits wandb is waited for."""


class Tracker:
    """Of several shards, one at a time speaks for the folder, and so for them all."""

    def __init__(self, run: Run, place: Place) -> None:
        self.run = Run(run.path.resolve(), run.config, _shard=None)
        self.feed = Feed(self.run.path)
        self.failure: str | None = None
        self._place, self._failed = place, False
        self._results: Results | None = None
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._work, name="wandb", daemon=True)
        try:
            import_module("wandb")  # here, since two threads that import at once may deadlock
        except Exception as error:
            self._fail(error)
        if place.live:
            self._thread.start()

    def end(self, results: Results | None = None, failed: bool = False) -> str | None:
        """Send the rest, and finish the wandb run. Returns what went wrong, if anything did."""
        self._results, self._failed = results, failed
        self._ended.set()
        if not self._place.live:
            self._thread.start()
        limits = {"WANDB_INIT_TIMEOUT": START_SECONDS}
        limits |= {"WANDB_FINISH_TIMEOUT": UPLOAD_SECONDS} if results else {}
        try:
            seconds = GRACE_SECONDS + sum(float(os.getenv(*limit)) for limit in limits.items())
            self._thread.join(seconds)
            if self._thread.is_alive():
                raise TimeoutError(f"it gave no answer for {seconds:.0f} s")
        except (ValueError, TimeoutError) as error:
            self._fail(error)
        return self.failure

    def _fail(self, error: Exception) -> None:
        if not self.failure:
            self.failure = str(error) or type(error).__name__
            say(f"wandb failed: {self.failure}")

    def _work(self) -> None:
        try:
            while not self.failure:
                last = self._ended.is_set()
                lock = self.run.path / WANDB / ".lock"
                with holding(lock, wait=last and self._results is not None) as ours:
                    if ours:
                        self._serve()
                if ours or last:
                    return
                self._ended.wait(POLL_SECONDS)
        except Exception as error:
            self._fail(error)

    def _serve(self) -> None:
        connection = Connection(self.run, self._place)
        sent = connection.sent
        if self._results and self._results.digest(self.run) == sent.results:
            say(f"wandb has {self.run.path} already.")
            return
        session, exit_code = connection.open(), 1
        try:
            while not self._ended.is_set():
                self.feed.send(session, sent)
                self._ended.wait(POLL_SECONDS)
                connection.remember()  # only now, when wandb has had the time to write it down
            self.feed.send(session, sent, last=True)
            digest = self._results.digest(self.run) if self._results else sent.results
            if self._results and digest != sent.results:
                self._results.send(session, self.run, notes=not connection.borrowed)
            exit_code = int(self._failed)
        finally:
            if not connection.borrowed:
                session.finish(exit_code)
        sent.results = digest
        connection.remember()
