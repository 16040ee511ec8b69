"""The cells of a report's tables. A number stays a number until a writer formats it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Figure = Mapping[str, Any] | float | None
"""A plain number, or an estimate with `value`, `low`, `high` and `n`."""
FEW = "\u2020"
_MARKS = {"all alike": "\u2021", "its divisor may be 0": "\u00a7"}
_FOOTNOTES = {
    FEW: "No interval, since there are too few independent samples.",
    "\u2021": "No interval, since all samples are alike.",
    "\u00a7": "No interval, since the divisor may be 0.",
}


@dataclass(frozen=True)
class Number:
    """A value, with its interval and a `control`'s value where it has them.

    `str` gives text such as `0.42 [0.35, 0.50]`, after multiplying by `scale`. A chart also
    marks the `samples` behind the value, such as each seed's. `why` says why an estimate has no
    interval, and its text then has the mark of one of the `footnotes`.
    """

    value: float | None
    low: float | None = None
    high: float | None = None
    n: int | None = None
    form: str = ".2f"
    scale: float = 1
    unit: str = ""
    control: float | None = None
    shows_n: bool = False
    samples: Sequence[float] = ()
    why: str = ""

    def _digits(self, value: float) -> str:
        return format(value * self.scale, self.form.replace(".", "z."))  # z: no negative zero

    def __str__(self) -> str:
        if self.value is None:
            return "-"
        text = self._digits(self.value) + self.unit
        if self.low is not None and self.high is not None:
            text += f" [{self._digits(self.low)}, {self._digits(self.high)}]"
        if self.n and self.low is None:
            text += _MARKS.get(self.why, FEW)
        if self.n and self.shows_n:
            text += f" (n = {self.n})"
        return text if self.control is None else f"{text} ({self._digits(self.control)}{self.unit})"


class Link(str):
    """Text that a page links to `address`. Elsewhere it is plain text."""

    address: str

    def to(self, address: str) -> "Link":
        self.address = address
        return self


class Quoted(str):
    """A user's or a model's own words, in which a page looks for none of its terms."""


Cell = Number | int | str | None
"""An estimate, a count, text, or nothing."""


def number(figure: Figure, form: str = ".2f", **style: Any) -> Number:
    given = dict(figure) if isinstance(figure, Mapping) else {"value": figure}
    if given.get("n") == 1:  # the exact interval of a rate would span nearly everything
        given |= {"low": None, "high": None}
    return Number(**given, form=form, **style)


def signed(figure: Figure, digits: int = 2, **style: Any) -> Number:
    return number(figure, f"+.{digits}f", **style)


def percent(figure: Figure, digits: int = 0, **style: Any) -> Number:
    return number(figure, f".{digits}f", scale=100, unit="%", **style)


def points(figure: Figure, digits: int = 1, **style: Any) -> Number:
    """A difference between two shares, in percentage points."""
    return signed(figure, digits, scale=100, **style)


def footnotes(texts: Iterable[str]) -> str:
    """What each mark means that stands on a figure in `texts`."""
    joined = "".join(texts)
    return " ".join(f"{mark} {meaning}" for mark, meaning in _FOOTNOTES.items() if mark in joined)


def text_of(cell: Cell) -> str:
    return "-" if cell is None else str(cell)
