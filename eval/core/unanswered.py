"""Questions that got no answer, counted by cause. None of them is scored as an answer."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from agents.protocol import FAULTS
from relay_runs.folder import Row

if TYPE_CHECKING:
    import pandas as pd

TALLIED = ("replies", "unanswered", *FAULTS)


def fault_of(row: Mapping[str, Any]) -> str | None:
    """Why a decision has no answer, if it has none. The first release kept only `parsed`."""
    return row.get("fault") or (None if row.get("parsed", True) else "unparsed")


def counted(rows: Iterable[Row]) -> Counter[str]:
    """How many of these decisions have each of the FAULTS."""
    return Counter(filter(None, map(fault_of, rows)))


def sentence(counts: Mapping[str, int], total: int) -> str:
    """Says how many of `total` questions got no answer, and why. `counts` may hold other keys."""
    causes = {words: counts[fault] for fault, words in FAULTS.items() if counts.get(fault)}
    listed = ", ".join(f"{count:,} {words}" for words, count in causes.items())
    return f"{sum(causes.values()):,} of {total:,} questions got no answer ({listed})."


def episode_warnings(figures: Iterable[Mapping[str, Any]]) -> list[str]:
    """From the `tally` of each condition: a warning, if any episode was left out."""
    counts = sum(
        (Counter({name: tallied[name] for name in TALLIED}) for tallied in figures), Counter[str]()
    )
    warning = (
        f"{sentence(counts, counts['replies'])} The {counts['unanswered']:,} episodes with such a "
        "question are left out of every figure, and the rest may be no fair sample."
    )
    return [warning] * bool(counts["unanswered"])


def tally(episodes: "pd.DataFrame") -> dict[str, int]:
    """The sums over an `episode_table`: its replies, its unanswered episodes, and each fault."""
    return {name: int(episodes[name].sum()) for name in TALLIED}
