"""Figures in words."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from eval.core.statistics import direction
from relay_runs.cells import Number, number, percent


def significant(change: Mapping[str, Any], p: float) -> int:
    """+1 for a rise and -1 for a fall, if both the interval and the test's `p` show it; else 0."""
    return direction(change) if p < 0.05 else 0


def yes_or_no(*shown: bool) -> str:
    """How an answer begins, from whether each of its parts was shown."""
    return "Yes" if all(shown) else "In part" if any(shown) else "No, not that this run shows"


def and_(parts: Sequence[str]) -> str:
    """Such as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def listed(names: Sequence[str], most: int = 6) -> str:
    """The first names in quotes, and how many more there are."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(f"'{name}'" for name in names[:most]) + more


def span(figures: Iterable[Any], cell: Any = percent) -> str:
    """The lowest and the highest of some numbers or estimates, as `cell` shows them."""
    shown: list[Number] = [cell(figure) for figure in figures]
    values = [figure.value for figure in shown if figure.value is not None]
    ends = (min(values, default=None), max(values, default=None))
    return " to ".join(dict.fromkeys(str(cell(end)) for end in ends))


def slashed(shares: Iterable[float | None]) -> str:
    """In per cent, such as 100/0/-/50."""
    return "/".join(str(number(share, ".0f", scale=100)) for share in shares)
