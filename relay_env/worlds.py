"""The registry of worlds, and lists of their episodes."""

from dataclasses import replace
from functools import cache
from pkgutil import resolve_name
from typing import Any

from relay_env.errors import require_known
from relay_env.pairs import Quiz
from relay_env.spec import WorldSpec
from relay_env.world import Episode

WORLDS = {
    "chain": "relay_env.chain.spec:SPEC",
    "recall": "relay_env.recall.spec:SPEC",
    "tmaze": "relay_env.tmaze.spec:SPEC",
    "tmaze3": "relay_env.tmaze.spec:THREE_ARMS",
    "signalling": "relay_env.signalling.spec:SPEC",
}
"""Where each world's spec is. It is imported when it is first used."""
DEFAULT = "chain"


@cache
def spec_of(world: str) -> WorldSpec:
    require_known("a world", world, WORLDS)
    return replace(resolve_name(WORLDS[world]), name=world)


def episodes(
    count: int,
    *,
    world: str = DEFAULT,
    split: str = "test",
    seed: int = 0,
    role: str | None = None,
    **settings: Any,
) -> list[Episode]:
    """A list of episodes, with twins side by side. A longer list starts with the shorter one.

    Args:
        count: How many episodes.
        world: A world's name.
        split: `fit`, `validation` or `test`. No two splits share a family of twins.
        seed: Picks the layouts.
        role: The role whose twins are drawn; by default the world's first.
        **settings: The world's own settings, such as `grace=4`.
    """
    return spec_of(world).configured(**settings).episodes(count, split, seed, role)


def roles(world: str) -> tuple[str, ...]:
    return spec_of(world).roles


def quiz(world: str, role: str) -> Quiz:
    return spec_of(world).questions(role)
