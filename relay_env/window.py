"""A desktop window that shows frames."""

import os

from relay_env.world import Frame

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
import pygame


class Window:
    def __init__(self, title: str, fps: int) -> None:
        pygame.display.init()
        pygame.display.set_caption(title)
        self._fps = fps
        self._clock = pygame.time.Clock()

    def show(self, frame: Frame) -> None:
        pygame.display.init()  # another env's `close` may have shut the one display
        picture = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        screen = pygame.display.get_surface()
        if screen is None or screen.get_size() != picture.get_size():
            screen = pygame.display.set_mode(picture.get_size())
        screen.blit(picture, (0, 0))
        pygame.event.pump()
        pygame.display.flip()
        self._clock.tick(self._fps)

    def close(self) -> None:
        pygame.display.quit()
