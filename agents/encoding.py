"""A flat input for a small network, from the observations of a world that declares no features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_env import InputError
from relay_env.outside.views import is_picture

_MOST_SYMBOLS = 32  # larger integers are taken as numbers


@dataclass(frozen=True)
class Encoding:
    """Input k is 1 where entry `entries[k]` of the flat array equals `values[k]`. Without `values`
    it is that entry itself. One more input marks each of `roles`."""

    shape: Sequence[int]
    entries: Sequence[int]
    values: Sequence[int] | None
    roles: Sequence[str]

    @staticmethod
    def require_symbols(array: NDArray[Any]) -> None:
        """Refuse an observation that is a picture."""
        if is_picture(array):
            raise InputError(
                "PPO here learns from symbols or numbers, and this world gives pictures; use "
                "relay train imitation, or train a CnnPolicy yourself and load it with from_sb3"
            )

    @classmethod
    def of(cls, arrays: NDArray[Any], roles: Sequence[str]) -> "Encoding":
        """From a sample (count, ...). Of symbols that come and go together in it, one is kept."""
        shape, flat = arrays.shape[1:], arrays.reshape(len(arrays), -1)
        if flat.dtype.kind == "f" or not 0 <= flat.min() <= flat.max() < _MOST_SYMBOLS:
            return cls(shape, list(range(flat.shape[1])), None, list(roles))
        kept: dict[bytes, tuple[int, int]] = {}
        for entry, column in enumerate(flat.T):
            for value in np.unique(column).tolist():
                kept.setdefault(np.packbits(column == value).tobytes(), (entry, int(value)))
        entries, values = zip(*kept.values(), strict=True)
        return cls(shape, entries, values, list(roles))

    def __call__(self, arrays: NDArray[Any], roles: Sequence[str]) -> NDArray[np.float32]:
        """(count, inputs), for `arrays` (count, ...) and the role of each."""
        if arrays.shape[1:] != tuple(self.shape):
            raise InputError(
                f"this policy takes observations of shape {tuple(self.shape)}, and this world's "
                f"have {arrays.shape[1:]}; name the world that it was trained in"
            )
        picked = arrays.reshape(len(arrays), np.prod(self.shape))[:, self.entries]
        inputs = picked if self.values is None else picked == self.values
        marks = np.reshape(roles, (-1, 1)) == np.array(self.roles)
        return np.hstack([inputs, marks], dtype=np.float32)
