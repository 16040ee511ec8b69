"""The registry of worlds, and lists of their episodes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from inspect import signature
from typing import Any

from relay_env.errors import require_known
from relay_env.importing import imported, names_code
from relay_env.outside.drivers import close, is_env
from relay_env.pairs import Pair, Quiz
from relay_env.spec import Episode, WorldSpec

WORLDS = {
    "chain": "relay_env.chain.spec:SPEC",
    "recall": "relay_env.recall.spec:SPEC",
    "witness": "relay_env.witness.spec:SPEC",
    "tmaze": "relay_env.tmaze.spec:SPEC",
    "tmaze3": "relay_env.tmaze.spec:THREE_ARMS",
    "signalling": "relay_env.signalling.spec:SPEC",
    "schelling": "relay_env.schelling.spec:SPEC",
    "taste": "relay_env.taste.spec:SPEC",
    "directions": "relay_env.directions.spec:SPEC",
}
"""Where each world's spec is. It is imported when it is first used."""
DEFAULT = "chain"


@cache
def spec_of(world: str | WorldSpec) -> WorldSpec:
    """From a world's name, or from `module:name` for a WorldSpec or for an env's factory."""
    if isinstance(world, WorldSpec):
        return world
    if not names_code(world):
        require_known("a world, or of the form module:factory", world, WORLDS)
    found = imported(WORLDS.get(world, world))
    if callable(found) and not any(
        p.default is p.empty for p in signature(found).parameters.values()
    ):
        made = found()
        if is_env(made):
            close(made)
        found = made if isinstance(made, WorldSpec) else found
    return replace(found if isinstance(found, WorldSpec) else WorldSpec(found), name=world)


def episodes(
    count: int,
    *,
    world: str | WorldSpec = DEFAULT,
    split: str = "test",
    seed: int = 0,
    role: str | None = None,
    **settings: Any,
) -> list[Episode]:
    """A list of episodes, with twins side by side. A longer list starts with the shorter one.

    Args:
        count: How many episodes. A file of items may hold fewer.
        world: A world's name, `module:factory`, or a WorldSpec.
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


def pairs(world: str, twins: Sequence[Episode], role: str) -> list[Pair]:
    return spec_of(world).pairs(twins, role)
