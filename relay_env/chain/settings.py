"""The options that the single env and the batch have in common, checked once."""

import os
import secrets
from dataclasses import dataclass

import numpy as np

from relay_env.chain.generator import SIDE, Stream
from relay_env.chain.layout import Layout
from relay_env.chain.maps import read_map
from relay_env.chain.rules import NO_GRACE
from relay_env.errors import require_int

MAX_STEPS = 1_000_000
MAX_SEED = 2**63 - 1

MapSource = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Settings:
    layout: Layout | None
    radius: int
    grace: int
    limit: int

    @classmethod
    def checked(
        cls, layout: MapSource, view_radius: int, grace: int | None, max_cycles: int
    ) -> "Settings":
        return cls(
            None if layout is None else read_map(layout),
            require_int("view_radius", view_radius, 1, 1000),
            NO_GRACE if grace is None else require_int("grace", grace, 0, MAX_STEPS),
            require_int("max_cycles", max_cycles, 1, MAX_STEPS),
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return (SIDE, SIDE) if self.layout is None else self.layout.walls.shape


def streams(seed: int | None, count: int) -> Stream:
    """(count, 1) random streams, seeded with `seed`, `seed + 1` and so on."""
    first = secrets.randbits(63) if seed is None else require_int("seed", seed, 0, MAX_SEED)
    return (np.arange(count, dtype=np.uint64) + np.uint64(first))[:, None]
