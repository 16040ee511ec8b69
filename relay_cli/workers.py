"""Running a command as several shards on this machine."""

import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Sequence
from contextlib import ExitStack

from relay_runs import hardware
from relay_runs.progress import say

_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")


def run_workers(command: str, arguments: Sequence[str], count: int) -> int:
    """The exit status. The worker that finishes the run prints its report."""
    said: set[str] = set()
    turn = threading.Lock()

    def pass_on(lines: Iterable[str]) -> None:
        for line in lines:
            with turn:
                if line not in said:  # every worker names the folder, and any bad input
                    said.add(line)
                    say(line.rstrip("\n"))

    workers = []
    with ExitStack() as stack:
        for index in range(count):
            worker = subprocess.Popen(
                # -P keeps a user's own eval.py in the working folder off the path.
                [sys.executable, "-P", "-m", __name__, f"{index + 1}/{count}", command, *arguments],
                env={**os.environ, **resources(index, count, arguments)},
                stdin=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                errors="replace",
            )
            workers.append(stack.enter_context(worker))
            listener = threading.Thread(target=pass_on, args=[worker.stderr])
            listener.start()
            stack.callback(listener.join)
            stack.callback(worker.kill)
        statuses = [worker.wait() for worker in workers]
    for number, status in enumerate(statuses, 1):
        if status < 0:
            say(
                f"relay {command}: worker {number} was killed by signal {-status}. Finished work "
                "is saved; the same command resumes it. If memory ran out, use fewer --workers."
            )
    return max(1 if status < 0 else status for status in statuses)


def resources(index: int, count: int, arguments: Sequence[str] = ()) -> dict[str, str]:
    """The environment that gives one worker its share of the threads and GPUs."""
    threads = max(1, len(range(index, hardware.threads(), count)))
    found = dict.fromkeys(_THREADS, str(threads))
    chosen = any(re.match(r"(--device=)?cuda:[0-9]", one) for one in arguments)
    if not chosen and (gpus := hardware.gpus()):
        found["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[index::count] or [gpus[index % len(gpus)]])
    return found


def _end_with_parent() -> None:
    """Standard input is a pipe that closes when the parent dies, however it dies."""
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C, once
    threading.Thread(target=_end_with_parent, daemon=True).start()

    from relay_cli.commands import execute
    from relay_cli.launching import Launch

    sys.exit(execute(sys.argv[2], sys.argv[3:], Launch(shard=sys.argv[1]), together=True))
