"""Reading a study file. Whatever is wrong in it is refused with its line, before anything runs."""

import json
import math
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
from eval.core.parsing import converted, from_values, option_types, setting_text, setting_value
from relay_env.errors import InputError, require_known
from relay_env.text_files import read_text
from relay_runs.keys import refuse_keys, require_address

MAX_BYTES, MAX_CELLS = 2**20, 10_000
_SECTIONS = ("command", "options", "grid")
_SETTING = "set."
_ON_THE_COMMAND_LINE = ("out", "wandb")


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
            f"{name.removeprefix(_SETTING)}={it if isinstance(it, str) else json.dumps(it)}"
            for name, it in values.items()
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


def read_study(path: Path) -> StudyFile:
    try:
        root = yaml.compose(read_text(path, MAX_BYTES), yaml.SafeLoader)
        if root and _size(root) > MAX_BYTES:
            raise InputError(
                f"{path}: with its aliases written out, it is over {MAX_BYTES:,} bytes"
            )
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is no YAML file: {' '.join(str(error).split())}") from None
    if root is None:
        raise InputError(f"{path} is empty; it needs a `command`, and its `options` and `grid`")
    return _Reader(path).study(root)


def _size(root: yaml.Node) -> int:
    """About how many bytes a node would take without aliases, which can multiply it many times."""

    @cache
    def size(node: yaml.Node | tuple[yaml.Node, yaml.Node]) -> int:
        parts = node if isinstance(node, tuple) else node.value
        return len(parts) if isinstance(parts, str) else len(parts) + sum(map(size, parts))

    return size(root)


@dataclass(frozen=True)
class _Reader:
    path: Path

    @contextmanager
    def at(self, node: yaml.Node) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if str(error).startswith(f"{self.path}, line"):
                raise
            raise InputError(f"{self.path}, line {node.start_mark.line + 1}: {error}") from None

    def entries(
        self, node: yaml.Node | None, prefix: str = ""
    ) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """A mapping's nodes by key. The keys under `set` stay as typed, and become `set.KEY`."""
        entries: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        if node is None or node.tag.endswith(":null"):
            return entries
        with self.at(node):
            if not isinstance(node, yaml.MappingNode):
                raise InputError("this must be lines of the form `key: value`")
        for key, value in node.value:
            name = f"{prefix}{key.value}"
            if name.startswith(_SETTING):
                name = name.replace("-", "_") if prefix else name
            else:
                name = name.lstrip("-").replace("-", "_").lower()
            new = self.entries(value, _SETTING) if name == "set" else {name: (key, value)}
            with self.at(key):
                if twice := new.keys() & entries.keys():
                    raise InputError(f"{twice.pop()!r} is given twice")
            entries |= new
        return entries

    def study(self, root: yaml.Node) -> StudyFile:
        sections = self.entries(root)
        for name, (key, _) in sections.items():
            with self.at(key):
                require_known("a key of a study file", name, _SECTIONS)
        named, plain, varied = (sections.get(name, (root, None))[1] for name in _SECTIONS)
        studies = [name for name, known in COMMANDS.items() if known.splits and name != "run"]
        with self.at(named or root):
            command = str(_plain(named)) if named else ""
            require_known("a command that a study file can run", command, studies)
        options, grid = self.entries(plain), self.entries(varied)
        study = StudyFile(
            command,
            {name: self.values(command, name, *nodes, False)[0] for name, nodes in options.items()},
            {name: self.values(command, name, *nodes, True) for name, nodes in grid.items()},
        )
        for name in options.keys() & grid.keys():
            with self.at(grid[name][0]):
                raise InputError(f"{name!r} stands both in `options` and in `grid`")
        self.check_cells(study, {name: key for name, (key, _) in (options | grid).items()}, root)
        return study

    def values(
        self, command: str, name: str, key: yaml.Node, node: yaml.Node, several: bool
    ) -> Any:
        hints = option_types(COMMANDS[command].kind)
        with self.at(key):
            if name in _ON_THE_COMMAND_LINE:
                raise InputError(f"give --{name} to `relay run` itself")
            option = "set" if name.startswith(_SETTING) else name
            require_known(f"an option of `relay {command}`", option, hints)
            if several and not (isinstance(node, yaml.SequenceNode) and node.value):
                raise InputError(f"in the grid, {name} needs a list of values, such as [0, 1, 2]")
            read = _setting if option == "set" else _plain
            values = [read(item) for item in (node.value if several else [node])]
            for value in values if name == "base_url" else ():
                require_address(value and str(value))
                refuse_keys(str(value), "the study's folder")
            if len(set(map(repr, values))) < len(values):
                raise InputError(f"{name} has the same value twice")
            for value in values if option == name else ():
                converted(name, value, hints[name])
        return values

    def check_cells(self, study: StudyFile, keys: dict[str, yaml.Node], root: yaml.Node) -> None:
        if (count := math.prod(map(len, study.grid.values()))) > MAX_CELLS:
            raise InputError(f"{self.path} asks for {count:,} runs, and the limit is {MAX_CELLS:,}")
        for cell in study.cells():
            try:
                options = study.options_of(cell)
                if hasattr(getattr(options, "world", None), "set"):
                    stored_with_world(options)
            except InputError as error:
                said = str(error).replace("-", "_")
                named = [name for name in keys if name.removeprefix(_SETTING) in said]
                first = min(
                    named, key=lambda name: said.find(name.removeprefix(_SETTING)), default=""
                )
                with self.at(keys.get(first, root)):
                    raise


def _text(node: yaml.ScalarNode) -> str | None:
    """Scalars stay text until their option's type is known: YAML would read 5:20 as 320."""
    return None if node.tag.endswith(":null") or node.value == "None" else node.value


def _plain(node: yaml.Node, scalar: Callable[[Any], Any] = _text, depth: int = 0) -> Any:
    if depth > 3:
        raise InputError("this value is nested too deeply")
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, scalar, depth + 1) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        return {str(key.value): _plain(value, scalar, depth + 1) for key, value in node.value}
    return scalar(node)


def _setting(node: yaml.Node) -> Any:
    """A single value as it would stand after `--set KEY=`, or a list or mapping of values. Whatever
    is in quotes stays text."""
    if isinstance(node, yaml.ScalarNode):
        return setting_text(node.value) if node.style else _text(node)
    return _plain(node, lambda part: part.value if part.style else setting_value(part.value))
