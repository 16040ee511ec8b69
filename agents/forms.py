"""Edits stated as data, so that an agent can apply any number of them in a few operations.

A form is the one definition of an edit: a `FormEdit` states its `form`, and calling it applies
that form. A language model stacks the forms of a pass instead (`agents.lm.stacked_edits`).
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from agents.sites import Seen


class Addition(NamedTuple):
    """At each site, `z += vector`."""

    vectors: Mapping[str, Tensor]

    def applied(self, site: str, z: Tensor, seen: Seen) -> Tensor:
        """The new value of `z`, which is (tokens, width)."""
        return z + self.vectors[site].to(z.device)


class Projection(NamedTuple):
    """At each site, `z += strength * ((target - z) @ basis.T) @ outlet`.

    Bases and outlets are (rank, width), or (width,) for a rank of 1. With `one_way` an outlet is
    one direction, which takes only the length of the way. A target is (width,), or (tokens, width)
    as for `matched`; none means 0.
    """

    bases: Mapping[str, Tensor]
    targets: Mapping[str, Tensor] | None
    outlets: Mapping[str, Tensor]
    strengths: Mapping[str, float]
    one_way: bool = False

    def applied(self, site: str, z: Tensor, seen: Seen) -> Tensor:
        """The new value of `z`, which is (tokens, width)."""
        basis, outlet = (
            torch.atleast_2d(part[site]).to(z.device) for part in (self.bases, self.outlets)
        )
        target = self.targets[site].to(z.device) if self.targets else z.new_zeros(1)
        way = ((target if target.ndim == 1 else matched(target, len(z))) - z) @ basis.T
        if self.one_way:
            way = way.norm(dim=-1, keepdim=True)
        edited: Tensor = z + self.strengths[site] * way @ outlet
        return edited


class Gate(NamedTuple):
    """Adds `direction`: times `above` where a reading exceeds `threshold`, else times `below`.

    The reading is the sites `reads`, side by side, times `weights`. `direction` spans the sites of
    `writes` side by side, which gives each one's columns.
    """

    reads: tuple[str, ...]
    weights: Tensor
    threshold: float
    writes: Mapping[str, slice]
    direction: Tensor
    above: float
    below: float

    def applied(self, site: str, z: Tensor, seen: Seen) -> Tensor:
        """The new value of `z`, which is (tokens, width)."""
        earlier = seen.joined(self.reads)
        reading = earlier @ self.weights.to(earlier.device)
        gain = torch.where(reading > self.threshold, self.above, self.below).to(z.device)
        return z + gain[..., None] * self.direction[self.writes[site]].to(z.device)


class Replacement(NamedTuple):
    """Sets each site: all tokens to a (width,) value, or the last ones to (tokens, width)."""

    values: Mapping[str, Tensor]

    def applied(self, site: str, z: Tensor, seen: Seen) -> Tensor:
        """The new value of `z`, which is (tokens, width)."""
        value = self.values[site].to(z.device)
        if value.ndim == 1:
            return value.expand_as(z)
        return torch.cat([z[: -len(value)], value[-len(z) :]])


Form = Addition | Projection | Gate | Replacement


class FormEdit:
    """An edit that does what its `form` says. A subclass may override `__call__` all the same."""

    @property
    def form(self) -> Form:
        """What the edit does."""
        raise NotImplementedError

    def __call__(self, site: str, z: Tensor, seen: Seen) -> Tensor:
        return self.form.applied(site, z, seen)


def form_of(edit: Any) -> Form | None:
    """What calling `edit` does, as data; None if it can only be called.

    A user's edit that only adds fixed vectors may state them as `shifts`.
    """
    if isinstance(edit, FormEdit):
        return edit.form if type(edit).__call__ is FormEdit.__call__ else None
    return Addition(edit.shifts) if hasattr(edit, "shifts") else None


def matched(values: Any, count: int) -> Any:
    """Rows of `values` for `count` tokens: half counted from the start, and half from the end.

    Prompts begin alike and end alike, and may differ in their question or their number of frames.
    """
    rows = np.arange(count)
    rows[count // 2 :] += len(values) - count
    return values[rows.clip(0, len(values) - 1)]
