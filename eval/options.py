"""Options that several commands share. Each dataclass is both command line and logged config."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any

import relay_env
from eval.run_options import RunOptions, started
from relay_env.chain.maps import read_map
from relay_env.errors import InputError, require_choice
from relay_env.worlds import WorldName, roles

__all__ = ["RunOptions", "started"]

DEMO_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"

# These change how results are reached or shown, and not what they are. So do all run options
# but the seed.
_FREE = {"device", "engine"}

ADDED = {"added": True}
"""Field metadata for an option that a released command gained. At its default it is not stored, so
that older folders still resume."""


@dataclass(frozen=True)
class WorldOptions:
    world: WorldName = field(default="chain", metadata=ADDED)
    """The world to play."""
    view_radius: int = 5
    """How far an agent sees in Relay Chain."""
    grace: int | None = 8
    """Steps from a crossing until the lever springs back; None for never."""
    max_cycles: int = 96
    """Steps until an episode of Relay Chain times out."""

    def role(self, wanted: str | None) -> str:
        """`wanted`, or by default the world's first role."""
        if wanted is not None:
            require_choice(f"a role in the {self.world} world", wanted, roles(self.world))
        return wanted or roles(self.world)[0]


def flat(options: Any) -> dict[str, Any]:
    """The options that decide the results, by name."""
    if isinstance(options, RunOptions):
        return {"seed": options.seed}
    found: dict[str, Any] = {}
    for one in fields(options):
        value = getattr(options, one.name)
        if is_dataclass(value):
            found |= flat(value)
        elif one.name not in _FREE and not (one.metadata == ADDED and value == one.default):
            found[one.name] = str(value) if isinstance(value, Path) else value
    return found


def map_text(layout: str | None) -> str | None:
    """A run keeps the map itself, so that it replays after the file has moved or changed."""
    return None if layout is None else f"{read_map(layout)}\n"


def episodes_of(
    options: Mapping[str, Any], count: int, split: str = "test"
) -> list[relay_env.Episode]:
    """The episodes of a run, from its `flat` options."""
    world = options.get("world", "chain")
    defaults = {**flat(WorldOptions()), "layout": None}
    settings = {n: options[n] for n, usual in defaults.items() if options.get(n, usual) != usual}
    if settings and world != "chain":
        flag = next(iter(settings)).replace("_", "-")
        raise InputError(f"--{flag} is for the chain world, and this run is in {world}")
    return relay_env.episodes(
        count, world=world, split=split, seed=options["seed"], role=options["role"], **settings
    )


def require_label(episode: relay_env.Episode, role: str, label: str | None) -> None:
    if label is not None:
        require_choice("the label", label, episode.start().labels(role))
