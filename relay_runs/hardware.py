"""The cores and GPUs at hand, found without importing torch."""

import os
import re
import subprocess
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path

import psutil

_LOOK_SECONDS = 0.2
_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def cores() -> int:
    """The cores that this process may use."""
    return (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    ) or 1


def threads() -> int:
    """The cores that this process may use, or fewer if OMP_NUM_THREADS says so."""
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores(), int(wanted))) if wanted.isdecimal() else cores()


def free_cores() -> int:
    """How many of its cores this process can have now: those idle, within a container's quota."""
    loads = psutil.cpu_percent(_LOOK_SECONDS, percpu=True)
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(loads))
    free = sum(1 - load / 100 for core, load in enumerate(loads) if core in allowed)
    with suppress(OSError, ValueError):  # there is no such file, or it says "max"
        quota, period = map(int, _QUOTA.read_text().split())
        free = min(free, quota / period)
    return max(1, round(free))


def fewer_threads() -> int | None:
    """The free cores, if they are fewer than the libraries would take by themselves."""
    usual = min(cores(), psutil.cpu_count(logical=False) or cores())
    return free if usual > 1 and (free := free_cores()) < usual else None


def gpus() -> list[str]:
    """The visible NVIDIA GPUs, as CUDA_VISIBLE_DEVICES names them. A GPU that is cut into MIG
    slices counts as those."""
    installed = _installed()
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        names = [str(number) for number in range(len(installed))]
    else:
        # CUDA stops at the first entry that names no device, such as -1.
        entries = (name.strip() for name in visible.split(","))
        names = list(
            takewhile(lambda entry: entry.isdecimal() or entry[:4] in ("GPU-", "MIG-"), entries)
        )
    slices = {
        name: parts
        for number, (uuid, *parts) in enumerate(installed)
        for name in (uuid, str(number))
    }
    return [part for name in names for part in slices.get(name) or [name]]


@cache
def _installed() -> list[list[str]]:
    """For each GPU, its UUID and then those of its MIG slices."""
    try:
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return []
    cards = re.split(r"^GPU ", listed.stdout, flags=re.MULTILINE)[1:]
    return [re.findall(r"\(UUID: ([^)]+)\)", card) or [""] for card in cards]
