"""A desktop window that shows frames and reads keys, and the panels that it shows."""

import os
import sys
import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from relay_env.world import Frame, View

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
# SDL would turn SIGTERM into a click on the close button, and the process would live on.
os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
if sys.platform == "linux":
    # SDL would draw through OpenGL, and once Mesa's LLVM is loaded, importing triton crashes.
    os.environ.setdefault("SDL_FRAMEBUFFER_ACCELERATION", "0")
import pygame

CAPTION = 24
_PAPER, _INK, _MARGIN = (250, 250, 252), (27, 27, 31), 16


def has_display() -> bool:
    pygame.display.init()
    return pygame.display.get_driver() != "offscreen" or "SDL_VIDEODRIVER" in os.environ


def _written(text: str, size: int, width: int = 0) -> pygame.Surface:
    pygame.font.init()
    return pygame.font.Font(None, size).render(text, True, _INK, wraplength=width)


def _paper(width: int, height: int) -> pygame.Surface:
    surface = pygame.Surface((width, height))
    surface.fill(_PAPER)
    return surface


def _frame(surface: pygame.Surface) -> Frame:
    return pygame.surfarray.array3d(surface).swapaxes(0, 1)


def captioned(frame: Frame, caption: str) -> Frame:
    """`frame` with a strip of CAPTION pixels below it."""
    strip = _paper(frame.shape[1], CAPTION)
    strip.blit(_written(caption, 22), (6, 4))
    return np.vstack([frame, _frame(strip)])


def overview(whole: View, own: Mapping[str, View], size: int) -> Frame:
    """The observer's view, and beside it each role's own at `size`."""
    column = np.vstack([captioned(v.pixels(size), f"{role} sees") for role, v in own.items()])
    return np.hstack([captioned(whole.pixels(len(column) - CAPTION), "Observer's view"), column])


def page(paragraphs: Sequence[str], width: int, height: int, largest: int = 24) -> Frame:
    """Wrapped text under a heading, which is the first paragraph. Long text is set smaller."""
    for size in range(largest, 10, -2):
        blocks = [
            _written(text, size if number else size + 8, width - 2 * _MARGIN)
            for number, text in enumerate(filter(None, paragraphs))
        ]
        if sum(block.get_height() + _MARGIN for block in blocks) + _MARGIN <= height:
            break
    surface, top = _paper(width, height), _MARGIN
    for block in blocks:
        top = surface.blit(block, (_MARGIN, top)).bottom + _MARGIN
    return _frame(surface)


class Window:
    """Once the user has closed it, `closed` is true and `show` does nothing."""

    def __init__(self, title: str, fps: int) -> None:
        if not has_display():
            warnings.warn(
                "there is no display, so no window will appear; use render_mode='rgb_array'",
                stacklevel=2,
            )
        self.closed = False
        self._title = title
        self._fps = fps
        self._clock = pygame.time.Clock()

    def show(self, frame: Frame, paced: bool = True) -> None:
        """A `paced` frame waits for its turn at the window's rate."""
        if self.closed:
            return
        pygame.display.init()  # another env's `close` may have shut the one display
        if pygame.event.get(pygame.QUIT):
            self.close()
            return
        picture = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        screen = pygame.display.get_surface()
        if screen is None or screen.get_size() != picture.get_size():
            pygame.display.set_caption(self._title)
            screen = pygame.display.set_mode(picture.get_size())
        screen.blit(picture, (0, 0))
        pygame.display.flip()
        self._clock.tick(self._fps if paced else 0)

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            pygame.display.quit()
