"""What `--wandb` adds to the CPU time of a default `relay train ppo`, offline.

Two runs of one command differ by more than wandb costs, so its time is counted within one run.
"""

import os
import resource
import tempfile
import time
from importlib import import_module
from unittest.mock import patch

from relay_cli.main import main


def _children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(folder: str) -> dict[str, float]:
    """CPU seconds, by part. Set OMP_NUM_THREADS=1, so that all other threads are wandb's."""
    # What the command imports anyway is not wandb's cost.
    for module in (
        "eval.studies.training.ppo",
        "eval.studies.training.report",
        "eval.report.publishing",
    ):
        import_module(module)
    before = time.thread_time()
    import wandb

    spent = {"importing wandb": time.thread_time() - before}
    from relay_runs import tracking

    send = tracking.send

    def timed(*arguments: object, **options: object) -> bool:
        own, children = time.process_time(), _children()
        spent["logging live"] = own - time.thread_time()
        sent = send(*arguments, **options)  # type: ignore[arg-type]
        spent["sending the report"] = time.process_time() - own
        spent["encoding further clips"] = _children() - children
        return sent

    with patch.object(tracking, "send", timed):
        main(["train", "ppo", "--wandb", "--out", folder])
    children = _children()
    wandb.teardown()  # a process counts once it has ended
    spent["wandb's own processes"] = _children() - children
    return spent | {"the command itself": time.process_time() + _children() - sum(spent.values())}


if __name__ == "__main__":
    os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    with tempfile.TemporaryDirectory() as scratch:
        *parts, (_, rest) = (seconds := measure(scratch)).items()
    for part, taken in seconds.items():
        print(f"{part}: {taken:.2f} s")
    print(f"wandb adds {sum(taken for _, taken in parts) / rest:.1%}")
