"""Whether a command is the one that began a run: by its options, its agents and its inputs."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from relay_env.errors import InputError
from relay_env.importing import names_code, sources
from relay_env.sources import file_checksum

Identity = Mapping[str, Any]
Config = Mapping[str, Any]
"""What config.json holds."""

RELEASED = "unchecked_splits"
"""Marks the options of a run that was begun before splits were checked. It keeps its episodes."""

# These say where an agent came from or where it runs. Checksums cover what a revision holds.
_INCIDENTAL = {"device", "engine", "revision", "sites", "address"}
# Agents gained these after a release, so only a folder that has stored one is held to it.
_GAINED = {"prompted_as", "date"}
_DEEPEST_SETTING = 8


class OtherRunError(InputError):
    """A folder holds a run that this command must not add to."""


def deciding(identity: Identity) -> dict[str, Any]:
    """The entries that can change an answer. With weights to go by, a name cannot."""
    skipped = _INCIDENTAL | ({"name"} if "weights" in identity else set())
    return {key: value for key, value in identity.items() if key not in skipped}


def inputs_of(options: Mapping[str, Any]) -> dict[str, str]:
    """A checksum for each of the user's files that a run reads and does not copy.

    Those are the modules behind each `module:name` among the options, and any file or module that
    a setting of the user's own world names.
    """
    names = [text for text in _texts(options, 2) if not text.startswith("chat:")]
    inputs = {}
    if any(map(names_code, _texts(options.get("world"), 1))):
        for text in _texts(options.get("set"), _DEEPEST_SETTING):
            if os.path.isfile(file := os.path.expanduser(text)):
                inputs[text] = file_checksum(Path(file))
            # Gymnasium's ids are as `module:Name-v0`.
            names.append(re.sub(r"-v\d+$", "", text))
    for name in filter(names_code, names):
        for index, (module, source) in enumerate(sources(name).items()):
            inputs[f"{module}, which {name} imports," if index else name] = source.checksum
    return inputs


def _texts(value: Any, depth: int) -> Iterator[str]:
    """The texts in a value, down to that many levels of lists and mappings."""
    if isinstance(value, str):
        yield value
    elif depth and isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(part, depth - 1)


def require_same(path: Path, begun: Config, now: Config, defaults: Mapping[str, Any]) -> None:
    """Refuse to resume the run at `path`, unless it is the same in all that decides its results.

    Args:
        path: The run's folder.
        begun: Its stored config.
        now: The config of the command that would resume it.
        defaults: The value of each option that the command has gained since the run began.
    """
    if begun["command"] != now["command"]:
        raise OtherRunError(
            f"{path} holds a run of `relay {begun['command']}`; choose another --out"
        )
    old, new = with_defaults(begun["options"], now["options"], defaults), now["options"]
    names = (name for name in {**old, **new} if name != RELEASED)
    if changed := [name for name in names if old.get(name) != new.get(name)]:
        details = "; ".join(_change(name, old, new) for name in changed)
        raise OtherRunError(
            f"{path} was started with other options ({details}). "
            "Repeat them to resume it, or choose another --out"
        )
    if changed := list(_agents_changes(begun, now["agents"], defaults)):
        raise OtherRunError(
            f"{path} was started with another agent ({'; '.join(changed)}). Put that one back "
            "to resume it, or choose another --out"
        )
    inputs = begun.get("inputs", {})
    if changed := [name for name in inputs if inputs[name] != now["inputs"].get(name)]:
        raise OtherRunError(
            f"{changed[0]} has changed since {path} was started. Put it back as it was to resume "
            "the run, or choose another --out"
        )


def with_defaults(
    old: Mapping[str, Any], new: Mapping[str, Any], defaults: Mapping[str, Any]
) -> dict[str, Any]:
    """`old`, with the default of each entry that only `new` has."""
    return {name: defaults[name] for name in new if name in defaults} | dict(old)


def _change(name: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    return f"{name} was {old.get(name)!r} and is now {new.get(name)!r}"


def _agents_changes(
    begun: Config, agents: Mapping[str, Identity], defaults: Mapping[str, Any]
) -> Iterator[str]:
    for role, identity in agents.items():
        new = deciding(json.loads(json.dumps(identity, default=str)))
        stored = deciding(begun["agents"].get(role, new))
        old = with_defaults(stored, new, defaults)
        # The first release, which recorded no `code`, knew less of an agent.
        for key in {**old, **new} if "code" in begun else [*stored, "condition"]:
            if old.get(key) != new.get(key) and (key in stored or key not in _GAINED):
                yield f"{role}'s {_change(key, old, new)}"


def upgraded(config: dict[str, Any]) -> dict[str, Any]:
    """A released folder's config, as it would be written today."""
    if "inputs" in config:
        return config
    options, inputs = config["options"], {}
    options[RELEASED] = True
    if "world_source" in options:
        inputs[options["world"]] = options.pop("world_source")
    for role, identity in config["agents"].items():
        named = options.get("agent")
        name = named.get(role) if isinstance(named, dict) else next(_texts(named, 1), None)
        if isinstance(name, str) and names_code(name) and "source" in identity:
            inputs[name] = identity.pop("source")
    if config["command"] == "run":
        options.pop("wordings", None)  # each cell knows its own
    # `relay demo --agent M` fitted probes and steered with them, as `relay steer` now does.
    if config["command"] == "run" and options["command"] == "demo":
        sizes = {"episodes": "32", "validation_episodes": "20"}
        sizes = {name: size for name, size in sizes.items() if name not in options["grid"]}
        options |= {"command": "steer", "options": sizes | options["options"]}
    command = "steer" if config["command"] == "demo" else config["command"]
    return config | {"command": command, "inputs": inputs}
