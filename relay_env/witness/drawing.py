"""Pictures of the witness world in each of its looks."""

import math
from collections.abc import Callable
from functools import cache, lru_cache, partial

import numpy as np

from relay_env.chain import codes as c
from relay_env.chain import drawing
from relay_env.chain.drawing import INK, WHITE, Colour, Points, Tile
from relay_env.chain.rules import Bytes
from relay_env.witness import classic
from relay_env.witness import codes as w
from relay_env.witness.looks import Look, look_of
from relay_env.world import Frame


def _round(radii: list[float]) -> Points:
    """Corners at even angles around the middle, from the top on."""
    angles = (2 * math.pi * k / len(radii) for k in range(len(radii)))
    return [(r * math.sin(a), -r * math.cos(a)) for r, a in zip(radii, angles, strict=True)]


def _mirrored(*right: tuple[float, float]) -> Points:
    return [*right, *((-x, y) for x, y in reversed(right))]


_SHAPES: dict[str, Points] = {
    "arrowhead": _mirrored((0, -1), (1, 0.9)),
    "diamond": _round([1] * 4),
    "house": _mirrored((0, -1), (0.9, -0.1), (0.9, 0.9)),
    "hourglass": _mirrored((0.9, -0.9), (0.3, 0), (0.9, 0.9)),
    "shield": _mirrored((0.9, -0.9), (0.9, 0.2), (0, 1)),
    "pillar": _mirrored((0.55, -1), (0.55, 1)),
    "ball": _round([1] * 24),
    "brick": _mirrored((1, -0.65), (1, 0.65)),
    "hoop": _round([1] * 24),
    "cross": _mirrored((0.4, -1), (0.4, -0.4), (1, -0.4), (1, 0.4), (0.4, 0.4), (0.4, 1)),
    "stick": _mirrored((0.35, -1), (0.35, 1)),
    "bowl": _mirrored((1, -0.4), (0.85, 0.3), (0.4, 0.7)),
}


def _shape(tile: Tile, colour: Colour, corners: Points, size: float, outlined: bool = True) -> None:
    for paint, scale in ((INK, size), (colour, 0.8 * size)) if outlined else ((colour, size),):
        tile.polygon(paint, [(0.5 + scale * x, 0.5 + scale * y) for x, y in corners])


def _box(tile: Tile, look: Look, closed: bool, floor: Colour) -> None:
    tile.box(look.wood, 0, 0, 1, 1)
    lid = tuple(min(255, part + 50) for part in look.wood)
    tile.box(lid if closed else floor, 0.08, 0.08, 0.92, 0.92)  # type: ignore[arg-type]
    for top, bottom in ((0, 0.93), (0.93, 0)) if closed else ():
        tile.polygon(look.wood, [(top, 0), (top + 0.07, 0), (bottom + 0.07, 1), (bottom, 1)])


@lru_cache(maxsize=2048)
def _tile(look: Look, cell: bytes, lit: bool, side: int) -> Frame:
    kind, room, figure, sight = cell
    floor = look.light if lit else drawing.FLOORS[w.YARD] if room == w.YARD else look.floor
    tile = Tile(side, drawing.FOG if kind == c.FOG else floor if room else look.wall)
    if c.GATE_TILE <= kind < w.EMPTY_BOX:
        drawing.gate(tile, look.gates[(kind - c.GATE_TILE) // 2], bool(kind % 2))
    elif kind == w.STAR_BOX and not room:  # a message
        tile.disc(WHITE, 0.5, 0.5, 0.5)
    elif kind in (w.STAR_BOX, w.EMPTY_BOX, w.CLOSED_BOX, w.HIDDEN_STAR):
        _box(tile, look, kind in (w.CLOSED_BOX, w.HIDDEN_STAR), floor)
    if kind in (w.STAR_BOX, w.HIDDEN_STAR):
        _shape(tile, look.star, _round([1, 0.5] * look.points), 0.46, outlined=False)
    if figure == w.HOLDER_MARK:
        tile.disc(WHITE, 0.5, 0.5, 0.42)
        tile.disc(drawing.ROLE_COLOURS[0], 0.5, 0.5, 0.36)
    elif figure == w.TOY_MARK:
        _shape(tile, look.paint, _SHAPES[look.toy], 0.3)
        if look.toy == "hoop":
            tile.disc(floor, 0.5, 0.5, 0.12)
    elif figure:
        _shape(tile, look.coat, _SHAPES[look.figure], 0.48)
        for x in (0.4, 0.6) if figure == w.TRAVELLER_MARK else ():
            tile.disc(WHITE, x, 0.52, 0.1)
            tile.disc(INK, x, 0.5, 0.05)
    pixels = tile.pixels(dimmed=kind != c.FOG and sight == c.UNSEEN)
    for mask, colour in classic.paints(side)[kind] if kind in (w.BELL, w.QUESTION) else ():
        pixels[mask] = colour
    return pixels


def _draw(look: Look, cells: Bytes, size: int) -> Frame:
    """A traveller that watches lights the hall and both box rooms, so what it can see is plain."""
    frame, side = np.full((size, size, 3), drawing.FOG, np.uint8), size // w.SIDE
    watched = (cells[: w.DOOR_ROW, :, c.AGENTS] == w.TRAVELLER_MARK).any()
    inside = frame[size % w.SIDE // 2 :, size % w.SIDE // 2 :]
    for row, col in np.ndindex(w.SIDE, w.SIDE):
        lit = bool(watched) and cells[row, col, c.ROOM] in (w.HALL, w.BOX_ROOM)
        tile = _tile(look, cells[row, col].tobytes(), lit, side)
        inside[row * side :, col * side :][:side, :side] = tile
    return frame


@cache
def painter(look: int) -> Callable[[Bytes, int], Frame]:
    """Draws cells at a size, in the look of this number."""
    return partial(_draw, look_of(look)) if look else classic.draw
