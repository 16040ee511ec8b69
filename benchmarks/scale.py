"""Time and memory at ten times the usual work: `python -m benchmarks.scale [NAME ...]`.

Each study runs with its report, on a tiny random VLM, so that the model's own cost does not hide
what grows in the rest. Every run is a fork of one warmed-up process: imports and compilation are
not timed, since they would flatter the ratios. It needs a checkout, and Linux or macOS.
"""

import contextlib
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from relay_cli.main import main as relay
from relay_runs.folder import Run
from tests.tiny import save

TIME_SLACK = 1.2  # for timing noise
MOST_MEMORY = 1.5

_MODEL = "--agent {model} --frame-size 64 --dtype float32 --device cpu --batch-size 8"
_STEER = f"steer {_MODEL} --probes {{probes}} --validation-episodes 4"

# The command, then its flags for the usual size and for the large one.
STUDIES = {
    "rollout-episodes": ("rollout --agent timer", "--episodes 200", "--episodes 2000"),
    "probe-episodes": (f"probe {_MODEL}", "--episodes 160", "--episodes 1600"),
    "steer-episodes": (_STEER, "--episodes 40", "--episodes 400"),
    "steer-conditions": (f"{_STEER} --episodes 40", "--random 3", "--random 80"),
    "card-cases": (f"card {_MODEL} --probe-seeds 0", "--bases 3", ""),  # there are only 888
}


@dataclass(frozen=True)
class Measure:
    """`work` counts rows, or for `relay probe` episodes."""

    work: int
    seconds: float
    megabytes: float


def _run(line: str, folder: Path, out: str) -> Run:
    places = {"model": folder / "model", "probes": folder / "probes"}
    words = [word.format(**places) for word in line.split()]
    with (
        (folder / "log").open("w") as log,
        contextlib.redirect_stdout(log),
        contextlib.redirect_stderr(log),
    ):
        status = relay([*words, "--out", str(folder / out)])
    if status:
        sys.exit((folder / "log").read_text())
    return Run.read(folder / out)


def _measured(line: str, folder: Path, out: str) -> Measure:
    start = time.process_time()
    run = _run(line, folder, out)
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    work = run.options["episodes"] if line.startswith("probe") else sum(1 for _ in run.rows())
    return Measure(work, seconds, peak / (1e6 if sys.platform == "darwin" else 1e3))


def _forked(line: str, folder: Path, out: str) -> Measure:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_measured, line, folder, out).result()


def main(names: list[str]) -> int:
    if unknown := set(names) - set(STUDIES):
        sys.exit(f"unknown study {unknown.pop()!r}: use {', '.join(STUDIES)}")
    import torch

    torch.set_num_threads(1)  # a thread pool does not survive a fork
    passed = True
    with tempfile.TemporaryDirectory(prefix="relay-scale-") as name:
        folder = Path(name)
        save(folder / "model")
        _run(f"probe {_MODEL} --episodes 16", folder, "probes")
        _run(f"{_STEER} --episodes 2 --random 0", folder, "warm")
        print("| study | work | CPU seconds | peak MB | |\n|---|---|---|---|---|")
        for study in names or STUDIES:
            command, *sizes = STUDIES[study]
            usual, large = (
                _forked(f"{command} {size}", folder, f"{study}-{k}") for k, size in enumerate(sizes)
            )
            pairs = list(zip(vars(usual).values(), vars(large).values(), strict=True))
            work, seconds, memory = (after / before for before, after in pairs)
            holds = seconds <= TIME_SLACK * work and memory <= MOST_MEMORY
            cells = (f"{a:,.{2 * (a < 10)}f} to {b:,.0f} (x{b / a:.2f})" for a, b in pairs)
            print(f"| {study} | {' | '.join(cells)} | {'ok' if holds else 'GROWS'} |", flush=True)
            passed &= holds
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
