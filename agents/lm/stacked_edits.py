"""An edit's tensors, stacked over its sites. It is done once for each edit."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from agents.forms import Addition, Gate, Projection, Replacement, form_of, matched
from agents.lm.devices import upload
from agents.lm.hook_points import Ints, Points
from agents.sites import Edit
from relay_env import InputError

Action = Literal["add", "read", "gate", "set", "project", "push"]


@dataclass(frozen=True)
class Table:
    """Entry i acts at the site numbered `slots[i]` of the point `points[i]`.

    `values` is (entries, tokens, width), and holds vectors, weights or targets. For `add`, `read`
    and `gate` an entry spans its whole point, and is padded to the widest one.
    """

    action: Action
    points: Ints
    slots: Ints
    values: Tensor
    maps: tuple[Tensor, ...] = ()
    """For `project` and `push`: the bases and the outlets, each (entries, rank, width)."""
    gate: tuple[float, ...] = ()
    """For `read` and `gate`: the threshold, and the gains above and below it."""
    last_only: bool = False

    @property
    def kind(self) -> tuple[object, ...]:
        """Tables of one kind can be joined."""
        return self.action, self.values.shape[-1], *(part.shape[1] for part in self.maps)

    @cached_property
    def flat(self) -> Tensor:
        return self.values.flatten(0, 1)

    def picks(self, counts: list[int]) -> Ints:
        """For answers with so many tokens each, the row of `values` for each token, or below 0."""
        length = self.values.shape[1]
        if self.last_only:
            return np.concatenate([np.arange(length - count, length) for count in counts])
        if length == 1:
            return np.zeros(sum(counts), np.int64)
        return np.concatenate([matched(np.arange(length), count) for count in counts])


def tables_of(edit: Edit, points: Points, device: torch.device) -> list[Table] | None:
    """None for an edit that can only be called."""
    form = form_of(edit)
    if not edit.writes:
        return []
    if isinstance(form, Gate):
        gate = form.threshold, form.above, form.below
        return [
            Table("read", *_spread(form.weights, form.reads, points, device), gate=gate),
            Table("gate", *_spread(form.direction, form.writes, points, device), gate=gate),
        ]
    if isinstance(form, Projection):
        parts = form.bases, form.outlets, *([form.targets] if form.targets else [])
        return [_projecting(form, names, points, device) for names in _alike(points, *parts)]
    if isinstance(form, Replacement):
        return [
            Table(
                "set",
                *_places(names, points),
                _stacked(form.values, names, device),
                last_only=form.values[names[0]].ndim > 1,
            )
            for names in _alike(points, form.values)
        ]
    if isinstance(form, Addition):
        vectors = torch.cat([form.vectors[name] for name in edit.writes])
        return [Table("add", *_spread(vectors, edit.writes, points, device))]
    return None


def _spread(
    joined: Tensor, names: Collection[str], points: Points, device: torch.device
) -> tuple[Ints, Ints, Tensor]:
    """From the sites' vectors side by side to an entry for each point that they touch."""
    touched, widest = sorted({points.of[name] for name in names}), max(points.widths)
    columns = points.columns(names, {point: k * widest for k, point in enumerate(touched)})
    if joined.shape != columns.shape:
        raise InputError(f"the edit has {len(joined)} numbers for sites that hold {len(columns)}")
    values = torch.zeros(len(touched), 1, widest)
    values.put_(torch.from_numpy(columns), joined.to(values))
    return np.array(touched), np.zeros(len(touched), np.int64), upload(values, device)


def _alike(points: Points, *parts: Mapping[str, Tensor]) -> list[list[str]]:
    """The sites in groups whose tensors stack."""
    groups = defaultdict(list)
    for name in parts[0]:
        shapes, width = tuple(part[name].shape for part in parts), points.sites[name].width
        if wrong := [shape for shape in shapes if shape[-1:] != (width,) or len(shape) > 2]:
            raise InputError(
                f"site {name} has width {width}, but the edit has a tensor of shape "
                f"{tuple(wrong[0])} for it"
            )
        groups[shapes].append(name)
    return list(groups.values())


def _places(names: list[str], points: Points) -> tuple[Ints, Ints]:
    slots = [points.sites[name].index for name in names]
    return np.array([points.of[name] for name in names]), np.array(slots)


def _stacked(tensors: Mapping[str, Tensor], names: list[str], device: torch.device) -> Tensor:
    stack = torch.stack([tensors[name] for name in names])
    return upload((stack if stack.ndim == 3 else stack[:, None]).float(), device)


def _projecting(form: Projection, names: list[str], points: Points, device: torch.device) -> Table:
    bases = _stacked(form.bases, names, device)
    outlets = bases if form.outlets is form.bases else _stacked(form.outlets, names, device)
    strengths = np.array([[[form.strengths[name]]] for name in names], np.float32)
    if (strengths != 1).any():
        outlets = outlets * upload(strengths, device)
    targets = (
        _stacked(form.targets, names, device)
        if form.targets
        else bases.new_zeros(len(names), 1, bases.shape[-1])
    )
    action: Action = "push" if form.one_way else "project"
    return Table(action, *_places(names, points), targets, (bases, outlets))
