"""All the edits of a pass that are of one kind, applied at a point in a fixed number of operations.

Each method `apply` changes `x`, which is (tokens, width) in float32, in place. Rows count from the
end of the sequence, as negative numbers.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, chain, pairwise

import numpy as np
import torch
from torch import Tensor

from agents.lm.devices import upload
from agents.lm.hook_points import Points
from agents.lm.stacked_edits import Table
from agents.sites import Edit, Seen


@dataclass
class Use:
    """The rows of each answer that an edit applies to. Over a pass, they count on from `first`."""

    answers: list[list[int]] = field(default_factory=list)
    first: int = 0


class Gates:
    """For each row under a gate: how far its reading lies above the threshold, and its gains."""

    def __init__(self, uses: Sequence[tuple[Table, Use]], device: torch.device) -> None:
        counts = [sum(map(len, use.answers)) for _, use in uses]
        for (_, use), first in zip(uses, accumulate(counts, initial=0), strict=False):
            use.first = first
        numbers = np.repeat(np.array([table.gate for table, _ in uses], np.float32), counts, axis=0)
        self._start, self._gains = upload(-numbers[:, 0], device), upload(numbers[:, 1:], device)
        self._excess = self._start

    def restart(self, _: Tensor) -> None:
        """Comes before a pass's first reading."""
        self._excess = self._start

    def read(self, which: Tensor, parts: Tensor) -> None:
        self._excess = self._excess.to(parts.device).index_add(0, which, parts.detach())

    def gains(self, which: Tensor) -> Tensor:
        """(rows, 1)."""
        above, below = self._gains.to(which.device)[which].unbind(1)
        return torch.where(self._excess.to(which.device)[which] > 0, above, below)[:, None]


class Batch:
    """Tables of one kind, joined. A cell is one entry of a table at one row."""

    def __init__(self, uses: Sequence[tuple[Table, Use]], gates: Gates | None) -> None:
        tables = [table for table, _ in uses]
        self.action, self._gates = tables[0].action, gates
        device = tables[0].values.device
        cells, entries, values = [], 0, 0
        for table, use in uses:
            count, length, _ = table.values.shape
            rows = np.fromiter(chain.from_iterable(use.answers), np.int64)
            picks = table.picks(list(map(len, use.answers)))
            edited = np.flatnonzero(picks >= 0)
            entry, token = np.repeat(np.arange(count), len(edited)), np.tile(edited, count)
            cells.append(
                [
                    table.points[entry],
                    rows[token],
                    table.slots[entry],
                    entries + entry,
                    values + entry * length + picks[token],
                    use.first + token,
                ]
            )
            entries, values = entries + count, values + count * length
        joined = np.concatenate(cells, axis=1)
        joined = joined[:, joined[0].astype(np.int16).argsort(kind="stable")]
        points, starts = np.unique(joined[0], return_index=True)
        self.spans = dict(zip(points.tolist(), pairwise([*starts, len(joined[0])]), strict=False))
        self._tensors = {
            device: (
                upload(np.ascontiguousarray(joined[1:]), device),
                torch.cat([table.flat for table in tables]),
                *map(torch.cat, zip(*(table.maps for table in tables), strict=True)),
            )
        }

    def apply(self, point: int, x: Tensor) -> None:
        if x.device not in self._tensors:
            first = next(iter(self._tensors.values()))
            self._tensors[x.device] = tuple(tensor.to(x.device) for tensor in first)
        cells, values, *maps = self._tensors[x.device]
        rows, slots, entries, picks, gated = cells[:, slice(*self.spans[point])].unbind()
        if self.action in ("add", "read", "gate"):
            return self._whole(x, rows, values[picks, : x.shape[1]], gated)
        sites = x.view(len(x), -1, values.shape[1])
        edited = values[picks]
        if maps:
            z, (bases, outlets) = sites[rows, slots], maps
            way = ((edited - z)[:, None] * bases[entries]).sum(-1, keepdim=True)
            way = way.norm(dim=1, keepdim=True) if self.action == "push" else way
            edited = z + (way * outlets[entries]).sum(1)
        sites[rows, slots] = edited
        return None

    def _whole(self, x: Tensor, rows: Tensor, vectors: Tensor, gated: Tensor) -> None:
        if self._gates is None or self.action == "add":
            x.index_add_(0, rows + len(x), vectors)
        elif self.action == "gate":
            x.index_add_(0, rows + len(x), self._gates.gains(gated) * vectors)
        else:
            self._gates.read(gated, (x[rows] * vectors).sum(-1))


class Calls:
    """An edit that can only be called, for answers that have the same number of rows.

    It is called once for each site. Under `vmap` it still sees a single answer's (tokens, width),
    so one that mixes tokens does not mix answers. An edit with a method `side_by_side(sites, z)`
    gets one call of that instead, wherever it writes all the sites of a point.
    """

    def __init__(self, edit: Edit, answers: list[list[int]], points: Points) -> None:
        self._edit, self._rows = edit, np.array(answers, np.int64)
        self.writes, self.reads = points.grouped(edit.writes), points.grouped(edit.reads)
        self._read: dict[int, Tensor] = {}
        self._together = len(answers) > 1

    def read(self, point: int, x: Tensor) -> None:
        self._read[point] = x[upload(self._rows, x.device)].float()

    def apply(self, point: int, x: Tensor) -> None:
        rows, edited = upload(self._rows, x.device), partial(self._edited, point)
        given = x[rows], *(z.to(x.device) for z in self._read.values())
        if self._together:
            with suppress(RuntimeError):  # vmap refuses an edit that branches on its values
                x[rows] = torch.vmap(edited)(*given)
                return
            self._together = False
        x[rows] = torch.stack([edited(*answer) for answer in zip(*given, strict=True)])

    def _edited(self, point: int, z: Tensor, *read: Tensor) -> Tensor:
        sites = sorted(self.writes[point], key=lambda site: site.index)
        if hasattr(self._edit, "side_by_side") and len(sites) * sites[0].width == z.shape[1]:
            edited: Tensor = self._edit.side_by_side([site.name for site in sites], z)
            return edited
        seen = Seen()
        for earlier, values in zip(self._read, read, strict=True):
            parts = values.split(self.reads[earlier][0].width, dim=1)
            seen.update((site.name, parts[site.index]) for site in self.reads[earlier])
        z = z.clone()
        for site in self.writes[point]:
            z[:, site.columns] = self._edit(site.name, z[:, site.columns].clone(), seen)
        return z
