"""The one error that means "the input is wrong", in every package."""

from collections.abc import Collection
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
    if value not in list(choices):
        raise InputError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")
