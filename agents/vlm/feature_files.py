"""Frames' features on disk, for models that share a vision tower and for runs that resume."""

from collections.abc import Hashable
from pathlib import Path
from typing import cast

import torch

from agents.lm.adapter import Features
from agents.lm.bounded_cache import Store
from relay_env import InputError
from relay_runs.arrays import load_arrays, save_arrays

_FORMAT = ("frame features", 1)


class FeatureFiles(Store[Features]):
    """An engine's `features`, with a file for each frame. A damaged file is made again."""

    def __init__(self, folder: Path, budget: int, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(budget)
        self._folder, self._device, self._dtype = folder, device, dtype

    def _file(self, key: Hashable) -> Path:
        return self._folder / f"{cast(bytes, key).hex()}.safetensors"

    def get(self, key: Hashable) -> Features | None:
        if (features := super().get(key)) is None:
            try:
                arrays, _ = load_arrays(self._file(key), *_FORMAT)
            except InputError:
                return None
            parts = (torch.tensor(arrays[str(k)]) for k in range(len(arrays)))
            features = tuple(part.to(self._device, self._dtype) for part in parts)
            super().put(key, features, sum(part.nbytes for part in features))
        return features

    def put(self, key: Hashable, value: Features, cost: int = 1) -> None:
        super().put(key, value, cost)
        arrays = {str(k): part.float().cpu().numpy() for k, part in enumerate(value)}
        save_arrays(self._file(key), *_FORMAT, arrays, {})
