"""The one error that means "the input is wrong", in every package."""

from collections.abc import Collection
from difflib import get_close_matches
from numbers import Integral


class InputError(ValueError):
    """Input that cannot be used. The message names the cause; `relay` exits with status 2."""


def require_int(name: str, value: object, low: int, high: int | None = None) -> int:
    """Return `value` as an int, or refuse it if it is no whole number in [low, high]."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if low <= number and (high is None or number <= high):
            return number
    span = f"of at least {low}" if high is None else f"from {low} to {high}"
    raise InputError(f"{name} must be a whole number {span}, not {value!r}")


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Refuse a value that is not among `choices`, and list them."""
    if value not in list(choices):
        raise InputError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")


def require_known(kind: str, name: object, known: Collection[str]) -> None:
    """Refuse a name that is not among `known`, and offer the nearest. `kind` has its article."""
    if name not in list(known):
        near = get_close_matches(str(name), list(known), n=1, cutoff=0.5)
        guess = f" Did you mean {near[0]!r}?" if near else ""
        raise InputError(f"{name!r} is not {kind}.{guess} There are: {', '.join(known) or 'none'}")
