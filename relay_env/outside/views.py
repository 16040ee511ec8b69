"""Arrays, words and pictures for observations of which we know nothing."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps

from relay_env.outside.observations import Part
from relay_env.world import Frame, View

SMALLEST_PICTURE = 24  # a smaller array of three channels is a grid of symbols
_MOST_NUMBERS = 12  # along one side; a larger array is drawn without its numbers
_MOST_TOLD = 1024  # numbers in a narration


def _joined(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """One array stays as it is. Several are flattened and joined."""
    if len(arrays) == 1:
        return np.atleast_1d(arrays[0])
    return np.concatenate([array.ravel() for array in arrays])


def _narrated(words: str, arrays: Sequence[tuple[str, NDArray[Any]]]) -> str:
    """The words, and then the numbers, by their keys if there are several. Pictures and long
    arrays are left out."""
    by_name = defaultdict(list)
    for name, array in arrays:
        by_name[name].append(array)
    told = []
    for name, alike in by_name.items():
        if (array := _joined(alike)).size <= _MOST_TOLD and not is_picture(array):
            numbers = array.astype(float).round(3) if array.dtype.kind == "f" else array.astype(int)
            told.append(
                f"{name}: {numbers.tolist()}" if len(by_name) > 1 else f"{numbers.tolist()}"
            )
    return f"{words}\nYou observe {', '.join(told)}.".strip() if told else words


def is_picture(array: NDArray[Any]) -> bool:
    """Whether it is an RGB picture, with its channels last or first."""
    return array.dtype == np.uint8 and array.ndim == 3 and _is_rgb(_channels_last(array))


def _is_rgb(array: NDArray[Any]) -> bool:
    return array.shape[2] == 3 and len(array) >= SMALLEST_PICTURE


def _channels_last(picture: NDArray[Any]) -> NDArray[Any]:
    is_first = len(picture) == 3 and min(picture.shape[1:]) >= SMALLEST_PICTURE
    return np.moveaxis(picture, 0, 2) if is_first else picture


def fitted(frame: Frame, size: int) -> Frame:
    """Any picture, in a square."""
    how = Image.Resampling.NEAREST if size >= max(frame.shape) else Image.Resampling.BOX
    return np.array(ImageOps.pad(Image.fromarray(frame), (size, size), how))


def drawn(array: NDArray[Any], size: int) -> Frame:
    """A picture as it is. Any other array is a grid, lighter where its values are higher."""
    if is_picture(array):
        return fitted(_channels_last(array), size)
    if not array.size:
        return np.zeros((size, size, 3), np.uint8)
    across = int(np.ceil(np.sqrt(array.size)))
    if array.ndim == 1:
        grid = np.append(array, [np.nan] * (-array.size % across)).reshape(-1, across)
    else:  # channels stand side by side
        grid = np.moveaxis(array.reshape(*array.shape[:2], -1), 2, 1).reshape(len(array), -1)
    values = np.nan_to_num(grid.astype(float), posinf=0, neginf=0)
    shades = 40 + 200 * (values - values.min(initial=0)) / (np.ptp(np.append(values, 0)) or 1)
    side = max(1, size // max(grid.shape))
    cells = np.kron(np.where(np.isnan(grid), 0, shades), np.ones((side, side))).astype(np.uint8)
    picture = Image.fromarray(cells).convert("RGB")
    if max(grid.shape) <= _MOST_NUMBERS:
        pen, font = ImageDraw.Draw(picture), ImageFont.load_default(max(8, side // 5))
        for row, column in np.argwhere(~np.isnan(grid)):
            ink = "black" if shades[row, column] > 128 else "white"
            centre = (column + 0.5) * side, (row + 0.5) * side
            pen.text(centre, f"{float(grid[row, column]):.3g}", ink, font, anchor="mm")
    return fitted(np.asarray(picture), size)


def _written(array: NDArray[Any], size: int) -> Frame:
    from relay_env.window import page

    return fitted(np.ascontiguousarray(page([array.tobytes().decode()], size, size)), size)


@dataclass(frozen=True)
class _Given:
    """Draws one fixed picture. Equal pictures are equal, so that caches of frames still work."""

    data: bytes
    shape: tuple[int, ...]

    def __call__(self, array: NDArray[Any], size: int) -> Frame:
        return fitted(np.frombuffer(self.data, np.uint8).reshape(self.shape), size)


def view_of(parts: Iterable[tuple[str, Part]], picture: Frame | None = None) -> View:
    """The view of an observation. Its array holds the numbers, or failing those the words' bytes.

    Args:
        parts: From `Reader.parts`.
        picture: How the observation looks. By default, the first picture among its parts.
    """
    parts = list(parts)
    texts = [part for _, part in parts if isinstance(part, str)]
    arrays = [(name, part) for name, part in parts if not isinstance(part, str)]
    words, extra = "\n".join(texts), b""
    draw: Callable[[NDArray[Any], int], Frame]
    if arrays:
        array, draw, extra = _joined([part for _, part in arrays]), drawn, words.encode()
    else:
        array, draw = np.frombuffer(words.encode(), np.uint8), _written
    if picture is None and len(arrays) > 1:
        picture = next((_channels_last(part) for _, part in arrays if is_picture(part)), None)
    if picture is not None:
        draw = _Given(np.asarray(picture, np.uint8).tobytes(), np.shape(picture))
        extra += draw.data
    return View(array, draw, describe=partial(_narrated, words, arrays), extra=extra)
