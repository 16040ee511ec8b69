"""Making a command's options: from a command line, or from plain values by name."""

import json
from ast import literal_eval
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import MISSING, fields, is_dataclass, replace
from typing import Any, TypeVar, get_origin, get_type_hints

import tyro

from eval.core.artifacts import with_artifacts
from relay_env import InputError

T = TypeVar("T")

_ADDING_UP = ("--agent", "--set", "--episode", "--condition", "--axis", "--sites")


def from_arguments(kind: type[T], arguments: Sequence[str], program: str) -> T:
    """Options with a method `defaults`, as for a preset, are parsed again over what that gives."""
    config = [tyro.conf.OmitArgPrefixes, tyro.conf.HelptextFromCommentsOff]
    hints = option_types(kind)
    words = [word for argument in arguments for word in _spelled_out(argument, hints)]
    given: dict[str, Any] = {"args": _merged(words), "prog": program, "config": config}
    options: Any = tyro.cli(kind, **given)
    if hasattr(options, "defaults"):
        options = tyro.cli(kind, default=replace(options, **vars(options.defaults())), **given)
    found: T = with_artifacts(options)
    return found


def _spelled_out(argument: str, hints: Mapping[str, Any]) -> list[str]:
    """A wandb sweep writes Python's values: `--team=True`, `--alpha=[1, 2]`, `--set={'delay': 9}`.

    `--set.delay=9` means the same as the last.
    """
    flag, _, text = argument.partition("=")
    flag, _, key = flag.partition(".")
    hint = hints.get(flag[2:].replace("-", "_")) if flag.startswith("--") else None
    value: Any = text
    with suppress(ValueError, SyntaxError, TypeError):
        value = literal_eval(text)
    value = {key: value} if key else value
    if hint is bool and isinstance(value, bool):
        return [flag if value else f"--no-{flag[2:]}"]
    if get_origin(hint) is tuple and isinstance(value, list | dict):
        words = _assignments(value) if isinstance(value, dict) else list(map(str, value))
        return [flag, *words] if words or flag not in _ADDING_UP else []
    return [argument]


def _assignments(values: Mapping[str, Any]) -> list[str]:
    return [f"{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in values.items()]


def _merged(arguments: Sequence[str]) -> list[str]:
    """`--agent A --agent B` means `--agent A B`; the parser would silently keep only B."""
    rest: list[str] = []
    lists: dict[str, list[str]] = {}
    current = rest
    for argument in arguments:
        flag, *value = argument.split("=", 1)
        if flag in _ADDING_UP:
            current = lists.setdefault(flag, [])
            current += value
        else:
            current = rest if argument.startswith("-") else current
            current.append(argument)
    if empty := [flag for flag, values in lists.items() if not values]:
        raise InputError(f"{empty[0]} needs a name")
    return [*rest, *(word for flag, values in lists.items() for word in (flag, *values))]


def option_types(kind: type) -> dict[str, Any]:
    """Each option's type by its name, those of inner dataclasses too."""
    found: dict[str, Any] = {}
    for name, hint in get_type_hints(kind).items():
        found |= (
            option_types(hint) if isinstance(hint, type) and is_dataclass(hint) else {name: hint}
        )
    found.pop("artifacts", None)  # `with_artifacts` fills it in
    return found


def converted(name: str, value: Any, hint: Any) -> Any:
    """A plain value or its text, as the option's type. A mapping stands for words KEY=VALUE."""
    from pydantic import TypeAdapter, ValidationError  # a command line does without it

    if isinstance(value, Mapping):
        value = _assignments(value)
    if get_origin(hint) is tuple and not isinstance(value, list | tuple):
        value = [] if value is None else [value]
    try:
        return TypeAdapter(hint).validate_python(value)
    except ValidationError as error:
        raise InputError(
            f"{name} cannot be {value!r}: {error.errors()[0]['msg'].lower()}"
        ) from None


def from_values(kind: type[T], values: Mapping[str, Any]) -> T:
    """`values` are by the names of `option_types`, and already of those types."""

    def built(inner: Any, usual: Any) -> Any:
        given = {}
        for option in fields(inner):
            default = (
                option.default if option.default_factory is MISSING else option.default_factory()
            )
            default = getattr(usual, option.name, default)
            if is_dataclass(default):
                given[option.name] = built(type(default), default)
            elif (value := values.get(option.name, default)) is MISSING:
                raise InputError(f"the option {option.name} is needed")
            else:
                given[option.name] = value
        return inner(**given)

    options = built(kind, None)
    if hasattr(options, "defaults"):
        options = built(kind, options.defaults())
    found: T = with_artifacts(options)
    return found
