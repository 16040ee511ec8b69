"""A decoder's sites, and the scoped hooks that read and edit them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from agents.protocol import Vector
from agents.sites import GROUPS, Placed, Seen, Site, require_fit, require_sites
from agents.vlm.devices import upload
from agents.vlm.prompts import Job, Tokens

Point = tuple[int, str]
"""Where a hook goes: a layer and a kind of site."""

Parts = dict[Point, list[tuple[str, slice]]]


@dataclass
class Tap:
    """One job's place in a forward pass.

    Rows count from the end of the sequence, as negative numbers, because some models drop early
    positions in their later layers.
    """

    edits: list[tuple[Placed, list[int]]]
    record: tuple[str, ...] = ()
    record_rows: int | list[int] = -1
    recorded: dict[str, Vector] = field(default_factory=dict)

    @classmethod
    def of(cls, job: Job, tokens: Tokens, row: Callable[[int], int]) -> "Tap":
        edits = [(placed, [row(i) for i in tokens.at(placed.tokens)]) for placed in job.edits]
        rows = [row(i) for i in tokens.at(job.record_at)]
        return cls(edits, job.record, rows if job.record_at in GROUPS else rows[0])


def follows_reply(placed: Placed) -> bool:
    """Whether an edit also applies to each token that the model writes."""
    return placed.tokens.endswith(("last", "question", "all"))


@dataclass
class _Work:
    """All that happens at one point, in this order."""

    shifts: list[tuple[Tensor, list[int]]] = field(default_factory=list)
    writes: list[tuple[Placed, list[int], Seen]] = field(default_factory=list)
    reads: list[tuple[Placed, list[int], Seen]] = field(default_factory=list)
    records: list[Tap] = field(default_factory=list)
    recorded: Tensor | None = None


def _on(device: torch.device, seen: Seen) -> Seen:
    """What an edit read, on the device of the layer that it writes to."""
    if all(one.device == device for one in seen.values()):
        return seen
    moved = Seen()
    moved.update((name, one.to(device)) for name, one in seen.items())
    return moved


class Taps:
    """The sites of a stack of decoder layers.

    `head.L.H` is head H's part of the input to layer L's output projection, `attn_out.L.H` is the
    H-th equal slice of that projection's output, and `residual.L` is the layer's output.
    """

    def __init__(self, layers: Sequence[Any], heads: Sequence[int]) -> None:
        self.sites: dict[str, Site] = {}
        self._layers = layers
        self._widths: dict[Point, int] = {}
        for layer, (module, count) in enumerate(zip(layers, heads, strict=True)):
            projection = module.self_attn.o_proj
            self._add(layer, "head", projection.in_features, count)
            self._add(layer, "attn_out", projection.out_features, count)
            self._add(layer, "residual", projection.out_features, 1)
        self._parts = lru_cache(64)(self._find_parts)
        self._plan = lru_cache(512)(self._find_plan)

    def _add(self, layer: int, kind: str, width: int, count: int) -> None:
        self._widths[layer, kind] = width
        for index in range(count):
            name = f"{kind}.{layer}" if kind == "residual" else f"{kind}.{layer}.{index}"
            self.sites[name] = Site(name, kind, width // count, layer, index, tokens=True)

    def _find_parts(self, names: tuple[str, ...]) -> Parts:
        require_sites(self.sites, names)
        parts = defaultdict(list)
        for site in map(self.sites.__getitem__, names):
            columns = slice(site.index * site.width, (site.index + 1) * site.width)
            parts[site.layer, site.kind].append((site.name, columns))
        return dict(parts)

    def _find_plan(self, placed: Placed) -> tuple[Parts, Parts, dict[Point, Tensor] | None]:
        """Where an edit writes and reads, and for a fixed shift its full-width vectors."""
        edit = placed.edit
        require_fit(self.sites, edit)
        writes, reads = self._find_parts(tuple(edit.writes)), self._find_parts(tuple(edit.reads))
        shifts = getattr(edit, "shifts", None)
        if shifts is None:
            return writes, reads, None
        dense = {point: torch.zeros(self._widths[point]) for point in writes}
        for point, parts in writes.items():
            for name, columns in parts:
                dense[point][columns] = shifts[name]
        return writes, reads, dense

    def _schedule(self, taps: Sequence[Tap]) -> dict[Point, _Work]:
        work: dict[Point, _Work] = defaultdict(_Work)
        shifted: dict[Placed, list[int]] = defaultdict(list)
        for tap in taps:
            plans = [self._plan(placed) for placed, _ in tap.edits]
            # Shifts commute with each other, but not with other edits.
            only_shifts = all(dense is not None for _, _, dense in plans)
            for (placed, rows), (writes, reads, _) in zip(tap.edits, plans, strict=True):
                seen = Seen()
                if only_shifts:
                    shifted[placed] += rows
                    continue
                for point in writes:
                    work[point].writes.append((placed, rows, seen))
                for point in reads:
                    work[point].reads.append((placed, rows, seen))
            for point in self._parts(tap.record):
                work[point].records.append(tap)
        for placed, rows in shifted.items():
            for point, vector in (self._plan(placed)[2] or {}).items():
                work[point].shifts.append((vector, rows))
        return work

    def _apply(self, point: Point, work: _Work, tensor: Tensor) -> Tensor:
        """`tensor` is (1, tokens, width). It is never changed in place."""
        x = tensor[0]
        if work.shifts or work.writes:
            x = x.to(torch.float32, copy=True)
            if work.shifts:
                # Each vector goes to the device once, however many rows it is added to.
                vectors, rows = zip(*work.shifts, strict=True)
                which = np.repeat(np.arange(len(rows)), [len(one) for one in rows])
                added = upload(torch.stack(vectors), x.device)[upload(which, x.device)]
                x.index_add_(0, upload(np.concatenate(rows) + len(x), x.device), added)
            for placed, edited, seen in work.writes:
                z, seen = x[index := upload(edited, x.device)], _on(x.device, seen)
                for name, columns in self._plan(placed)[0][point]:
                    z[:, columns] = placed.edit(name, z[:, columns].clone(), seen)
                x[index] = z
            x = x.to(tensor.dtype)
        for placed, read, seen in work.reads:
            z = x[upload(read, x.device)].float()
            seen.update((name, z[:, columns]) for name, columns in self._plan(placed)[1][point])
        if work.records:
            recorded = np.hstack([tap.record_rows for tap in work.records])
            work.recorded = x[upload(recorded, x.device)].detach()
        return x[None]

    def _hook(self, stack: ExitStack, point: Point, change: Callable[[Tensor], Tensor]) -> None:
        def before(_: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
            return (change(args[0]), *args[1:])

        def after(module: nn.Module, _: Any, output: Any) -> Any:
            return before(module, output) if isinstance(output, tuple) else change(output)

        layer, kind = self._layers[point[0]], point[1]
        module = layer if kind == "residual" else layer.self_attn.o_proj
        if kind == "head":
            stack.enter_context(module.register_forward_pre_hook(before))
        else:
            stack.enter_context(module.register_forward_hook(after))

    @contextmanager
    def attached(self, taps: Sequence[Tap]) -> Iterator[None]:
        """Hooks for one forward pass. Afterwards each tap holds what it asked to record."""
        schedule = self._schedule(taps)
        with ExitStack() as stack:
            for point, work in schedule.items():
                self._hook(stack, point, partial(self._apply, point, work))
            yield
        for point, work in schedule.items():
            if work.recorded is not None:
                ends = np.cumsum([np.size(tap.record_rows) for tap in work.records])
                blocks = np.split(work.recorded.float().cpu().numpy(), ends[:-1])
                for tap, block in zip(work.records, blocks, strict=True):
                    z = block.reshape(*np.shape(tap.record_rows), -1).copy()
                    z.flags.writeable = False  # decisions are cached, and so shared
                    parts = self._parts(tap.record)[point]
                    tap.recorded.update((name, z[..., columns]) for name, columns in parts)

    def gradients(
        self, names: tuple[str, ...], objective: Callable[[], Tensor]
    ) -> dict[str, Vector]:
        """The gradient of `objective`, which runs the model, at the last token of each site."""
        parts = self._parts(names)
        zeros = {point: torch.zeros(self._widths[point], requires_grad=True) for point in parts}

        def nudge(point: Point, tensor: Tensor) -> Tensor:
            return torch.cat([tensor[:, :-1], tensor[:, -1:] + zeros[point].to(tensor)], dim=1)

        with ExitStack() as stack, torch.enable_grad():
            for point in parts:
                self._hook(stack, point, partial(nudge, point))
            slopes = torch.autograd.grad(objective(), list(zeros.values()))
        return {
            name: slope[columns].numpy()
            for point, slope in zip(parts, slopes, strict=True)
            for name, columns in parts[point]
        }
