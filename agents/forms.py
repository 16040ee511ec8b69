"""Edits stated as data, so that an agent can apply any number of them in a few operations.

An edit's class may offer one of these as `form`. It must then do just what calling the edit does.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor


class Projection(NamedTuple):
    """At each site, `z += strength * ((target - z) @ basis.T) @ outlet`.

    Bases and outlets are (rank, width). With `one_way` an outlet is one direction, which takes only
    the length of the way. A target is (width,), or (tokens, width) as for `matched`; none means 0.
    """

    bases: Mapping[str, "Tensor"]
    targets: Mapping[str, "Tensor"] | None
    outlets: Mapping[str, "Tensor"]
    strengths: Mapping[str, float]
    one_way: bool = False


class Gate(NamedTuple):
    """Adds `direction`: times `above` where `seen @ weights` exceeds `threshold`, else `below`.

    `weights` spans the edit's `reads` side by side, and `direction` its `writes`.
    """

    weights: "Tensor"
    threshold: float
    direction: "Tensor"
    above: float
    below: float


class Replacement(NamedTuple):
    """Sets each site: all tokens to a (width,) value, or the last ones to (tokens, width)."""

    values: Mapping[str, "Tensor"]


def form_of(edit: Any) -> Projection | Gate | Replacement | None:
    """A subclass does not inherit a form, since it may do something else when called."""
    return edit.form if "form" in vars(type(edit)) else None


def matched(values: Any, count: int) -> Any:
    """Rows of `values` for `count` tokens: half counted from the start, and half from the end.

    Prompts begin alike and end alike, and may differ in their question or their number of frames.
    """
    rows = np.arange(count)
    rows[count // 2 :] += len(values) - count
    return values[rows.clip(0, len(values) - 1)]
