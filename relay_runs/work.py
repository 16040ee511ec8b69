"""Resumable work. A study cuts its work into units, and a unit that is done is never redone.

Shards share out the batches of units here, so a study need not know of them.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from relay_runs.files import is_there
from relay_runs.folder import Run
from relay_runs.ledger import Key, Row, key_of
from relay_runs.progress import progress
from relay_runs.shards import Shard, claim_file, claimed, current_shard

Unit = TypeVar("Unit")


@dataclass(frozen=True)
class _Stage:
    """Units by number. `left` picks those that are not done, and `claim` gives a batch's lock."""

    description: str
    batches: Sequence[range]
    left: Callable[[Iterable[int]], list[int]]
    do: Callable[[Sequence[int]], None]
    claim: Callable[[range], Path]


def fill(
    run: Run,
    description: str,
    units: Sequence[Unit],
    rows_of: Callable[[Sequence[Unit]], Iterable[Row]],
    *,
    key: Sequence[str],
    keys_of: Callable[[Unit], Iterable[Key]],
    batch_size: int = 1,
    table: str | Callable[[Key], str] = "rows",
    needed: bool = False,
    again: Callable[[Unit], bool] = lambda _: False,
) -> None:
    """Give `table` every unit's rows. `rows_of` makes those of a batch of units.

    The fields `key` name a row, and `keys_of` lists their values in the rows of one unit, in the
    table's order. `table` may be a function of those values. Set `needed` if the study goes on to
    read these rows; otherwise only its report may. A unit of which `again` is true is done even
    if its rows are there.
    """
    fields, keys = tuple(key), [list(keys_of(unit)) for unit in units]
    table_of = table if callable(table) else lambda _: table
    planned = _by_table((row_key for row_keys in keys for row_key in row_keys), table_of)
    ledgers = {name: run.ledger(name) for name in planned}
    for name, ledger in ledgers.items():
        ledger.require_unique(fields, planned[name])

    def left(numbers: Iterable[int]) -> list[int]:
        there = {name: ledger.present(fields) for name, ledger in ledgers.items()}
        return [
            n
            for n in numbers
            if any(row_key not in there[table_of(row_key)] for row_key in keys[n])
            or again(units[n])
        ]

    def do(numbers: Sequence[int]) -> None:
        made = list(rows_of([units[n] for n in numbers]))
        rows = {key_of(row, fields): row for row in made}
        wanted = [row_key for n in numbers for row_key in keys[n]]
        there = {name: ledger.present(fields) for name, ledger in ledgers.items()}
        lacking = [
            row_key
            for row_key in wanted
            if row_key not in rows and row_key not in there[table_of(row_key)]
        ]
        if odd := lacking or rows.keys() - wanted:
            raise ValueError(f"{description}: rows_of and keys_of disagree on {next(iter(odd))}")
        if len(rows) < len(made):
            raise ValueError(f"{description}: two rows agree in {', '.join(fields)}")
        for name, row_keys in _by_table(
            (row_key for row_key in wanted if row_key in rows), table_of
        ).items():
            ledgers[name].add(fields, {row_key: rows[row_key] for row_key in row_keys})

    def claim(batch: range) -> Path:
        return claim_file(run.path, (description, [keys[n][:1] for n in batch]))

    stage = _Stage(description, _batches(len(units), batch_size), left, do, claim)
    if shard := current_shard():
        busy = _do_share(stage, shard, shard.deal(len(stage.batches)), needed)
        for ledger in ledgers.values():
            shard.awaited[ledger.file] += busy
    else:
        _do_all(stage)
    for name, ledger in ledgers.items():
        ledger.plan(fields, planned[name])


def produce(
    run: Run,
    description: str,
    units: Mapping[Path, Unit],
    make: Callable[[Sequence[Unit]], None],
    *,
    batch_size: int = 1,
) -> None:
    """Afterwards every path exists. `make` writes those of a batch of units, each one last."""
    paths = list(units)
    stage = _Stage(
        description,
        _batches(len(paths), batch_size),
        lambda numbers: [n for n in numbers if not is_there(paths[n])],
        lambda numbers: make([units[paths[n]] for n in numbers]),
        lambda batch: claim_file(run.path, os.path.relpath(paths[batch[0]], run.path)),
    )
    if shard := current_shard():
        # `deal` is not advanced, as a study may skip this call once it has what follows.
        _do_share(stage, shard, [k % shard.count for k in range(len(stage.batches))], needed=True)
    else:
        _do_all(stage)


def _by_table(keys: Iterable[Key], table_of: Callable[[Key], str]) -> dict[str, list[Key]]:
    by_table = defaultdict(list)
    for row_key in keys:
        by_table[table_of(row_key)].append(row_key)
    return by_table


def _batches(count: int, size: int) -> list[range]:
    """They do not depend on what is done, so shards and resumed runs group units alike."""
    return [range(first, min(first + size, count)) for first in range(0, count, size)]


def _undone(stage: _Stage, batches: Sequence[range]) -> dict[range, list[int]]:
    left = set(stage.left(n for batch in batches for n in batch))
    return {batch: numbers for batch in batches if (numbers := [n for n in batch if n in left])}


def _do_all(stage: _Stage) -> None:
    undone, total = _undone(stage, stage.batches), sum(map(len, stage.batches))
    with progress(stage.description, total, total - sum(map(len, undone.values()))) as advance:
        for numbers in undone.values():
            stage.do(numbers)
            advance(len(numbers))


def _do_share(stage: _Stage, shard: Shard, dealt: Sequence[int], needed: bool) -> list[Path]:
    """Do the shard's own batches, then help. Returns the claims that others were holding."""
    if undone := _undone(stage, stage.batches):
        shard.report_demand(len(undone))
    owners = dict(zip(stage.batches, dealt, strict=True))
    share = [batch for batch, owner in owners.items() if owner == shard.index]
    busy = _attempt(stage, f"shard {shard.name}", share, wait=False)
    helped = {owner for owner in set(dealt) - {shard.index} if needed or shard.has_started(owner)}
    # Their owners work from the front.
    others = [batch for batch in reversed(owners) if owners[batch] in helped]
    busy += _attempt(stage, f"shard {shard.name} helping", others, wait=False)
    if needed:
        busy = _attempt(stage, f"shard {shard.name} waiting", busy, wait=True)
    return [stage.claim(batch) for batch in busy]


def _attempt(stage: _Stage, who: str, batches: Sequence[range], wait: bool) -> list[range]:
    """Do each batch that is free, and return those that were not."""
    undone, busy = _undone(stage, batches), []
    with progress(f"{stage.description}, {who}", sum(map(len, undone.values()))) as advance:
        for batch, numbers in undone.items():
            with claimed(stage.claim(batch), wait=wait) as ours:
                if not ours:
                    busy.append(batch)
                    continue
                if left := stage.left(numbers):
                    stage.do(left)
            advance(len(numbers))
    return busy
