"""Patches: moving an agent's sites from their values on one clip to those on another."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from agents import Edit
from agents.forms import FormEdit, Replacement, matched
from agents.protocol import Vector
from agents.sites import Seen
from interventions.edits import Shift, tensors

Vectors = Mapping[str, Vector]


class Overwrite(FormEdit):
    """Sets each site to a recorded value, (width,) or (tokens, width).

    If the numbers of tokens differ, as when one clip has fewer frames, the last ones are matched.
    """

    reads = ()

    def __init__(self, values: Vectors) -> None:
        self._values = tensors(values)
        self.writes = tuple(values)

    @property
    def form(self) -> Replacement:
        return Replacement(self._values)


@dataclass(frozen=True, eq=False)
class _ShiftEach:
    rows: Mapping[str, Tensor]
    reads: tuple[str, ...] = ()

    @property
    def writes(self) -> tuple[str, ...]:
        return tuple(self.rows)

    def __call__(self, site: str, z: Tensor, seen: Seen) -> Tensor:
        return z + matched(self.rows[site], len(z)).to(z.device)


def shift_tokens(rows: Vectors) -> Edit:
    """The edit that adds to each token of a site its own row, of (tokens, width)."""
    if all(len(by_token) == 1 for by_token in rows.values()):
        return Shift({site: by_token[0] for site, by_token in rows.items()})
    return _ShiftEach(tensors(rows))
