"""Making a command's options: by tyro from a command line, and by pydantic from plain values."""

import json
from argparse import ArgumentParser
from ast import literal_eval
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import MISSING, fields, is_dataclass, replace
from functools import cache
from typing import Any, cast, get_origin, get_type_hints

import tyro
import yaml

from eval.core.artifacts import with_artifacts
from relay_env import InputError

_ADDING_UP = ("--agent", "--set", "--episode", "--condition", "--axis", "--sites")


def from_arguments(kind: type, arguments: Sequence[str], program: str) -> Any:
    """Options with a method `defaults`, as for a preset, are parsed again over what that gives."""
    words = _merged([word for argument in arguments for word in _spelled_out(argument, kind)])
    config = [tyro.conf.OmitArgPrefixes, tyro.conf.HelptextFromCommentsOff]
    given: dict[str, Any] = {"args": words, "prog": program, "config": config}
    options: Any = tyro.cli(kind, **given)
    if hasattr(options, "defaults"):
        options = tyro.cli(kind, default=replace(options, **vars(options.defaults())), **given)
    return with_artifacts(options)


def _spelled_out(argument: str, kind: type) -> list[str]:
    """A wandb sweep writes Python's values: `--team=True`, `--alpha=[1, 2]`, `--set={'delay': 9}`.

    `--set.delay=9` means the same as the last.
    """
    flag, _, text = argument.partition("=")
    flag, _, key = flag.partition(".")
    hint = option_types(kind).get(flag[2:].replace("-", "_")) if flag.startswith("--") else None
    value: Any = text
    with suppress(ValueError, SyntaxError, TypeError):
        value = literal_eval(text)
    value = {key: value} if key else value
    if hint is bool and isinstance(value, bool):
        return [flag if value else f"--no-{flag[2:]}"]
    if get_origin(hint) is tuple and isinstance(value, list | dict):
        words = _assignments(flag[2:], value) if isinstance(value, dict) else list(map(str, value))
        return [flag, *words] if words or flag not in _ADDING_UP else []
    return [argument]


def _merged(arguments: Sequence[str]) -> list[str]:
    """`--agent A --agent B` means `--agent A B`; tyro would silently keep only B."""
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in _ADDING_UP:
        parser.add_argument(flag, dest=flag, nargs="*", action="extend")
    lists, words = parser.parse_known_args(arguments)
    for flag, values in vars(lists).items():
        if values == []:
            raise InputError(f"{flag} needs a name")
        words += [flag, *values] if values else []
    return words


def from_values(kind: Any, values: Mapping[str, Any]) -> Any:
    """Options from plain values or their text, by name. A name that `kind` lacks is passed over."""
    hints = option_types(kind)
    typed = {name: _converted(name, values[name], hints[name]) for name in hints if name in values}

    def over(usual: Any) -> Any:
        changed = {
            name: over(value) if is_dataclass(value) else typed.get(name, value)
            for name, value in vars(usual).items()
        }
        return replace(usual, **changed)

    needed = [
        option.name
        for option in fields(kind)
        if option.default is option.default_factory is MISSING
    ]
    if lacking := [name for name in needed if name not in typed]:
        raise InputError(f"the option {lacking[0]} is needed")
    options = over(kind(**{name: typed[name] for name in needed}))
    return over(options.defaults()) if hasattr(options, "defaults") else options


@cache
def option_types(kind: type) -> dict[str, Any]:
    """Each option's type by its name, those of inner dataclasses too."""
    hints: dict[str, Any] = {}
    for name, hint in get_type_hints(kind).items():
        hints |= option_types(cast(type, hint)) if is_dataclass(hint) else {name: hint}
    hints.pop("artifacts", None)  # `with_artifacts` fills it in
    return hints


def _converted(name: str, value: Any, hint: Any) -> Any:
    """A plain value or its text, as the option's type. A mapping stands for words KEY=VALUE."""
    from pydantic import TypeAdapter, ValidationError  # a command line does without it

    if isinstance(value, Mapping):
        value = _assignments(name, value)
    if get_origin(hint) is tuple and not isinstance(value, list | tuple):
        value = [] if value is None else [value]
    try:
        return TypeAdapter(hint).validate_python(value)
    except ValidationError as error:
        raise InputError(
            f"{name} cannot be {value!r}: {error.errors()[0]['msg'].lower()}"
        ) from None


def _assignments(name: str, values: Mapping[str, Any]) -> list[str]:
    return [
        f"{key}={setting_text(setting) if name == 'set' else setting}"
        for key, setting in values.items()
    ]


def setting_value(text: str) -> Any:
    """The VALUE of `--set KEY=VALUE`. It is written as in YAML, and `None` as in Python too."""
    if text == "None":
        return None
    with suppress(ValueError):  # YAML 1.1 takes 1e-3 for text
        return json.loads(text, parse_constant=str)
    with suppress(yaml.YAMLError, TypeError):
        return text if "\n" in text else json.loads(json.dumps(yaml.safe_load(text)))
    return text


def setting_text(value: Any) -> str:
    """The text that `setting_value` reads as `value`. It has quotes only where it needs them."""
    return value if isinstance(value, str) and setting_value(value) == value else json.dumps(value)
