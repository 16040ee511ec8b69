"""An option's limits stand once, on its field. The check and the line in `--help` follow."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import tyro

from relay_env.errors import InputError, require_choice, require_int


@dataclass(frozen=True)
class Bounds:
    """The numbers from `low`, or with `above` those beyond it, up to any `high`."""

    low: int
    high: int | None
    above: bool

    def __str__(self) -> str:
        lowest = f"{'above' if self.above else 'at least'} {self.low:,}"
        if self.high is None:
            return lowest
        return (
            f"{lowest} and at most {self.high:,}"
            if self.above
            else f"from {self.low:,} to {self.high:,}"
        )

    def __call__(self, default: str) -> str:
        """What follows the option's meaning in `--help`."""
        return f"({self}; default: {default})"

    def require(self, name: str, value: Any, whole: bool) -> None:
        """Refuse a value outside them."""
        if whole:
            require_int(name, value, self.low + self.above, self.high)
            return
        finite = isinstance(value, Real) and math.isfinite(value)
        too_high = finite and self.high is not None and value > self.high
        if not finite or too_high or value < self.low or (self.above and value == self.low):
            raise InputError(f"{name} must be a finite number, {self}, not {value!r}")


def within(low: int, high: int | None = None, *, above: bool = False) -> Any:
    """For a field of a `Checked` class, as in `pairs: Annotated[int, within(8, 1000)]`.

    In a tuple, each value is held to them.
    """
    return tyro.conf.arg(help_behavior_hint=Bounds(low, high, above))


Count = Annotated[int, within(1)]
OptionalCount = Annotated[int | None, within(1)]
LearningRate = Annotated[float, within(0, 1, above=True)]


class Checked:
    """A dataclass of options that refuses a value outside a field's `within` or `Literal`."""

    def __post_init__(self) -> None:
        kind: type = type(self)
        for name, (bounds, kinds, choices) in limits_of(kind).items():
            given = getattr(self, name)
            for value in given if isinstance(given, tuple | list) else [given]:
                if value is None and type(None) in kinds:
                    continue
                if bounds:
                    bounds.require(name, value, whole=int in kinds)
                if choices:
                    require_choice(name, value, choices)


@cache
def limits_of(kind: Any) -> dict[str, tuple[Bounds | None, list[Any], list[Any]]]:
    """For each field that has limits: its bounds, the parts of its type, and its choices."""
    limits = {}
    for name, hint in get_type_hints(kind, include_extras=True).items():
        parts = list(_parts(hint))
        hints = (getattr(part, "help_behavior_hint", None) for part in parts)
        bounds = next((hint for hint in hints if isinstance(hint, Bounds)), None)
        choices = [word for part in parts if get_origin(part) is Literal for word in get_args(part)]
        if bounds or choices:
            limits[name] = bounds, parts, choices
    return limits


def _parts(hint: Any) -> Iterator[Any]:
    yield hint
    for inner in get_args(hint):
        yield from _parts(inner)
