"""Loading a checkpoint with no weight rounded, and without widening its 16-bit weights."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from accelerate import init_empty_weights
from safetensors import safe_open
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME, cached_file

from relay_runs.files import read_json

_DTYPES = {"BF16": torch.bfloat16, "F16": torch.float16, "F32": torch.float32, "F64": torch.float32}


def read_exactly(
    read: Callable[[torch.dtype], tuple[Any, Any]],
    auto: Any,
    config: Any,
    name: str,
    revision: str | None,
) -> tuple[Any, Any]:
    """What `read` gives in the dtype that most weights are stored in. Others come in float32.

    The files' headers decide, since a config's dtype may be wrong, and tells of no exceptions.

    Args:
        read: Loads the model in a dtype, and returns it with transformers' report.
        auto: The auto class of the model.
        config: The model's config.
        name: Its folder or hub id.
        revision: Of a hub id.
    """
    dtypes, usual = _stored_dtypes(_weight_files(name, revision, config))
    if usual == torch.float32:
        return read(usual)
    with init_empty_weights(include_buffers=False):
        skeleton = auto.from_config(copy.deepcopy(config), dtype=torch.float32)
    # transformers renames what it loads, so an exception is known by its name's end, if at all.
    ends = {".".join(key.split(".")[-2:]) for key, dtype in dtypes.items() if dtype != usual}
    stored_names = skeleton.state_dict().keys()
    if not all(any(key.endswith(end) for key in stored_names) for end in ends):
        return read(torch.float32)
    with _in_float32(type(skeleton), ends):
        model, report = read(usual)
    # A 16-bit model also rounds the constants that it computes, such as Gemma's embedding scale.
    for key, constant in skeleton.named_buffers():
        if key not in stored_names and (buffer := model.get_buffer(key)).dtype != constant.dtype:
            buffer.data = constant.to(buffer.device)
    return model, report


def _weight_files(name: str, revision: str | None, config: Any) -> list[str]:
    """Empty if they cannot be had; transformers then says why."""
    stated = getattr(config, "transformers_weights", None)
    for first in [stated] if stated else [SAFE_WEIGHTS_NAME, SAFE_WEIGHTS_INDEX_NAME]:
        with suppress(OSError):
            if file := cached_file(name, first, revision=revision):
                sharded = first.endswith(".json")
                shards = set(read_json(Path(file))["weight_map"].values()) if sharded else {first}
                return [str(cached_file(name, shard, revision=revision)) for shard in shards]
    return []


def _stored_dtypes(files: list[str]) -> tuple[dict[str, torch.dtype], torch.dtype]:
    """Each floating tensor's dtype, and the one that holds the most weights."""
    dtypes, counts = {}, Counter[torch.dtype]()
    for file in files:
        with safe_open(file, "pt") as tensors:
            for key in tensors.offset_keys():
                if dtype := _DTYPES.get((header := tensors.get_slice(key)).get_dtype()):
                    dtypes[key] = dtype
                    counts[dtype] += math.prod(header.get_shape())
    return dtypes, max(counts, key=counts.__getitem__, default=torch.float32)


@contextmanager
def _in_float32(model_class: Any, parts: set[str]) -> Iterator[None]:
    """The class loads in float32 each tensor whose name holds one of `parts`."""
    before = model_class._keep_in_fp32_modules_strict
    model_class._keep_in_fp32_modules_strict = [*(before or ()), *parts]
    try:
        yield
    finally:
        model_class._keep_in_fp32_modules_strict = before
