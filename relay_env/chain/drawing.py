"""Pictures of symbolic observations. They are drawn from the array alone, so fog cannot leak.

Holders and gates take Okabe-Ito colours, and every thing also has a shape of its own.
"""

import math
import os
from functools import lru_cache

import numpy as np
from numba import njit
from numpy.typing import NDArray

from relay_env.chain import codes as c
from relay_env.chain.rules import Bytes
from relay_env.errors import InputError
from relay_env.world import Frame

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
import pygame

Colour = tuple[int, int, int]
Codes = NDArray[np.uint32]
Points = list[tuple[float, float]]

INK: Colour = (0, 0, 0)
WHITE: Colour = (255, 255, 255)
FOG: Colour = (24, 24, 32)
WALL: Colour = (110, 110, 110)
OPEN: Colour = (0, 158, 115)
FLOORS: tuple[Colour, ...] = (
    WALL,
    *((224, 224, 224), (236, 230, 184), (196, 218, 234)),  # the three rooms
    *((255, 255, 255), (255, 221, 0), (86, 190, 255)),  # the same, in the traveller's light
)
ROLE_COLOURS: tuple[Colour, ...] = ((213, 94, 0), (0, 114, 178), (255, 0, 200))

MIN_CELL = 4
_FINE = 4  # tiles are drawn this much larger, then averaged down


class Tile:
    """A square of `side` pixels to draw on, in units of its side."""

    def __init__(self, side: int, colour: Colour) -> None:
        self.side = side * _FINE
        self.surface = pygame.Surface((self.side, self.side))
        self.surface.fill(colour)

    def pixels(self, dimmed: bool) -> Frame:
        fine = pygame.surfarray.array3d(self.surface).swapaxes(0, 1).astype(np.int32)
        side = self.side // _FINE
        pixels = fine.reshape(side, _FINE, side, _FINE, 3).sum(axis=(1, 3)) // _FINE**2
        return np.asarray((pixels * 11 + np.array(FOG) * 9) // 20 if dimmed else pixels, np.uint8)

    def polygon(self, colour: Colour, points: Points) -> None:
        corners = [(x * self.side, y * self.side) for x, y in points]
        pygame.draw.polygon(self.surface, colour, corners)

    def box(self, colour: Colour, left: float, top: float, right: float, bottom: float) -> None:
        self.polygon(colour, [(left, top), (right, top), (right, bottom), (left, bottom)])

    def disc(self, colour: Colour, x: float, y: float, radius: float) -> None:
        pygame.draw.circle(self.surface, colour, (x * self.side, y * self.side), radius * self.side)

    def body(self, role: int, colour: Colour, x: float, y: float, r: float) -> None:
        """A role's shape: disc, diamond, or arrowhead."""
        if role == 0:
            self.disc(colour, x, y, 0.88 * r)
        elif role == 1:
            self.polygon(colour, [(x - r, y), (x, y - r), (x + r, y), (x, y + r)])
        else:
            self.polygon(colour, [(x - 0.9 * r, y - r), (x + r, y), (x - 0.9 * r, y + r)])


def gate(tile: Tile, colour: Colour, is_open: bool) -> None:
    tile.box(OPEN if is_open else INK, 0, 0, 1, 1)
    if is_open:
        tile.box(WHITE, 0, 0.42, 1, 0.58)
        tile.box(colour, 0, 0, 1, 0.12)
        tile.box(colour, 0, 0.88, 1, 1)
    else:
        for left in (0.0, 0.39, 0.78):
            tile.box(colour, left, 0, left + 0.22, 1)


def _lever(tile: Tile, holder: int, grip: int) -> None:
    colour = WALL if grip == c.LET_GO else ROLE_COLOURS[holder]
    tile.box(colour, 0.05, 0.78, 0.95, 1)
    tip = 0.25 if grip == c.LET_GO else 0.72
    tile.polygon(colour, [(0.42, 0.8), (0.58, 0.8), (tip + 0.07, 0.25), (tip - 0.07, 0.25)])
    tile.body(holder, colour, tip, 0.25, 0.24)
    if grip == c.HELD:
        for edges in ((0, 0, 1, 0.12), (0, 0, 0.12, 1), (0.88, 0, 1, 1), (0, 0.88, 1, 1)):
            tile.box(colour, *edges)


def _star(tile: Tile) -> None:
    corners = [(0.5 - 0.29 * (i % 2), i * math.pi / 5) for i in range(10)]
    tile.polygon(INK, [(0.5 + r * math.sin(a), 0.54 - r * math.cos(a)) for r, a in corners])


def _agents(tile: Tile, mask: int) -> None:
    roles = [role for role in range(3) if mask >> role & 1]
    spots = {
        1: [(0.5, 0.5)],
        2: [(0.3, 0.3), (0.68, 0.68)],
        3: [(0.26, 0.26), (0.74, 0.3), (0.5, 0.72)],
    }
    radius = {1: 0.48, 2: 0.33, 3: 0.27}[len(roles)]
    for role, (x, y) in zip(roles, spots[len(roles)], strict=True):
        outline, inner = (INK, 0.8) if role == c.TRAVELLER else (WHITE, 0.86)
        tile.body(role, outline, x, y, radius)
        tile.body(role, ROLE_COLOURS[role], x - 0.03 * (role == c.TRAVELLER), y, radius * inner)


def _tile(cell: bytes, side: int) -> Frame:
    kind, room, agents, sight = cell
    tile = Tile(side, FOG if kind == c.FOG else FLOORS[room])
    if kind >= c.LEVER_TILE:
        _lever(tile, *divmod(kind - c.LEVER_TILE, 3))
    elif kind >= c.GATE_TILE:
        gate(tile, ROLE_COLOURS[(kind - c.GATE_TILE) // 2], bool(kind % 2))
    elif kind == c.GOAL_TILE:
        _star(tile)
    if agents:
        _agents(tile, agents)
    return tile.pixels(dimmed=kind != c.FOG and sight == c.UNSEEN)


@njit(cache=True)
def _lit(cells: Bytes) -> Codes:
    """Each cell as one number. A traveller in view brightens the floor of its room around it."""
    lit = cells.copy()
    rows, cols, _ = cells.shape
    for row in range(rows):
        for col in range(cols):
            room = cells[row, col, c.ROOM]
            if room and cells[row, col, c.AGENTS] >> c.TRAVELLER:
                for y in range(max(row - 1, 0), min(row + 2, rows)):
                    for x in range(max(col - 1, 0), min(col + 2, cols)):
                        lit[y, x, c.ROOM] += 3 * (lit[y, x, c.ROOM] == room)
    return lit.reshape(rows, 4 * cols).view(np.uint32)


@njit(cache=True)
def _paste(cells: Bytes, known: Codes, tiles: Bytes, frame: Frame) -> bool:
    """Paste the tiles into the middle of `frame`. False if a cell is not among the `known` ones.

    Indices are unsigned, which lets the compiler copy a tile's line in one go.
    """
    codes = _lit(cells)
    rows, cols = codes.shape
    size, side = len(frame), tiles.shape[1]
    source, target = tiles.reshape(-1), frame.reshape(-1)
    top, left = (size - rows * side) // 2, (size - cols * side) // 2
    slot = 0
    for row in range(rows):
        for col in range(cols):
            if known[slot] != codes[row, col]:
                slot = min(int(np.searchsorted(known, codes[row, col])), len(known) - 1)
                if known[slot] != codes[row, col]:
                    return False
            if slot == 0:  # fog, like the frame
                continue
            for line in range(side):
                read = np.uint64(3 * side * (slot * side + line))
                write = np.uint64(3 * (size * (top + row * side + line) + left + col * side))
                for byte in range(np.uint64(3 * side)):
                    target[write + byte] = source[read + byte]
    return True


class _Atlas:
    """The tiles of one size that have been needed so far, in the order of their cells' numbers."""

    def __init__(self, side: int) -> None:
        self._side = side
        self._drawn = np.zeros(1, np.uint32), _tile(bytes(4), side)[None].copy()

    def paste(self, cells: Bytes, frame: Frame) -> None:
        known, tiles = self._drawn
        while not _paste(cells, known, tiles, frame):
            new = np.setdiff1d(_lit(cells), known)
            at = np.searchsorted(known, new)
            tiles = np.insert(
                tiles, at, [_tile(code.tobytes(), self._side) for code in new], axis=0
            )
            known = np.insert(known, at, new)
            self._drawn = known, tiles


_atlas = lru_cache(maxsize=8)(_Atlas)


def draw(cells: Bytes, size: int) -> Frame:
    """A (size, size, 3) picture of `cells`, centred. Cells outside the field of view are dimmed."""
    rows, cols, _ = cells.shape
    side = size // max(rows, cols)
    if side < MIN_CELL:
        needed = MIN_CELL * max(rows, cols)
        raise InputError(
            f"a {rows} by {cols} map needs frames of at least {needed} pixels, not {size}"
        )
    frame = _background(size).copy()
    _atlas(side).paste(np.ascontiguousarray(cells), frame)
    return frame


@lru_cache(maxsize=8)
def _background(size: int) -> Frame:
    return np.full((size, size, 3), FOG, np.uint8)
