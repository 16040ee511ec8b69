"""A whole `relay` command, beside one hooked forward pass for each answer that it stored.

The baseline is long, so it is worked out from single passes. Recording and tuning are left out of
it, in its favour.
"""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import agents
import relay_env
from agents.lm.agent import LanguageAgent
from agents.lm.prompts import Job
from benchmarks.timing import Cost, Figure, race
from interventions.recording import moments
from relay_runs.folder import Run


def figures(arguments: Sequence[str]) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory(prefix="relay-") as folder:
        before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        subprocess.run([sys.executable, "-m", "relay_cli", *arguments, "--out", folder], check=True)
        wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
        run = Run.read(Path(folder))
        rows = [*run.rows(), *run.rows("controls")]
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    peak = after.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    answers = sum("kl" in one for row in rows for one in row.get("decisions", [row]))
    models = [one for one in run.config["agents"].values() if "frame_size" in one]
    if not (answers and models):
        raise SystemExit(f"relay {arguments[0]} stored no answers of a vision-language model")
    options = {name: models[0][name] for name in ("frames", "frame_size", "dtype", "device")}
    agent = agents.load(models[0]["name"], **options)
    assert isinstance(agent, LanguageAgent)
    *_, last = moments(agent, relay_env.episodes(1)[0], "holder_0", "belief")

    def forward(job: Job) -> float:
        return len(list(agent.reference.run([job]))) / answers

    baseline = race({"peer": forward}, [Job(agent.prompt(last.request))] * 5)["peer"]
    note = f"{answers} answers; {peak / 1e9:.1f} GB at most"
    name = f"relay {' '.join(arguments)}"
    yield Figure(name, "a forward for each answer", Cost(cpu, wall), baseline, note=note)
