"""Reading a study file. Whatever is wrong in it is refused with its line, before anything runs."""

import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from eval.commands import COMMANDS
from eval.core.episodes import stored_with_world
from eval.core.parsing import from_values, option_types, setting_text, setting_value
from relay_env.errors import InputError, require_known
from relay_env.text_files import read_text
from relay_runs.keys import refuse_keys, require_address

MAX_BYTES, MAX_CELLS = 2**20, 10_000
_SECTIONS = ("command", "options", "grid")
_SETTING = "set."
_ON_THE_COMMAND_LINE = ("out", "wandb")

Entry = tuple[yaml.Node, yaml.Node]
"""A key and its value."""


@dataclass(frozen=True)
class StudyFile:
    """`options` and `grid` hold plain values, by option. A world's setting is named `set.KEY`."""

    command: str
    options: dict[str, Any]
    grid: dict[str, list[Any]]

    def cells(self) -> list[dict[str, Any]]:
        """The grid's values for each run."""
        return [
            dict(zip(self.grid, values, strict=True)) for values in product(*self.grid.values())
        ]

    def values_of(self, cell: dict[str, Any]) -> dict[str, Any]:
        """The command's options for one run. Seeds share the test episodes of the first seed."""
        values = self.options | cell
        values["set"] = [
            f"{name.removeprefix(_SETTING)}="
            + (value if isinstance(value, str) else json.dumps(value))
            for name, value in values.items()
            if name.startswith(_SETTING)
        ]
        if "seed" in self.grid and self.shares_episodes:
            values.setdefault("test_seed", self.grid["seed"][0])
        return values

    def options_of(self, cell: dict[str, Any]) -> Any:
        """The same, as the command takes them."""
        return from_values(COMMANDS[self.command].kind, self.values_of(cell))

    @property
    def shares_episodes(self) -> bool:
        """A probe run has no test episodes apart from those that it records."""
        hints = option_types(COMMANDS[self.command].kind)
        return "test_seed" in hints and self.command != "probe"


class _LineError(Exception):
    """A refusal that has been given its line."""


def read_study(path: Path) -> StudyFile:
    """The study in a YAML file, with every run's options checked."""
    try:
        if (root := yaml.compose(read_text(path, MAX_BYTES), yaml.SafeLoader)) is None:
            raise InputError(f"{path} is empty; it needs a `command`, and its `options` and `grid`")
        if _size(root) > MAX_BYTES:
            raise InputError(f"{path}: with its aliases written out, it is over 1 MiB")
        return _study(root)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is no YAML file: {' '.join(str(error).split())}") from None
    except _LineError as error:
        raise InputError(f"{path}, {error}") from None


def _size(root: yaml.Node) -> int:
    """About how many bytes a node would take without aliases, which can multiply it many times."""

    @cache
    def size(node: yaml.Node | Entry) -> int:
        parts = node if isinstance(node, tuple) else node.value
        return len(parts) if isinstance(parts, str) else len(parts) + sum(map(size, parts))

    return size(root)


@contextmanager
def _at(node: yaml.Node) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise _LineError(f"line {node.start_mark.line + 1}: {error}") from None


def _entries(node: yaml.Node | None, prefix: str = "") -> dict[str, Entry]:
    """A mapping's nodes by key. The keys under `set` stay as typed, and become `set.KEY`."""
    entries: dict[str, Entry] = {}
    if node is None or node.tag.endswith(":null"):
        return entries
    if not isinstance(node, yaml.MappingNode):
        with _at(node):
            raise InputError("this must be lines of the form `key: value`")
    for key, value in node.value:
        name = f"{prefix}{key.value}".lstrip("-").replace("-", "_")
        name = name if name.startswith(_SETTING) else name.lower()
        new = _entries(value, _SETTING) if name == "set" else {name: (key, value)}
        if twice := new.keys() & entries.keys():
            with _at(key):
                raise InputError(f"{twice.pop()!r} is given twice")
        entries |= new
    return entries


def _study(root: yaml.Node) -> StudyFile:
    sections = _entries(root)
    for name, (key, _) in sections.items():
        with _at(key):
            require_known("a key of a study file", name, _SECTIONS)
    named, plain, varied = (sections.get(name, (root, None))[1] for name in _SECTIONS)
    studies = [name for name, known in COMMANDS.items() if known.splits and name != "run"]
    with _at(named or root):
        command = str(_plain(named)) if named else ""
        require_known("a command that a study file can run", command, studies)
    study, options, grid = StudyFile(command, {}, {}), _entries(plain), _entries(varied)
    for name, (key, node) in options.items():
        with _at(key):
            study.options[name] = _value(command, name, node)
    for name, (key, node) in grid.items():
        with _at(key):
            if name in options:
                raise InputError(f"{name!r} stands both in `options` and in `grid`")
            listed = node.value if isinstance(node, yaml.SequenceNode) else []
            study.grid[name] = values = [_value(command, name, item) for item in listed]
            if not values:
                raise InputError(f"in the grid, {name} needs a list of values, such as [0, 1, 2]")
            if len(set(map(repr, values))) < len(values):
                raise InputError(f"{name} has the same value twice")
    _check_cells(study, options | grid, root)
    return study


def _value(command: str, name: str, node: yaml.Node) -> Any:
    if name in _ON_THE_COMMAND_LINE:
        raise InputError(f"give --{name} to `relay run` itself")
    option = "set" if name.startswith(_SETTING) else name
    require_known(f"an option of `relay {command}`", option, option_types(COMMANDS[command].kind))
    value = _setting(node) if option == "set" else _plain(node)
    if name == "base_url":
        require_address(value and str(value))
        refuse_keys(str(value), "the study's folder")
    return value


def _check_cells(study: StudyFile, entries: dict[str, Entry], root: yaml.Node) -> None:
    """A refusal gets the line of the first option that it names."""
    if (count := math.prod(map(len, study.grid.values()))) > MAX_CELLS:
        raise InputError(f"the grid asks for {count:,} runs, and the limit is {MAX_CELLS:,}")
    keys = {name.removeprefix(_SETTING): key for name, (key, _) in entries.items()}
    for cell in study.cells():
        try:
            options = study.options_of(cell)
            if hasattr(getattr(options, "world", None), "set"):
                stored_with_world(options)
        except InputError as error:
            words = re.findall(r"\w+", re.sub(r"(?<=\w)-", "_", str(error)))
            with _at(next((keys[word] for word in words if word in keys), root)):
                raise


def _text(node: yaml.ScalarNode) -> str | None:
    """Scalars stay text until their option's type is known: YAML would read 5:20 as 320."""
    return None if node.tag.endswith(":null") or node.value == "None" else node.value


def _plain(node: yaml.Node, scalar: Callable[[Any], Any] = _text) -> Any:
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, scalar) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        return {str(key.value): _plain(value, scalar) for key, value in node.value}
    return scalar(node)


def _setting(node: yaml.Node) -> Any:
    """A single value as it would stand after `--set KEY=`, or a list or mapping of values. Whatever
    is in quotes stays text."""
    if isinstance(node, yaml.ScalarNode):
        return setting_text(node.value) if node.style else _text(node)
    return _plain(node, lambda part: part.value if part.style else setting_value(part.value))
