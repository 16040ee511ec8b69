"""Rows as a pandas DataFrame. Nothing else reads meaning out of a condition's name."""

import re
from collections.abc import Iterable

import pandas as pd

from relay_runs.ledger import Row

# Rows of the first release lack their condition's fields, which its name alone held.
_RELEASED_NAMES = re.compile(
    r"(?P<edit>add|random|other sites|offset|remove|bridge)"
    r"(?: (?P<alpha>[-+]?\d[\d.]*(?:e[-+]\d+)?))?(?: #(?P<draw>\d+))?"
    r"|(?P<tokens>last|vision) (?P<layer>\d+)"
)
_TYPES = {"edit": lambda text: text.replace(" ", "_"), "alpha": float, "draw": int, "layer": int}


def with_fields(row: Row) -> Row:
    """The row with its condition's fields, whichever release wrote it."""
    if "edit" in row or not (match := _RELEASED_NAMES.fullmatch(str(row.get("condition")))):
        return row
    named = {name: _TYPES.get(name, str)(text) for name, text in match.groupdict().items() if text}
    return named | row


def frame_of(rows: Iterable[Row], *columns: str) -> pd.DataFrame:
    """One line for each row. It has the `columns` even if no row has them."""
    frame = pd.DataFrame(map(with_fields, rows))
    return frame.assign(**{name: None for name in columns if name not in frame})
