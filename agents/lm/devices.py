"""Choosing devices, sharing a model out among GPUs, and living within their memory."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import psutil
import torch
from accelerate.utils import compute_module_sizes, get_balanced_memory, infer_auto_device_map
from accelerate.utils.memory import clear_device_cache, should_reduce_batch_size
from numpy.typing import NDArray
from torch import Tensor

from agents.lm.precision import or_halve
from relay_env.errors import InputError

T = TypeVar("T")

_WEIGHT_SHARE = 0.88  # of a GPU's free memory; passes and caches need the rest


def choose_devices(names: str) -> list[torch.device]:
    """The devices that a model may use. `auto` offers every GPU."""
    if names == "auto":
        accelerator = torch.accelerator.current_accelerator(check_available=True) or torch.device(
            "cpu"
        )
        if accelerator.type == "cpu" and torch.cuda.device_count():  # counted without starting CUDA
            raise InputError(
                f"this machine has a GPU, but torch {torch.__version__} cannot start CUDA on it. "
                f"Most often the driver is too old for CUDA {torch.version.cuda}: install a torch "
                "built for the CUDA version that nvidia-smi shows, or update the driver. To run "
                "without the GPU, pass --device cpu"
            )
        if accelerator.type != "cuda":
            return [accelerator]
        return [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    devices = [_usable(name.strip()) for name in names.split(",")]
    if devices[1:] and any(device.type != "cuda" or device.index is None for device in devices):
        raise InputError(f"several devices must be numbered GPUs, as in cuda:0,cuda:1; not {names}")
    return devices


def _usable(name: str) -> torch.device:
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"cannot use the device {name!r}: {gist(error)}") from None
    return device


def share_out(skeleton: Any, free: Mapping[int, int]) -> dict[str, int]:
    """A device map for a model on the meta device, given each GPU's free bytes.

    One GPU takes it all if it can, since GPUs that share a model work in turn, not at once.
    """
    room: dict[Any, Any] = {gpu: int(_WEIGHT_SHARE * size) for gpu, size in free.items()}
    needed = compute_module_sizes(skeleton)[""]
    if needed <= room[roomiest := max(room, key=room.__getitem__)]:
        return {"": roomiest}
    whole = {"no_split_module_classes": list(skeleton._no_split_modules)}
    for limits in (get_balanced_memory(skeleton, dict(room), **whole), room):
        placed: dict[str, Any] = infer_auto_device_map(skeleton, limits, **whole)
        if set(placed.values()) <= set(room):
            return placed
    raise InputError(
        f"its weights need {needed / 1e9:.1f} GB, and the GPUs have room for "
        f"{sum(room.values()) / 1e9:.1f} GB; use more GPUs{or_halve(skeleton.dtype)}"
    )


def upload(values: Any, device: torch.device) -> Tensor:
    """`values` as a tensor on the device. An ordinary copy would wait for all the GPU's work."""
    return torch.as_tensor(values).to(device, non_blocking=device.type == "cuda")


def download(tensor: Tensor) -> Callable[[], NDArray[Any]]:
    """Starts a copy to the host. The function that it gives waits for that copy, and no more."""
    copy = tensor.to("cpu", non_blocking=tensor.is_cuda)
    done = torch.cuda.current_stream(tensor.device).record_event() if tensor.is_cuda else None

    def arrived() -> NDArray[Any]:
        if done is not None:
            done.synchronize()
        return copy.numpy()

    return arrived


def free_bytes(device: torch.device) -> int:
    """What new tensors on the device could still take."""
    if device.type != "cuda":
        return int(psutil.virtual_memory().available)
    idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + idle


def if_it_fits(work: Callable[[], T]) -> T | None:
    """The result of `work`, or None if memory ran out. What it held is then free again."""
    try:
        return work()
    except RuntimeError as error:
        if not isinstance(error, torch.OutOfMemoryError) and not should_reduce_batch_size(error):
            raise
    # Only out here has the traceback let go of the failed pass's tensors.
    clear_device_cache(garbage_collection=True)
    return None


def gist(error: Exception) -> str:
    """The first two lines of an error's message, as one."""
    return " ".join(str(error).strip().splitlines()[:2])
