"""A decoder's sites, and the scoped hooks that read and edit them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from agents.lm.bounded_cache import Store
from agents.lm.decoder_parts import output_projection, sublayers, widths
from agents.lm.hook_points import Points
from agents.lm.hook_schedule import Recording, Selection, scheduled
from agents.lm.prompts import Job, Tokens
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

    edits: list[tuple[Placed, list[int]]]
    record: tuple[str, ...] = ()
    record_rows: int | list[int] = -1
    recorded: Mapping[str, Vector] = field(default_factory=dict)

    @classmethod
    def of(cls, job: Job, tokens: Tokens, row: Callable[[int], int], written: int = 0) -> "Tap":
        """The tokens of a stem, and the `written` ones after them, are edited one by one."""
        edits = [(placed, [row(i) for i in tokens.at(placed.tokens)]) for placed in job.edits]
        reply = range(tokens.last + 1, len(tokens.ids) + written)
        edits += [(p, [row(i)]) for p in job.edits if follows_reply(p) for i in reply]
        rows = [row(i) for i in tokens.at(job.record_at)]
        return cls(edits, job.record, rows[0] if parse_tokens(job.record_at).is_single else rows)


def follows_reply(placed: Placed) -> bool:
    """Whether an edit also applies to each token that the model writes."""
    return parse_tokens(placed.tokens).follows_reply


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
    def attached(self, taps: Sequence[Tap], batched: bool = True) -> Iterator[None]:
        """Hooks for one forward pass. Afterwards each tap holds what it asked to record.

        Unless `batched`, every edit is simply called.
        """
        tables = self._tables if batched else self._require_fit
        schedule = scheduled((tap.edits for tap in taps), tables, self._points)
        alike = defaultdict(list)
        for tap in taps:
            if tap.record:
                alike[tap.record].append(tap)
        recordings = []
        for selection, own in zip(map(self._selection, alike), alike.values(), strict=True):
            recordings.append(Recording(selection, [tap.record_rows for tap in own]))
            for point in selection.points:
                schedule[point].reads.append(recordings[-1].read)
        with ExitStack() as stack:
            for point, work in schedule.items():
                self._hook(stack, point, work)
            yield
        for recording, own in zip(recordings, alike.values(), strict=True):
            for tap, recorded in zip(own, recording.answers(), strict=True):
                tap.recorded = recorded

    def gradients(
        self, names: tuple[str, ...], objective: Callable[[], Tensor]
    ) -> dict[str, Vector]:
        """The gradient of `objective`, which runs the model, at the last token of each site."""
        parts, widths = self._points.grouped(names), self._points.widths
        zeros = {point: torch.zeros(widths[point], requires_grad=True) for point in parts}

        def nudge(point: int, tensor: Tensor) -> Tensor:
            return torch.cat([tensor[:, :-1], tensor[:, -1:] + zeros[point].to(tensor)], dim=1)

        with ExitStack() as stack, torch.enable_grad():
            for point in parts:
                self._hook(stack, point, partial(nudge, point))
            slopes = torch.autograd.grad(objective(), list(zeros.values()))
        return {
            site.name: slope.numpy()[site.columns]
            for point, slope in zip(parts, slopes, strict=True)
            for site in parts[point]
        }
