"""The cores and GPUs at hand, found without importing torch."""

import os
import subprocess
from functools import cache
from itertools import takewhile


def cores() -> int:
    """The cores that this process may use."""
    return (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    ) or 1


def threads() -> int:
    """The cores that this process may use, or fewer if OMP_NUM_THREADS says so."""
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores(), int(wanted))) if wanted.isdecimal() else cores()


def gpus() -> list[str]:
    """The visible NVIDIA GPUs, as CUDA_VISIBLE_DEVICES names them."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return [str(number) for number in range(_installed())]
    names = (name.strip() for name in visible.split(","))
    # CUDA stops at the first entry that names no device, such as -1.
    return list(takewhile(lambda name: name.isdecimal() or name[:4] in ("GPU-", "MIG-"), names))


@cache
def _installed() -> int:
    try:
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return 0
    return sum(line.startswith("GPU ") for line in listed.stdout.splitlines())
