"""A flat input for a small network, from the observations of a world that declares no features."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_env import InputError
from relay_env.outside.views import is_picture

_MOST_SYMBOLS = 32  # larger integers are taken as numbers
_MOST_DECLARED = 4096  # and so are the values of a declared choice among more than this


@dataclass(frozen=True)
class Encoding:
    """Input k is 1 where entry `entries[k]` of the flat array equals `values[k]`. Where that, or
    `values` as a whole, is None, it is the entry itself. One more input marks each of `roles`."""

    shape: Sequence[int]
    entries: Sequence[int]
    values: Sequence[int | None] | None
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
    def of(
        cls, arrays: NDArray[Any], roles: Sequence[str], declared: Sequence[range | None] = ()
    ) -> "Encoding":
        """The encoding for a world's observations.

        Args:
            arrays: A sample of them, (count, ...).
            roles: The roles that the policy plays.
            declared: For each entry of a flat array, its values if its space is a choice among
                them. Each gets an input, whether or not the sample shows it.
        """
        flat = arrays.reshape(len(arrays), -1)
        choices = {
            entry: values
            for entry, values in enumerate(declared)
            if values and len(values) <= _MOST_DECLARED
        }
        inputs = _inputs_seen(flat, [e for e in range(flat.shape[1]) if e not in choices])
        inputs += [(entry, value) for entry, values in choices.items() for value in values]
        entries, values = zip(*inputs, strict=True)
        return cls(arrays.shape[1:], entries, values, list(roles))

    @cached_property
    def _symbols(self) -> NDArray[np.float64]:
        """NaN stands for None."""
        return np.array(np.nan if self.values is None else self.values, np.float64)

    def __call__(self, arrays: NDArray[Any], roles: Sequence[str]) -> NDArray[np.float32]:
        """(count, inputs), for `arrays` (count, ...) and the role of each."""
        if arrays.shape[1:] != tuple(self.shape):
            raise InputError(
                f"this policy takes observations of shape {tuple(self.shape)}, and this world's "
                f"have {arrays.shape[1:]}; name the world that it was trained in"
            )
        picked = arrays.reshape(len(arrays), np.prod(self.shape))[:, self.entries]
        inputs = np.where(np.isnan(self._symbols), picked, picked == self._symbols)
        marks = np.reshape(roles, (-1, 1)) == np.array(self.roles)
        return np.hstack([inputs, marks], dtype=np.float32)


def _inputs_seen(flat: NDArray[Any], entries: list[int]) -> list[tuple[int, int | None]]:
    """An entry and a value for each input. Of symbols that come and go together, one is kept."""
    sample = flat[:, entries]
    if (
        flat.dtype.kind == "f"
        or sample.min(initial=0) < 0
        or sample.max(initial=0) >= _MOST_SYMBOLS
    ):
        return [(entry, None) for entry in entries]
    by_pattern: dict[bytes, tuple[int, int | None]] = {}
    for entry, column in zip(entries, sample.T, strict=True):
        for value in np.unique(column).tolist():
            by_pattern.setdefault(np.packbits(column == value).tobytes(), (entry, int(value)))
    return list(by_pattern.values())
