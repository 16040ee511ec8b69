"""Many frames in few bytes. Frames of one world repeat each other, so each tile is kept once."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image

from relay_env.world import Frame

TILE = 24
SIZE = 11 * TILE  # any picture fits, and the cells of an 11 by 11 grid fall on whole tiles
_ATLAS_COLUMNS = 64


class Numbered(dict[Any, int]):
    """Gives each distinct value the next number. Iterating gives the values in that order."""

    def __missing__(self, value: Any) -> int:
        self[value] = len(self)
        return self[value]


class Sprites:
    """A frame is a list of strips from top to bottom, and a strip a list of tiles. No loss."""

    def __init__(self) -> None:
        self.tiles, self._strips, self._frames = Numbered(), Numbered(), Numbered()

    def add(self, frame: Frame) -> int:
        """The number of a (SIZE, SIZE, 3) frame."""
        side = SIZE // TILE
        grid = np.ascontiguousarray(frame.reshape(side, TILE, side, TILE, 3).swapaxes(1, 2))
        strips = (tuple(self.tiles[tile.tobytes()] for tile in line) for line in grid)
        return self._frames[tuple(self._strips[strip] for strip in strips)]

    def packed(self) -> dict[str, Any]:
        """As JSON, with all tiles in one PNG."""
        lines = len(self.tiles) // _ATLAS_COLUMNS + 1
        data = b"".join(self.tiles).ljust(lines * _ATLAS_COLUMNS * TILE * TILE * 3, b"\0")
        tiles = np.frombuffer(data, np.uint8).reshape(lines, _ATLAS_COLUMNS, TILE, TILE, 3)
        file = io.BytesIO()
        Image.fromarray(tiles.swapaxes(1, 2).reshape(lines * TILE, -1, 3)).save(file, "png")
        return {
            "size": SIZE,
            "tile": TILE,
            "columns": _ATLAS_COLUMNS,
            "type": "image/png",
            "atlas": base64.b64encode(file.getvalue()).decode(),
            "strips": list(self._strips),
            "frames": list(self._frames),
        }
