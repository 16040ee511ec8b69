"""Figures in words."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from relay_runs.cells import Number, percent


def direction(estimate: Mapping[str, Any], level: float = 0, p: float = 0) -> int:
    """+1 if the whole interval lies above `level`, -1 if below, and otherwise 0.

    It is also 0 if the estimate's test gave a `p` of 0.05 or more.
    """
    low, high = estimate["low"], estimate["high"]
    return 0 if low is None or high is None or p >= 0.05 else int(low > level) - int(high < level)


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
