"""Pictures of the game from above. They are drawn from the array alone, so nothing can leak."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from relay_env.signalling.rules import HAPPY, LEFT, RIGHT, Scene
from relay_env.signalling.sight import Sight
from relay_env.signalling.text import caption
from relay_env.world import Frame

SMALLEST = 32
FLOOR, INK, WHITE, WOOD, BEAM = "#dcdcdc", "#000000", "#ffffff", "#7a5230", "#ffe600"
ORANGE, BLUE = "#f08c1e", "#0072b2"
_FINE = 2  # pictures are drawn this much larger, then averaged down
_BOX_X, _BOX_Y, _SUBJECT_Y, _PARTICIPANT_Y = 0.34, 0.14, 0.53, 0.81
_CAPTION = 0.075

Points = list[tuple[float, float]]


class _Canvas:
    """A square to draw on, in units of its side. x counts from the middle, and y from the top."""

    def __init__(self, side: int) -> None:
        self.side = side
        self.image = Image.new("RGB", (side, side), FLOOR)
        self._pen = ImageDraw.Draw(self.image)

    def shape(self, colour: str, points: Points) -> None:
        last = self.side - 1
        self._pen.polygon([((x + 0.5) * last, y * last) for x, y in points], colour)

    def box(self, colour: str, x: float, y: float, wide: float, high: float) -> None:
        """`wide` and `high` count from the centre."""
        corners = ((-1, -1), (1, -1), (1, 1), (-1, 1))
        self.shape(colour, [(x + i * wide, y + j * high) for i, j in corners])

    def disc(self, colour: str, x: float, y: float, radius: float) -> None:
        self.shape(colour, _ring(x, y, [radius] * 48))


def _ring(x: float, y: float, radii: list[float]) -> Points:
    angles = np.linspace(0, 2 * math.pi, len(radii), endpoint=False)
    return [(x + r * math.sin(a), y - r * math.cos(a)) for r, a in zip(radii, angles, strict=True)]


def _bubble(canvas: _Canvas, colour: str, x: float, y: float, side: int) -> None:
    canvas.box(colour, x, y, 0.13, 0.085)
    canvas.box(WHITE, x, y, 0.11, 0.065)
    canvas.box(INK, x - 0.03 * side, y, 0.055, 0.018)
    canvas.shape(INK, [(x, y - 0.055), (x + 0.095 * side, y), (x, y + 0.055)])


def _subject(canvas: _Canvas, scene: Scene) -> None:
    x, y = scene.place * _BOX_X / 2, _SUBJECT_Y
    if scene.words:
        canvas.shape(ORANGE, [(-0.04, _BOX_Y + 0.08), (0.04, _BOX_Y + 0.08), (x, y)])
        _bubble(canvas, ORANGE, 0, _BOX_Y, scene.words)
    canvas.disc(INK, x, y, 0.155)
    canvas.disc(ORANGE, x, y, 0.143)
    for eye in (x - 0.058, x + 0.058):
        canvas.disc(WHITE, eye, y - 0.045, 0.046)
        canvas.disc(INK, eye + 0.024 * scene.gaze, y - 0.045, 0.023)
    across = np.linspace(-1, 1, 17)
    middle = y + (0.045 if scene.face == HAPPY else 0.065 - 0.025 * scene.face)
    curve = [(x + 0.08 * u, middle + 0.055 * scene.face * (1 - u * u)) for u in across]
    upper, lower = ([(u, v + offset) for u, v in curve] for offset in (-0.014, 0.014))
    canvas.shape(INK, upper + lower[::-1])


def _participant(canvas: _Canvas, scene: Scene) -> None:
    x, y = scene.participant_place * _BOX_X, _PARTICIPANT_Y
    if scene.participant_words:
        beside = x - 0.25 * (scene.participant_place or -scene.participant_words)
        canvas.shape(BLUE, [(beside, y - 0.06), (beside, y + 0.06), (x, y)])
        _bubble(canvas, BLUE, beside, y, scene.participant_words)
    canvas.shape(BLUE, _ring(x, y, [0.1] * 4))


@lru_cache(maxsize=512)
def _picture(scene: Scene, reward: int, size: int) -> Image.Image:
    canvas = _Canvas(size * _FINE)
    if scene.gaze:
        x, edge = scene.gaze * _BOX_X, _BOX_Y + 0.11
        eyes = (scene.place * _BOX_X / 2, _SUBJECT_Y)
        canvas.shape(BEAM, [eyes, (x - 0.15, edge), (x + 0.15, edge)])
        canvas.box(BEAM, x, _BOX_Y, 0.15, 0.135)
    for side in (LEFT, RIGHT):
        canvas.box(BLUE if side == scene.opened else INK, side * _BOX_X, _BOX_Y, 0.12, 0.105)
        canvas.box(WHITE if side == scene.opened else WOOD, side * _BOX_X, _BOX_Y, 0.105, 0.09)
    if reward:
        star = _ring(reward * _BOX_X, _BOX_Y + 0.008, [0.095, 0.042] * 5)
        canvas.shape("#00d084", star)
    _subject(canvas, scene)
    _participant(canvas, scene)
    return canvas.image.reduce(_FINE)


@lru_cache(maxsize=256)
def _caption(line: str, size: int) -> Image.Image:
    fine = Image.new("RGB", (size * _FINE, round(_CAPTION * size) * _FINE), FLOOR)
    font = ImageFont.load_default(0.038 * size * _FINE)
    ImageDraw.Draw(fine).text((fine.width / 2, fine.height / 2), line, INK, font, anchor="mm")
    return fine.reduce(_FINE)


def draw(array: NDArray[np.uint8], size: int) -> Frame:
    """A (size, size, 3) picture. It has a caption only if the array has a clock."""
    sight = Sight.read(array)
    frame = np.array(_picture(sight.scene, sight.reward, size))
    if lines := caption(sight):
        strip = _caption("; ".join(lines), size)
        frame[-strip.height :] = strip
    return frame
