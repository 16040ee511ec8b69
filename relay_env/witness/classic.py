"""Pictures of the classic witness world: Relay Chain's, with boxes, bells and a question mark."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from relay_env.chain import codes as c
from relay_env.chain import drawing
from relay_env.chain.rules import Bytes
from relay_env.recall.drawing import GOLD, bell_mask
from relay_env.witness import codes as w
from relay_env.world import Frame

WOOD, LID = (92, 54, 22), (166, 110, 56)
_LIT = 3  # added to a room's number, it gives that room's floor in the traveller's light

Mask = NDArray[np.bool_]


@lru_cache(maxsize=8)
def paints(side: int) -> dict[int, list[tuple[Mask, drawing.Colour]]]:
    """What is painted over the chain's tile for each of our own, layer by layer."""
    y, x = np.abs((np.mgrid[:side, :side] + 0.5) / side - 0.5)
    frame = np.maximum(x, y) > 0.42
    closed = [(~frame, LID), (frame | (np.abs(x - y) < 0.05), WOOD)]
    lone_star = np.array([[[c.GOAL_TILE, w.HALL, 0, c.SEEN]]], np.uint8)
    star = drawing.draw(lone_star, side).max(axis=2) < 128
    mark = Image.new("1", (side, side))
    font = ImageFont.load_default(side)
    ImageDraw.Draw(mark).text((side / 2, side / 2), "?", 1, font, "mm", stroke_width=side // 40)
    return {
        w.STAR_BOX: [(frame, WOOD)],
        w.EMPTY_BOX: [(frame, WOOD)],
        w.CLOSED_BOX: closed,
        w.HIDDEN_STAR: [*closed, (star, drawing.INK)],
        w.BELL: [(bell_mask(side), GOLD)],
        w.QUESTION: [(np.asarray(mark), drawing.WHITE)],
    }


def draw(cells: Bytes, size: int) -> Frame:
    """A traveller in the hall lights the hall and both box rooms, so what it can see is plain."""
    plain, tiles, rooms = cells.copy(), cells[..., c.TILE], cells[..., c.ROOM]
    plain[..., c.TILE] = np.where(tiles < w.EMPTY_BOX, tiles, np.where(rooms, c.FLOOR, c.WALL))
    traveller = cells[..., c.AGENTS] == w.TRAVELLER_MARK
    if traveller[: w.DOOR_ROW].any():
        # The chain's drawing lights the traveller's own cell.
        plain[np.isin(rooms, (w.HALL, w.BOX_ROOM)) & ~traveller, c.ROOM] += _LIT
    frame = drawing.draw(plain, size)
    side, margin = size // w.SIDE, size % w.SIDE // 2
    paint = paints(side)
    for row, col in np.argwhere(np.isin(tiles, list(paint))):
        tile = frame[margin + row * side :, margin + col * side :][:side, :side]
        for mask, colour in paint[tiles[row, col]]:
            tile[mask] = colour
    return frame
