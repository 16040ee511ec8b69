"""Resumable work. A study cuts its work into units, and a unit that is done is never redone."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from relay_runs.folder import Row, Run
from relay_runs.progress import progress

Unit = TypeVar("Unit")


def fill(
    run: Run,
    description: str,
    units: Sequence[Unit],
    rows_of: Callable[[Sequence[Unit]], Iterable[Row]],
    *,
    key: Sequence[str],
    keys_of: Callable[[Unit], Iterable[tuple[Any, ...]]],
    batch_size: int = 1,
    table: str = "rows",
    needed: bool = False,
) -> None:
    """Give `table` every unit's rows. `rows_of` makes those of a batch of units.

    The fields `key` name a row, and `keys_of` lists their values in the rows of one unit. Set
    `needed` if the study goes on to read these rows; otherwise only its report may.
    """
    done = {tuple(row.get(name) for name in key) for row in run.rows(table)}
    left = [unit for unit in units if not done.issuperset(keys_of(unit))]
    with progress(description, len(units), len(units) - len(left)) as advance:
        for first in range(0, len(left), batch_size):
            rows = rows_of(batch := left[first : first + batch_size])
            run.append((r for r in rows if tuple(r.get(name) for name in key) not in done), table)
            advance(len(batch))


def produce(
    run: Run,
    description: str,
    units: Mapping[Path, Unit],
    make: Callable[[Sequence[Unit]], None],
    *,
    batch_size: int = 1,
) -> None:
    """Afterwards every path exists. `make` writes those of a batch of units, each one last."""
    left = [unit for path, unit in units.items() if not path.exists()]
    with progress(description, len(units), len(units) - len(left)) as advance:
        for first in range(0, len(left), batch_size):
            make(batch := left[first : first + batch_size])
            advance(len(batch))
