"""Two maps, one above the other, and some words below them."""

from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from relay_env.directions.maps import COLUMNS, NOWHERE
from relay_env.menus import CANVAS, LARGEST_TYPE
from relay_env.window import page
from relay_env.world import Frame

_MARGIN, _TITLE, _ROW, _TYPE = 12, 40, 60, 28
_WIDTH, _PANEL = (CANVAS - 2 * _MARGIN) // COLUMNS, _TITLE + 2 * _ROW
_INK, _PAPER, _LAND, _UNKNOWN, _MARKED = "#1b1b1f", "#fafafc", "#e3efd9", "#d5d5da", "#ffc64d"


class Panel(NamedTuple):
    """A landmark of None is not known. The `marked` place is the one that a player has in mind."""

    title: str
    landmarks: Iterable[str | None]
    marked: int = NOWHERE


@cache
def _font(size: int) -> Any:
    return ImageFont.load_default(size)


def draw(upper: Panel, lower: Panel, words: str) -> Frame:
    picture = Image.new("RGB", (CANVAS, 2 * _PANEL), _PAPER)
    pen = ImageDraw.Draw(picture)
    for top, panel in ((0, upper), (_PANEL, lower)):
        pen.text((_MARGIN, top + _TITLE - 8), panel.title, _INK, _font(_TYPE - 2), "ls")
        for place, landmark in enumerate(panel.landmarks):
            row, column = divmod(place, COLUMNS)
            x, y = _MARGIN + column * _WIDTH, top + _TITLE + row * _ROW
            fill = _MARKED if place == panel.marked else _UNKNOWN if landmark is None else _LAND
            pen.rounded_rectangle((x + 2, y + 2, x + _WIDTH - 2, y + _ROW - 2), 8, fill)
            name = "?" if landmark is None else landmark
            fitting = int(_TYPE * (_WIDTH - 16) / max(1, _font(_TYPE).getlength(name)))
            font = _font(max(6, min(_TYPE, fitting)))
            pen.text((x + _WIDTH / 2, y + _ROW / 2), name, _INK, font, "mm")
    below = page([words], CANVAS, CANVAS - 2 * _PANEL, LARGEST_TYPE - 10)
    return np.vstack([np.asarray(picture), below])
