"""A whole command beside its baseline: `python benchmarks/study.py demo`, or any other arguments.

It reports the time and peak memory of a fresh run. The baseline is what one hooked forward pass
for each of the run's stored answers would take. That is long, so it is worked out from single
passes timed in the same run; recording and tuning are left out of it, in its favour.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import agents
import relay_env
from agents.vlm.prompts import Job
from interventions.recording import moments
from relay_runs.folder import Run


def seconds_a_pass(identity: dict[str, object]) -> float:
    options = {name: identity[name] for name in ("frames", "frame_size", "dtype", "device")}
    agent = agents.load(identity["name"], **options)
    *_, last = moments(agent, relay_env.episodes(1)[0], "holder_0", "belief")
    times = []
    for _ in range(5):
        start = time.perf_counter()
        list(agent.reference.run([Job(agent.prompt(last.request))]))
        times.append(time.perf_counter() - start)
    return median(times)


def main() -> None:
    arguments = sys.argv[1:] or ["demo"]
    if "--out" not in arguments:
        arguments += ["--out", tempfile.mkdtemp(prefix="relay-")]
    out = Path(arguments[arguments.index("--out") + 1])
    if (out / "config.json").exists():
        sys.exit(f"{out} would be resumed, and not timed from the start; choose another --out")
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "relay_cli", *arguments], check=True)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )

    run = Run.read(out)
    rows = [*run.rows(), *run.rows("controls")]
    answers = sum("kl" in one for row in rows for one in row.get("decisions", [row]))
    each = seconds_a_pass(next(one for one in run.config["agents"].values() if "weights" in one))
    print(f"\nrelay {arguments[0]}: {seconds / 60:.1f} min, {peak / 1e9:.2f} GB at most")
    print(
        f"a forward pass for each of its {answers} answers, at {each:.2f} s: "
        f"{answers * each / 60:.0f} min, {answers * each / seconds:.1f} times as long"
    )


if __name__ == "__main__":
    main()
