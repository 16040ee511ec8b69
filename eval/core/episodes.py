"""From a run's stored options to its world, its episodes and its pairs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from agents.shipped import SHIPPED
from eval.core.options import WorldOptions, stored
from eval.core.parsing import setting_value
from relay_env import Episode, WorldSpec
from relay_env.errors import InputError, require_known
from relay_env.importing import is_outdated, names_code
from relay_env.pairs import Pair
from relay_env.world import EXPERT
from relay_env.worlds import DEFAULT, WORLDS, spec_of
from relay_runs.files import user_path
from relay_runs.identity import RELEASED
from relay_runs.nesting import run_at
from relay_runs.progress import say

Options = Mapping[str, Any]
"""A run's stored options."""

# The settings that have a flag of their own, each with the value at which it changes nothing.
_FLAGS = {name: getattr(WorldOptions, name) for name in ("view_radius", "grace", "max_cycles")}
_FLAGS |= {"layout": None, "slip": None}
_CHECKED, _MOST_NEEDED = 16, 1000  # episodes
_PROBE_SETS = 3
_FOR_OUTSIDE_CLIENTS = ("obs", "render_mode", "frame_size")


def stored_with_world(options: Any) -> dict[str, Any]:
    """`stored(options)`, with the world, its settings and the role settled.

    A run keeps the content of any file that a setting names.
    """
    config = stored(options)
    name = config.get("world", DEFAULT)
    if name == DEFAULT and (trained_in := _world_of_agent(config.get("agent", ()))):
        say(f"The agent was trained in {trained_in}, so that is the world.")
        config["world"] = trained_in
    if names_code(name) and is_outdated(name):  # as after an edit in a notebook
        spec_of.cache_clear()
    world = spec_of(config.get("world", DEFAULT))
    if "set" in config:
        config["set"] = parsed_settings(config["set"], world)
    for given in (config, config.get("set", {})):
        for name, content in world.embedded.items():
            if given.get(name) is not None:
                given[name] = content(given[name])
    return {**config, "role": world_of(config).role(options.role)}


def _world_of_agent(agent: str | Sequence[str]) -> str | None:
    """The world of a trained agent that could not play its role in the default one."""
    for name in [agent] if isinstance(agent, str) else agent:
        bare = re.sub(r"^\w+=", "", name)
        if bare in SHIPPED and SHIPPED[bare].world != DEFAULT:
            return SHIPPED[bare].world
        run = run_at(user_path(bare))
        if run and (world := run.options.get("world")) in list(WORLDS):
            role, usual = run.options.get("role"), spec_of(DEFAULT)
            if role not in usual.roles or _seen_as(spec_of(world), role) != _seen_as(usual, role):
                return str(world)
    return None


def _seen_as(world: WorldSpec, role: str) -> tuple[int, ...]:
    return world.episodes(1)[0].start().view(role).array.shape


def parsed_settings(arguments: Sequence[str], world: WorldSpec) -> dict[str, Any]:
    """The settings by name, from the arguments of --set."""
    settings: dict[str, Any] = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        name = key.replace("-", "_")
        if not equals or name in settings:
            raise InputError(f"--set takes KEY=VALUE, with each key once; not {argument!r}")
        if name in _FOR_OUTSIDE_CLIENTS and world.name in WORLDS and name in world.settings:
            raise InputError(
                f"{name} shapes only what outside clients get from the env, and would change "
                "nothing here. Each agent takes the form that it needs; see --obs and --frame-size"
            )
        settings[name] = setting_value(text)
    return dict(sorted(settings.items()))


def settings_of(options: Options) -> dict[str, Any]:
    """The world's settings that the run changes."""
    flags = {
        name: options[name] for name in _FLAGS if options.get(name, _FLAGS[name]) != _FLAGS[name]
    }
    if twice := flags.keys() & options.get("set", {}):
        raise InputError(f"{twice.pop()} is given both by its own flag and by --set")
    return flags | dict(options.get("set", {}))


def world_of(options: Options) -> WorldSpec:
    world = spec_of(options.get("world", DEFAULT)).configured(**settings_of(options))
    return world.as_released() if options.get(RELEASED) else world


def episodes_of(options: Options, count: int, split: str = "test") -> list[Episode]:
    """With a `test_seed`, runs share their test episodes, and still sample their own actions."""
    run_seed, shared = options["seed"], options.get("test_seed")
    seed = shared if split == "test" and shared is not None else run_seed
    episodes = world_of(options).episodes(count, split, seed, options["role"])
    return (
        episodes
        if seed == run_seed
        else [replace(e, chance=e.chance + run_seed + 1) for e in episodes]
    )


def recorded_episodes(options: Options, count: int) -> list[Episode]:
    """Episodes to fit probes on. Too few for a set each to fit, select and test are refused."""
    episodes = episodes_of(options, count, "fit")
    if len({episode.family for episode in episodes}) >= _PROBE_SETS:
        return episodes
    families = [episode.family for episode in episodes_of(options, _MOST_NEEDED, "fit")]
    if len(first := list(dict.fromkeys(families))[:_PROBE_SETS]) < _PROBE_SETS:
        raise InputError(f"probes need {_PROBE_SETS} families to fit on, and this world has fewer")
    needed = len(list(takewhile(first.__contains__, families)))
    raise InputError(f"probes in this world need at least {needed} episodes, not {count}")


def first_episodes(options: Options) -> list[Episode]:
    """A few whole families, for checks that need no model."""
    twins = len(world_of(options).twins_of(options["role"], 0))
    return episodes_of(options, twins * max(1, _CHECKED // twins))


def pairs_of(options: Options, count: int, split: str) -> list[Pair]:
    world, role = world_of(options), options["role"]
    return world.pairs(episodes_of(options, len(world.twins_of(role, 0)) * count, split), role)


def require_label(options: Options, label: str | None) -> None:
    if label is not None:
        world, [episode] = world_of(options), episodes_of(options, 1)
        if not (labels := episode.start().labels(options["role"])).keys() - {EXPERT}:
            world.needed("labels", f"the label {label!r}")
        require_known(f"a label of {world.name}", label, labels)
