"""The worlds by name, and lists of their episodes."""

from collections.abc import Sequence
from importlib import import_module
from itertools import groupby
from types import ModuleType
from typing import Any, Literal

from relay_env.errors import require_choice
from relay_env.pairs import Pair, Quiz
from relay_env.world import Episode

WorldName = Literal["chain", "recall", "tmaze", "tmaze3", "signalling"]

# Each name's package, and the settings that the name stands for.
_WORLDS: dict[str, tuple[str, dict[str, Any]]] = {
    "chain": ("chain", {}),
    "recall": ("recall", {}),
    "tmaze": ("tmaze", {}),
    "tmaze3": ("tmaze", {"arms": 3}),
    "signalling": ("signalling", {}),
}


def _module(world: str) -> ModuleType:
    require_choice("world", world, _WORLDS)
    return import_module(f"relay_env.{_WORLDS[world][0]}.episodes")


def roles(world: str) -> tuple[str, ...]:
    return tuple(_module(world).ROLES)


def episodes(
    count: int,
    *,
    world: str = "chain",
    split: str = "test",
    seed: int = 0,
    role: str | None = None,
    **settings: Any,
) -> list[Episode]:
    """`count` episodes, twins side by side. No two splits share a family.

    `role`, by default the world's first, is the one whose twins are drawn. `settings` are the
    world's own arguments. A longer list starts with the shorter one.
    """
    make = _module(world).episodes
    role = role or roles(world)[0]
    return list(make(count, split=split, seed=seed, role=role, **_WORLDS[world][1] | settings))


def _pairing(world: str) -> ModuleType:
    require_choice("the world of a routing test", world, ("chain", "recall"))
    return import_module(f"relay_env.{world}.pairs")


def quiz(world: str, role: str) -> Quiz:
    found: Quiz = _pairing(world).quiz(role)
    return found


def pairs(world: str, twins: Sequence[Episode], role: str) -> list[Pair]:
    """A pair of clips for each family of these episodes."""
    families = groupby(twins, lambda episode: episode.family)
    return [_pairing(world).pair(list(family), role) for _, family in families]
