"""From a run's stored options to its world, its episodes and its pairs."""

from collections.abc import Mapping
from typing import Any

from eval.setup.options import WorldOptions, stored
from relay_env import Episode, WorldSpec
from relay_env.errors import require_known
from relay_env.pairs import Pair
from relay_env.worlds import DEFAULT, spec_of

Options = Mapping[str, Any]
"""A run's stored options."""

# The settings that have a flag of their own, each with the value at which it changes nothing.
_FLAGS = {**stored(WorldOptions()), "layout": None, "slip": None}


def stored_with_world(options: Any) -> dict[str, Any]:
    """`stored(options)`, with the role settled, and with the files that settings name."""
    config = stored(options)
    for name, content in spec_of(options.world.world).embedded.items():
        if config.get(name) is not None:
            config[name] = content(config[name])
    return {**config, "role": world_of(config).role(options.role)}


def settings_of(options: Options) -> dict[str, Any]:
    """The world's settings that the run changes."""
    return {
        name: options[name] for name in _FLAGS if options.get(name, _FLAGS[name]) != _FLAGS[name]
    }


def world_of(options: Options) -> WorldSpec:
    return spec_of(options.get("world", DEFAULT)).configured(**settings_of(options))


def episodes_of(options: Options, count: int, split: str = "test") -> list[Episode]:
    return world_of(options).episodes(count, split, options["seed"], options["role"])


def pairs_of(options: Options, count: int, split: str) -> list[Pair]:
    return world_of(options).pairs(episodes_of(options, 2 * count, split), options["role"])


def require_label(options: Options, label: str | None) -> None:
    if label is not None:
        world = world_of(options)
        require_known(f"a label of {world.name}", label, world.needed("labels", "this option"))
