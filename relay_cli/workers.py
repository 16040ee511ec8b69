"""Running a command as several shards on this machine."""

import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from queue import SimpleQueue

from relay_runs import hardware
from relay_runs.progress import say
from relay_runs.shards import on_demand

MOST_PER_CORE = 4
_DEMAND = "\0demand "  # on a worker's standard error, before a number for its parent
_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")


def run_workers(command: str, arguments: Sequence[str], count: int) -> int:
    """Run a command in up to `count` processes, and return the exit status.

    One worker starts, and others join once it has found batches for them. The worker that finishes
    the run prints its report.
    """
    if count > (most := MOST_PER_CORE * hardware.cores()):
        say(f"At most {most} workers will run, which is {MOST_PER_CORE} for each core.")
        count = most
    workers: list[subprocess.Popen[str]] = []
    lines: SimpleQueue[tuple[int, str | None]] = SimpleQueue()
    said: set[str] = set()
    dismissed: set[int] = set()
    wanted, ended = 1, 0
    with ExitStack() as stack:
        while ended < wanted:
            for index in range(len(workers), wanted):
                workers.append(worker := _start(command, arguments, index, count))
                stack.enter_context(worker)
                listener = threading.Thread(target=_listen, args=[index, worker.stderr, lines])
                listener.start()
                stack.callback(listener.join)
                stack.callback(worker.kill)
            speaker, line = lines.get()
            if line is None:
                workers[speaker].wait()
                ended += 1
                continue
            line, _, demand = line.rstrip("\n").partition(_DEMAND)
            if demand == "0":
                # A worker that is still starting would find the run done, and report it again.
                count = len(workers)
                dismissed = {k for k in range(count) if k != speaker and workers[k].poll() is None}
                for index in dismissed:
                    workers[index].kill()
            elif demand:
                wanted = max(wanted, min(count, int(demand)))
            if line and line not in said:  # every worker names the folder, and any bad input
                said.add(line)
                say(line)
    statuses = {k + 1: worker.returncode for k, worker in enumerate(workers) if k not in dismissed}
    for number, status in statuses.items():
        if status < 0:
            say(
                f"relay {command}: worker {number} was killed by signal {-status}. Finished work "
                "is saved; the same command resumes it. If memory ran out, use fewer --workers."
            )
    return max(1 if status < 0 else status for status in statuses.values())


def _start(command: str, arguments: Sequence[str], index: int, count: int) -> subprocess.Popen[str]:
    return subprocess.Popen(
        # -P keeps a user's own eval.py in the working folder off the path.
        [sys.executable, "-P", "-m", __name__, f"{index + 1}/{count}", command, *arguments],
        env={**os.environ, **resources(index, count, arguments)},
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    )


def _listen(index: int, stderr: Iterable[str], lines: SimpleQueue[tuple[int, str | None]]) -> None:
    """Pass on a worker's lines, and None after its last."""
    for line in stderr:
        lines.put((index, line))
    lines.put((index, None))


def resources(index: int, count: int, arguments: Sequence[str] = ()) -> dict[str, str]:
    """The environment that gives one worker its share of the threads and GPUs."""
    threads = max(1, len(range(index, hardware.threads(), count)))
    variables = dict.fromkeys(_THREADS, str(threads))
    chosen = any(re.match(r"(--device=)?cuda:[0-9]", argument) for argument in arguments)
    if not chosen and (gpus := hardware.gpus()):
        share = gpus[index::count] or [gpus[index % len(gpus)]]
        sliced = any(gpu.startswith("MIG-") for gpu in share)  # a process can use only one slice
        variables["CUDA_VISIBLE_DEVICES"] = share[0] if sliced else ",".join(share)
    return variables


def _end_with_parent() -> None:
    """Standard input is a pipe that closes when the parent dies, however it dies."""
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C, once
    threading.Thread(target=_end_with_parent, daemon=True).start()
    on_demand.set(lambda batches: print(f"{_DEMAND}{batches}", file=sys.stderr, flush=True))

    from relay_cli.running import run_shard  # only now, or Ctrl-C could interrupt the import

    sys.exit(run_shard(sys.argv[2], sys.argv[3:], sys.argv[1], together=True))
