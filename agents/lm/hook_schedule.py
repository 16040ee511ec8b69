"""What happens at each point of one forward pass: the edits in their order, then the records."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from agents.lm.batched_edits import Batch, Calls, Gates, Use
from agents.lm.devices import download, upload
from agents.lm.hook_points import Ints, Points
from agents.lm.stacked_edits import Table
from agents.sites import Placed
from relay_runs.columns import Columns, Layout

Edits = Sequence[tuple[Placed, list[int]]]
"""One answer's edits in order, each with its rows."""


@dataclass
class Work:
    """`writes` change a float32 copy of the point's tensor, and `reads` then see the result."""

    writes: list[Callable[[Tensor], None]] = field(default_factory=list)
    reads: list[Callable[[Tensor], None]] = field(default_factory=list)

    def __call__(self, tensor: Tensor) -> Tensor:
        """`tensor` is (1, tokens, width). It is never changed in place."""
        x = tensor[0]
        if self.writes:
            x = x.to(torch.float32, copy=True)
            for write in self.writes:
                write(x)
            x = x.to(tensor.dtype)
        for read in self.reads:
            read(x)
        return x[None] if self.writes else tensor


def scheduled(
    answers: Iterable[Edits], tables_of: Callable[[Placed], list[Table] | None], points: Points
) -> defaultdict[int, Work]:
    """Stage k holds every answer's k-th edit. Shifts commute, so a run of them is one stage."""
    stages: dict[int, dict[Placed, Use]] = defaultdict(lambda: defaultdict(Use))
    tables: dict[Placed, list[Table] | None] = {}
    for edits in answers:
        stage, shifted = -1, False
        for placed, rows in edits:
            if placed not in tables:
                tables[placed] = tables_of(placed)
            shifts = any(table.action == "add" for table in tables[placed] or ())
            stage, shifted = stage + (not (shifts and shifted)), shifts
            if rows:
                stages[stage][placed].answers.append(rows)
    work: defaultdict[int, Work] = defaultdict(Work)
    for stage in sorted(stages):
        uses = stages[stage].items()
        _batch([(table, use) for placed, use in uses for table in tables[placed] or ()], work)
        for placed, use in uses:
            if tables[placed] is None:
                _call(placed, use, points, work)
    return work


def _batch(uses: list[tuple[Table, Use]], work: defaultdict[int, Work]) -> None:
    gated = [(table, use) for table, use in uses if table.action == "gate"]
    gates = Gates(gated, gated[0][0].values.device) if gated else None
    if gates:  # a schedule serves many passes while replies are written
        first = min(int(table.points.min()) for table, _ in uses if table.action == "read")
        work[first].reads.append(gates.restart)
    kinds = defaultdict(list)
    for table, use in uses:
        kinds[table.kind].append((table, use))
    for batch in (Batch(alike, gates) for alike in kinds.values()):
        for point in batch.spans:
            steps = work[point].reads if batch.action == "read" else work[point].writes
            steps.append(partial(batch.apply, point))


def _call(placed: Placed, use: Use, points: Points, work: defaultdict[int, Work]) -> None:
    by_count = defaultdict(list)
    for rows in use.answers:
        by_count[len(rows)].append(rows)
    for calls in (Calls(placed.edit, answers, points) for answers in by_count.values()):
        for point in calls.writes:
            work[point].writes.append(partial(calls.apply, point))
        for point in calls.reads:
            work[point].reads.append(partial(calls.read, point))


class Selection:
    """Some sites to record: their `points`, and their `columns` among those points side by side."""

    def __init__(self, points: Points, names: tuple[str, ...]) -> None:
        self.points = list(points.grouped(names))
        self.layout = Layout({name: points.sites[name].width for name in names})
        edges = np.cumsum([0, *(points.widths[point] for point in self.points)])
        columns = points.columns(self.layout.names, dict(zip(self.points, edges, strict=False)))
        self.columns: Ints | None = None if np.array_equal(columns, range(edges[-1])) else columns


class Recording:
    """The same sites in many answers. They leave the device in one copy, for which nobody waits."""

    def __init__(self, selection: Selection, rows: Sequence[int | list[int]]) -> None:
        self.selection, self._rows = selection, rows
        flat = chain.from_iterable([one] if isinstance(one, int) else one for one in rows)
        self._index = torch.from_numpy(np.fromiter(flat, np.int64))
        self._parts: list[Tensor] = []
        self._answers: list[Columns] = []

    def read(self, x: Tensor) -> None:
        self._index = upload(self._index, x.device)
        self._parts.append(x.detach()[self._index])

    def download(self) -> None:
        """Start the copy, once the pass has been launched."""
        device, columns = self._index.device, self.selection.columns
        whole = torch.cat([part.to(device) for part in self._parts], dim=1)
        whole = whole if columns is None else whole[:, upload(columns, device)]
        self._arrived, self._parts = download(whole.float()), []

    def answer(self, number: int) -> Columns:
        """Each has an array of its own: decisions are cached one by one, and shared."""
        if not self._answers:
            table, start = self._arrived(), 0
            for rows in self._rows:
                end = start + (1 if isinstance(rows, int) else len(rows))
                array = table[start if isinstance(rows, int) else slice(start, end)].copy()
                array.flags.writeable, start = False, end
                self._answers.append(Columns(array, self.selection.layout))
            del self._arrived
        return self._answers[number]
