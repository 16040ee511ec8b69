"""Making a command's options: from a command line, or from plain values by name."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass, replace
from typing import Any, TypeVar, get_origin, get_type_hints

import tyro
from pydantic import TypeAdapter, ValidationError

from relay_env import InputError

T = TypeVar("T")

_ADDING_UP = ("--agent", "--set", "--episode", "--condition", "--axis", "--sites")


def from_arguments(kind: type[T], arguments: Sequence[str], program: str) -> T:
    """Options with a method `defaults`, as for a preset, are parsed again over what that gives."""
    config = [tyro.conf.OmitArgPrefixes]
    given: dict[str, Any] = {"args": _merged(arguments), "prog": program, "config": config}
    options: Any = tyro.cli(kind, **given)
    if hasattr(options, "defaults"):
        options = tyro.cli(kind, default=replace(options, **vars(options.defaults())), **given)
    found: T = options
    return found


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
    return found


def converted(name: str, value: Any, hint: Any) -> Any:
    """A plain value or its text, as the option's type. A mapping stands for words KEY=VALUE."""
    if isinstance(value, Mapping):
        value = [f"{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in value.items()]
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
    found: T = built(kind, options.defaults()) if hasattr(options, "defaults") else options
    return found
