"""A desktop window that shows frames."""

import os
import warnings

from relay_env.world import Frame

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
# SDL would turn SIGTERM into a click on the close button, and the process would live on.
os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
import pygame


class Window:
    """Once the user has closed it, `closed` is true and `show` does nothing."""

    def __init__(self, title: str, fps: int) -> None:
        pygame.display.init()
        if pygame.display.get_driver() == "offscreen" and "SDL_VIDEODRIVER" not in os.environ:
            warnings.warn(
                "there is no display, so no window will appear; use render_mode='rgb_array'",
                stacklevel=2,
            )
        self.closed = False
        self._title = title
        self._fps = fps
        self._clock = pygame.time.Clock()

    def show(self, frame: Frame) -> None:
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
        self._clock.tick(self._fps)

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            pygame.display.quit()
