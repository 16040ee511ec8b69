"""A decoder's sites, and the scoped hooks that read and edit them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from agents.lm.bounded_cache import Store
from agents.lm.decoder_parts import output_projection, sublayers, widths
from agents.lm.hook_points import Points
from agents.lm.hook_schedule import Recording, Selection, Work, scheduled
from agents.lm.prompts import Job, Placement, Tokens, follows_reply
from agents.lm.stacked_edits import Table, tables_of
from agents.protocol import Vector
from agents.sites import Placed, Site, require_fit
from agents.token_choices import parse_tokens

_TABLE_BYTES, _EDIT_BYTES = 2**28, 2**19  # the second allows for the edit that a key keeps alive


@dataclass
class Tap:
    """One job's place in a forward pass.

    Rows count from the end of the sequence, as negative numbers, because some models drop early
    positions in their later layers.
    """

    edits: list[Placement]
    record: tuple[str, ...] = ()
    record_rows: int | list[int] = -1
    records: Callable[[], Mapping[str, Vector]] = dict
    """After the pass, gives what it asked to record."""

    @classmethod
    def of(cls, job: Job, tokens: Tokens, start: int, shift: int, written: int = 0) -> "Tap":
        """For a pass that holds the prompt from token `start` on, and `written` tokens after it.

        Token i lies in row `i + shift`.
        """
        edits = [
            (placed, [index + shift for index in indices])
            for placed, indices in job.placements(tokens, written)
            if indices and indices[0] >= start
        ]
        rows = [index + shift for index in tokens.at(job.record_at)]
        return cls(edits, job.record, rows[0] if parse_tokens(job.record_at).is_single else rows)

    @classmethod
    def of_written(cls, job: Job, row: int) -> "Tap":
        """For a pass that holds only the latest token of the job's reply."""
        return cls([(placed, [row]) for placed in job.edits if follows_reply(placed)])

    @property
    def first_row(self) -> int:
        """The earliest that is edited or recorded."""
        return int(np.hstack([self.record_rows, *(rows for _, rows in self.edits)]).min())


class Taps:
    """The sites of a stack of decoder layers.

    `head.L.H` is head H's part of the input to layer L's output projection, and `attn_out.L.H` is
    the H-th equal slice of that projection's output. A layer without softmax attention has neither.
    `attention.L` and `mlp.L` are what the layer adds to the residual stream, and `residual.L` is
    the layer's output.
    """

    def __init__(self, layers: Sequence[Any], heads: Sequence[int]) -> None:
        self.sites: dict[str, Site] = {}
        self._modules: dict[tuple[int, str], Any] = {}
        self._projections = [output_projection(layer) for layer in layers]
        _, hidden = widths(next(filter(None, self._projections)))
        for layer, (projection, count) in enumerate(zip(self._projections, heads, strict=True)):
            if count:
                self._add(layer, "head", projection, widths(projection)[0], count)
                self._add(layer, "attn_out", projection, hidden, count)
            for kind, module in {**sublayers(layers[layer]), "residual": layers[layer]}.items():
                self._add(layer, kind, module, hidden)
        self._points = Points(self.sites)
        self._selection = lru_cache(64)(partial(Selection, self._points))
        self._kept: Store[list[Table]] = Store(_TABLE_BYTES)
        self._require_fit = lru_cache(512)(lambda placed: require_fit(self.sites, placed.edit))
        self._schedule: Mapping[int, Work] = {}
        self._standing: tuple[ExitStack, set[int]] | None = None

    def _add(self, layer: int, kind: str, module: Any, width: int, heads: int = 0) -> None:
        """One site for each of the `heads`, or else one for the whole tensor."""
        self._modules[layer, kind] = module
        names = [f"{kind}.{layer}.{head}" for head in range(heads)] or [f"{kind}.{layer}"]
        for index, name in enumerate(names):
            self.sites[name] = Site(name, kind, width // len(names), layer, index, tokens=True)

    def _tables(self, placed: Placed) -> list[Table] | None:
        self._require_fit(placed)
        if (tables := self._kept.get(placed)) is not None and not torch.is_grad_enabled():
            return tables
        device = next(filter(None, self._projections)).weight.device
        tables = tables_of(placed.edit, self._points, device)
        if tables and not torch.is_grad_enabled():  # while learning, an edit's tensors change
            size = sum(part.nbytes for table in tables for part in (table.values, *table.maps))
            self._kept.put(placed, tables, _EDIT_BYTES + size)
        return tables

    def _hook(self, stack: ExitStack, point: int, change: Callable[[Tensor], Tensor]) -> None:
        def before(_: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
            return (change(args[0]), *args[1:])

        def after(module: nn.Module, _: Any, output: Any) -> Any:
            return before(module, output) if isinstance(output, tuple) else change(output)

        layer, kind = self._points.places[point]
        module = self._modules[layer, kind]
        if kind == "head":
            stack.enter_context(module.register_forward_pre_hook(before))
        else:
            stack.enter_context(module.register_forward_hook(after))

    @contextmanager
    def standing(self) -> Iterator[None]:
        """Inside, a point is hooked once, and `attached` only swaps the work behind the hooks."""
        with ExitStack() as stack:
            if self._standing is None:
                self._standing = stack, set()
                stack.callback(setattr, self, "_standing", None)
            yield

    @contextmanager
    def attached(self, taps: Sequence[Tap], batched: bool = True) -> Iterator[None]:
        """Edits for every forward pass inside, or records for one. Then each tap has its `records`.

        Unless `batched`, every edit is simply called.
        """
        tables = self._tables if batched else self._require_fit
        schedule = scheduled((tap.edits for tap in taps), tables, self._points)
        by_identity = defaultdict(list)  # a reader's sites are too many to hash for each tap
        for tap in taps:
            by_identity[id(tap.record)].append(tap)
        alike: dict[tuple[str, ...], list[Tap]] = defaultdict(list)
        for group in by_identity.values():
            alike[group[0].record] += group
        recordings = []
        for names, group in alike.items():
            if names:
                recording = Recording(self._selection(names), [tap.record_rows for tap in group])
                recordings.append((recording, group))
                for point in recording.selection.points:
                    schedule[point].reads.append(recording.read)
        with self.standing():
            assert self._standing
            stack, hooked = self._standing
            for point in schedule.keys() - hooked:
                self._hook(stack, point, partial(self._work_at, point))
                hooked.add(point)
            self._schedule = schedule
            try:
                yield
            finally:
                self._schedule = {}
        for recording, group in recordings:
            recording.download()
            for number, tap in enumerate(group):
                tap.records = partial(recording.answer, number)

    def _work_at(self, point: int, tensor: Tensor) -> Tensor:
        return self._schedule[point](tensor) if point in self._schedule else tensor

    def gradients(
        self, names: tuple[str, ...], objective: Callable[[], Tensor], token: int
    ) -> dict[str, Vector]:
        """The gradient of `objective`, which runs the model, at the index `token` of each site."""
        parts, widths = self._points.grouped(names), self._points.widths
        zeros = {point: torch.zeros(widths[point], requires_grad=True) for point in parts}

        def nudge(point: int, tensor: Tensor) -> Tensor:
            row = min(token, tensor.shape[1] - 1)  # a late layer may see the last token alone
            nudged = tensor[:, row : row + 1] + zeros[point].to(tensor)
            return torch.cat([tensor[:, :row], nudged, tensor[:, row + 1 :]], dim=1)

        with ExitStack() as stack, torch.enable_grad():
            for point in parts:
                self._hook(stack, point, partial(nudge, point))
            slopes = torch.autograd.grad(objective(), list(zeros.values()))
        return {
            site.name: slope.numpy()[site.columns]
            for point, slope in zip(parts, slopes, strict=True)
            for site in parts[point]
        }
