"""Arrays, words and pictures for observations of which we know nothing."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps

from relay_env.world import Frame, View

SMALLEST_PICTURE = 24  # a smaller array of three channels is a grid of symbols
_MOST_NUMBERS = 12  # along one side; a larger array is drawn without its numbers
_MOST_TOLD = 1024  # numbers in a narration


def _parts(observation: Any) -> Iterator[Any]:
    if isinstance(observation, Mapping):
        observation = tuple(part for name, part in observation.items() if name != "action_mask")
    if isinstance(observation, tuple):
        for part in observation:
            yield from _parts(part)
    else:
        yield observation


def array_of(observation: Any) -> NDArray[Any]:
    """A copy of its one array. Several are flattened and joined, and plain text gives its bytes."""
    parts = list(_parts(observation))
    arrays = [np.atleast_1d(np.array(part)) for part in parts if not isinstance(part, str)]
    if not arrays:
        return np.frombuffer("".join(parts).encode(), np.uint8)
    return arrays[0] if len(arrays) == 1 else np.concatenate([part.ravel() for part in arrays])


def words_of(observation: Any) -> str:
    return "\n".join(part for part in _parts(observation) if isinstance(part, str))


def _narrated(words: str, array: NDArray[Any]) -> str:
    """The words, and then the numbers as nested lists, unless they are a picture or too many."""
    if is_picture(array) or array.size > _MOST_TOLD:
        return words
    numbers = np.round(array.astype(float), 3) if array.dtype.kind == "f" else array.astype(int)
    return f"{words}\nYou observe {numbers.tolist()}.".strip()


def is_picture(array: NDArray[Any]) -> bool:
    return array.dtype == np.uint8 and array.shape[2:] == (3,) and len(array) >= SMALLEST_PICTURE


def fitted(frame: Frame, size: int) -> Frame:
    """Any picture, in a square."""
    how = Image.Resampling.NEAREST if size >= max(frame.shape) else Image.Resampling.BOX
    return np.array(ImageOps.pad(Image.fromarray(frame), (size, size), how))


def drawn(array: NDArray[Any], size: int) -> Frame:
    """A picture as it is. Any other array is a grid, lighter where its values are higher."""
    if is_picture(array):
        return fitted(array, size)
    across = int(np.ceil(np.sqrt(array.size))) or 1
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


def view_of(observation: Any, picture: Frame | None = None) -> View:
    """`picture`, if given, is how the observation looks."""
    words, draw = words_of(observation), _written if isinstance(observation, str) else drawn
    if picture is not None:
        draw = _Given(np.asarray(picture, np.uint8).tobytes(), np.shape(picture))
    array, only_words = array_of(observation), all(isinstance(p, str) for p in _parts(observation))
    describe = words.__str__ if only_words else partial(_narrated, words, array)
    return View(array, draw, describe=describe, observation=observation)
