"""Keys for a question's options, in any world."""

import string
import time
from collections.abc import Collection, Sequence

from relay_env.window import pygame

ESCAPE, RETURN, BACKSPACE = pygame.K_ESCAPE, pygame.K_RETURN, pygame.K_BACKSPACE

_BY_WORD = {
    **dict.fromkeys(("up", "forward"), (pygame.K_UP, pygame.K_w)),
    **dict.fromkeys(("down", "back"), (pygame.K_DOWN, pygame.K_s)),
    "left": (pygame.K_LEFT, pygame.K_a),
    "right": (pygame.K_RIGHT, pygame.K_d),
    **dict.fromkeys(("stay", "wait"), (pygame.K_SPACE,)),
    **dict.fromkeys(("release", "scout"), (pygame.K_e,)),
    "no": (pygame.K_n, pygame.K_SPACE),
    "yes": (pygame.K_y,),
}
_REPEAT_SECONDS, _POLL_MS = 0.25, 50


def bindings(options: Sequence[str], allowed: Sequence[bool] | None = None) -> dict[int, int]:
    """From key to `allowed` option. Letters and words such as `left` suggest their keys, and
    digits always work."""
    found: dict[int, int] = {}
    for number, option in enumerate(options):
        if len(option) == 1 and option in string.ascii_letters:
            found[ord(option.lower())] = number
        for word in option.lower().split():
            for key in _BY_WORD.get(word, ()):
                found.setdefault(key, number)
    found |= {pygame.K_1 + number: number for number in range(min(len(options), 9))}
    return {key: number for key, number in found.items() if allowed is None or allowed[number]}


def legend(options: Sequence[str], allowed: Sequence[bool] | None = None) -> str:
    """One line for each allowed option, with its keys."""
    keys = bindings(options, allowed)
    return "\n".join(
        f"{option}:  " + ", ".join(pygame.key.name(k).title() for k in keys if keys[k] == number)
        for number, option in enumerate(options)
        if allowed is None or allowed[number]
    )


def next_key(wanted: Collection[int], wait: bool = True) -> int | None:
    """The next press of one of these keys. Closing the window counts as ESCAPE.

    Space repeats while it is held. It is polled, so that no presses pile up behind a slow partner.
    """
    repeat_at = time.monotonic() + _REPEAT_SECONDS
    while pygame.display.get_init():
        event = pygame.event.wait(_POLL_MS) if wait else pygame.event.poll()
        if event.type == pygame.QUIT or (event.type == pygame.KEYDOWN and event.key == ESCAPE):
            break
        if event.type == pygame.KEYDOWN and event.key in wanted:
            return int(event.key)
        if event.type == pygame.WINDOWEXPOSED and pygame.display.get_surface():
            pygame.display.flip()
        if event.type == pygame.NOEVENT and not wait:
            return None
        held = time.monotonic() > repeat_at and pygame.key.get_pressed()[pygame.K_SPACE]
        if held and pygame.K_SPACE in wanted:
            return pygame.K_SPACE
    return ESCAPE
