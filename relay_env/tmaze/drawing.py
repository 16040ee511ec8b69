"""The walker's own view, in perspective, and the observer's plan of the maze."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from relay_env.tmaze import maze as m
from relay_env.tmaze.maze import Maze, Place
from relay_env.world import Frame

FRAME_SIZE = 32

Colour = tuple[int, int, int]

# Left, right, ahead and the neutral marker. They permute the same channels, so they are equally
# bright and equally far from any grey.
_BANNERS = ((235, 40, 130), (40, 130, 235), (130, 235, 40), (235, 130, 40))
_ARM_FLOORS = ((135, 85, 105), (85, 105, 135), (105, 135, 85))
_WALLS = (190, 160, 130)
_PLAIN_WALL = 1
_FLOOR, _SKY, _DARK, _WOOD = (95, 95, 95), (215, 225, 235), (30, 30, 34), (250, 235, 170)
_WHITE = (255, 255, 255)
_ARROW = ((8, 0), (-7, 6), (-3, 0), (-7, -6))  # ahead of the walker, and beside it
_CANVAS, _CELL = 128, 16
_HALVES = (64, 40, 24, 14)  # half the corridor's width on the canvas, at each cell's near edge


class _Cell(NamedTuple):
    floor: Colour
    shade: int | None  # None at the junction, which is open on both sides


def first_person(maze: Maze, place: Place) -> Frame:
    """(32, 32, 3), read-only. The walker sees its own cell and the next two."""
    if place.on_lookout:
        return _from_lookout(maze.goal)
    reach = len(_HALVES) - 1
    cells = _ahead(maze, place)
    ladder = place == m.AT_JUNCTION and maze.has_lookout
    return _corridor(tuple(cells[:reach]), len(cells) <= reach, maze.banner(place), ladder)


def _ahead(maze: Maze, place: Place) -> list[_Cell]:
    """The cells in a straight line, from the walker's own to the wall that ends it."""

    def line(arm: int | None) -> list[_Cell]:
        if arm is None:
            return [_Cell(_FLOOR, shade) for shade in maze.shades]
        return [_Cell(_ARM_FLOORS[arm], _PLAIN_WALL)] * m.ARM_LENGTH if arm < maze.arms else []

    own = line(place.arm)
    if place.outward:
        return own[place.depth - 1 :]
    opposite = {None: 2, 2: None, 0: 1, 1: 0}[place.arm]
    return [*own[: place.depth][::-1], _Cell(_FLOOR, None), *line(opposite)]


def _grey(shade: int, light: float) -> Colour:
    level = int(_WALLS[shade] * light)
    return level, level, level


@lru_cache(maxsize=4096)
def _corridor(cells: tuple[_Cell, ...], closed: bool, banner: int | None, ladder: bool) -> Frame:
    image = Image.new("RGB", (_CANVAS, _CANVAS), _SKY)
    pen, mid, far = ImageDraw.Draw(image), _CANVAS // 2, _HALVES[len(cells)]
    end = _grey(_PLAIN_WALL, 0.75) if closed else _DARK
    pen.rectangle((mid - far, mid - far, mid + far, mid + far), end)
    for depth, cell in reversed(list(enumerate(cells))):
        near, far = _HALVES[depth : depth + 2]
        for side in (-1, 1):
            outer, inner = mid + side * near, mid + side * far
            floor = [(mid, mid + near), (outer, mid + near), (inner, mid + far), (mid, mid + far)]
            pen.polygon(floor, cell.floor)
            wall = [
                (outer, mid - near),
                (inner, mid - far),
                (inner, mid + far),
                (outer, mid + near),
            ]
            if cell.shade is not None:
                pen.polygon(wall, _grey(cell.shade, 1 - 0.12 * depth))
                continue
            pen.polygon([(outer, mid + far), *wall[2:]], cell.floor)
            pen.polygon([(outer, mid - far), *wall[1:3], (outer, mid + far)], _DARK)
    if ladder:
        for x in (mid + 28, mid + 48):
            pen.line((x, 16, x, _CANVAS - 8), _WOOD, 4)
        for y in range(28, _CANVAS - 8, 20):
            pen.line((mid + 28, y, mid + 48, y), _WOOD, 4)
    if banner is not None:
        pen.rectangle((mid - 32, 20, mid + 32, 60), _BANNERS[banner])
    return _reduced(image)


@lru_cache
def _from_lookout(goal: int) -> Frame:
    image = Image.new("RGB", (_CANVAS, _CANVAS), _SKY)
    pen, mid = ImageDraw.Draw(image), _CANVAS // 2
    pen.rectangle((0, 88, _CANVAS, _CANVAS), _grey(2, 1))
    pen.line((0, 108, _CANVAS, 108), _WOOD, 6)
    pen.line((mid - 32, 20, mid - 32, 88), _DARK, 4)
    pen.rectangle((mid - 32, 20, mid + 32, 60), _BANNERS[goal])
    return _reduced(image)


def _reduced(image: Image.Image) -> Frame:
    return np.asarray(image.reduce(_CANVAS // FRAME_SIZE))


def top_down(maze: Maze, place: Place) -> Frame:
    """The whole maze, with its goal and banners, and the walker as an arrow."""
    image = Image.new("RGB", (m.SIDE * _CELL,) * 2, _DARK)
    pen, half = ImageDraw.Draw(image), _CELL // 2

    def centre(at: Place) -> tuple[int, int]:
        return at.cell[1] * _CELL + half, at.cell[0] * _CELL + half

    def square(at: Place, colour: Colour, radius: int = half) -> None:
        x, y = centre(at)
        pen.rectangle((x - radius, y - radius, x + radius - 1, y + radius - 1), colour)

    for depth, shade in enumerate((_PLAIN_WALL, *maze.shades)):
        square(Place(None, depth), _grey(shade, 0.7))
    if maze.cue is not None:
        square(Place(None, maze.length - m.CUE_CELLS + 1), _BANNERS[maze.cue], 6)
    if maze.has_lookout:
        square(m.ON_LOOKOUT, (150, 135, 80), 7)
    for arm in range(maze.arms):
        for depth in range(1, m.ARM_LENGTH + 1):
            square(Place(arm, depth), _ARM_FLOORS[arm])
        if (recue := maze.recue_in(arm)) is not None:
            square(Place(arm, m.RECUE_CELL), _BANNERS[recue], 6)
    pen.circle(centre(Place(maze.goal, m.ARM_LENGTH)), 6, (255, 210, 0))
    x, y = centre(place)
    down, across = (step if place.outward else -step for step in place.away)
    corners = [(x + a * across + b * down, y + a * down + b * across) for a, b in _ARROW]
    pen.polygon(corners, _WHITE, "black")
    return np.array(image)


def described(maze: Maze, place: Place) -> str:
    """The plan as text: `@` the walker, `G` the goal and `L` the lookout."""
    floor = [Place(None, depth) for depth in range(maze.length + 1)]
    floor += [Place(arm, i + 1) for arm in range(maze.arms) for i in range(m.ARM_LENGTH)]
    marks = {spot.cell: "." for spot in floor} | {m.ON_LOOKOUT.cell: "#L"[maze.has_lookout]}
    marks |= {Place(maze.goal, m.ARM_LENGTH).cell: "G", place.cell: "@"}
    sides = range(m.SIDE)
    return "\n".join("".join(marks.get((row, col), "#") for col in sides) for row in sides)


def narrated(maze: Maze, place: Place) -> str:
    """What the walker sees, in words."""
    where = "in the corridor" if place.arm is None else "in an arm"
    where = {m.AT_JUNCTION: "at the junction", m.ON_LOOKOUT: "on the lookout"}.get(place, where)
    ladder = " There is a ladder." * (place == m.AT_JUNCTION and maze.has_lookout)
    colour = {0: "a pink", 1: "a blue", 2: "a green", m.NEUTRAL: "an orange", None: "no"}
    return f"You are {where}, and see {colour[maze.banner(place)]} banner.{ladder}"


def resized(frame: Frame, size: int) -> Frame:
    how = Image.Resampling.NEAREST if size >= len(frame) else Image.Resampling.BOX
    return np.array(Image.fromarray(frame).resize((size, size), how))
