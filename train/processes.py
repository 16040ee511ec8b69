"""One tuning over the processes that `accelerate launch` or `torchrun` starts, one for each GPU."""

import os
from pathlib import Path

from relay_env import InputError
from relay_runs.hardware import gpus


def count() -> int:
    """How many processes take part. As for accelerate, `LOCAL_RANK` marks a launched one."""
    return int(os.environ["WORLD_SIZE"]) if "LOCAL_RANK" in os.environ else 1


def is_follower() -> bool:
    """Whether this is one of those that only add their gradients. The first keeps the folder."""
    return count() > 1 and int(os.environ["RANK"]) > 0


def device_for(device: str, out: Path | None) -> str:
    """This process's device, given the command's `--device` and `--out`."""
    if count() == 1:
        return device
    if not out or device not in ("auto", "cpu"):
        raise InputError("several processes need --out, and each takes a GPU without --device")
    return f"cuda:{os.environ['LOCAL_RANK']}" if device == "auto" and gpus() else device
