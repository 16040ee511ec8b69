"""Named vectors that lie side by side in one array."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Layout:
    """Where each name's columns are. Any number of arrays can share one."""

    def __init__(self, widths: Mapping[str, int]) -> None:
        edges = pairwise(accumulate(widths.values(), initial=0))
        self.names, self.width = tuple(widths), sum(widths.values())
        self.columns = {name: slice(*edge) for name, edge in zip(widths, edges, strict=True)}


class Columns(Mapping[str, NDArray[np.float32]]):
    """Reads like a dict of arrays, but makes a name's array only when it is asked for."""

    def __init__(self, array: NDArray[np.float32], layout: Layout) -> None:
        self.array, self.layout = array, layout

    def __getitem__(self, name: str) -> NDArray[np.float32]:
        return self.array[..., self.layout.columns[name]]

    def __iter__(self) -> Iterator[str]:
        return iter(self.layout.names)

    def __len__(self) -> int:
        return len(self.layout.names)


def side_by_side(values: Mapping[str, NDArray[Any]], names: Sequence[str]) -> NDArray[Any]:
    """The named arrays joined along their last axis. That is free if they were never apart."""
    if isinstance(values, Columns) and values.layout.names == tuple(names):
        return values.array
    return np.hstack([values[name] for name in names])
