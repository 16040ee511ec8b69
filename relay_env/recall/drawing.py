"""Pictures of the recall variant: Relay Chain's, and the bell."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from relay_env.chain import codes as c
from relay_env.chain import drawing
from relay_env.chain.generator import ROOM_WIDTH, SIDE
from relay_env.chain.rules import Bytes
from relay_env.recall.rules import RINGING
from relay_env.world import Frame

GOLD = (255, 176, 0)


@lru_cache(maxsize=8)
def bell_mask(side: int) -> NDArray[np.bool_]:
    """The pixels of a bell in a square of this side."""
    y, x = (np.mgrid[:side, :side] + 0.5) / side
    x = np.abs(x - 0.5)
    dome = np.hypot(x, y - 0.4) < 0.27
    skirt = (y > 0.4) & (y < 0.8) & (x < 0.27 + 3.2 * (y - 0.4) ** 3)
    knobs = (np.hypot(x, y - 0.11) < 0.07) | (np.hypot(x, y - 0.86) < 0.1)
    return np.asarray(dome | skirt | knobs)


def draw(cells: Bytes, size: int) -> Frame:
    """The bell stands over the last room, which the holder cannot see from its lever."""
    if not (cells[..., c.SIGHT] == RINGING).any():
        return drawing.draw(cells, size)
    silent = cells.copy()
    silent[..., c.SIGHT] = np.minimum(cells[..., c.SIGHT], c.SELF)
    frame = drawing.draw(silent, size).copy()
    side, margin = size // SIDE, size % SIDE // 2
    width = ROOM_WIDTH * side
    top, left = (size - width) // 2, margin + SIDE * side - width
    frame[top : top + width, left : left + width][bell_mask(width)] = GOLD
    return frame
