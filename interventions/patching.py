"""Patches: moving an agent's sites from their values on one clip to those on another."""

from collections.abc import Mapping

import torch
from torch import Tensor

from agents.forms import Replacement
from agents.protocol import Vector
from agents.sites import Seen
from interventions.edits import tensors
from probes import ProbeSet

Vectors = Mapping[str, Vector]


class Overwrite:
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

    def __call__(self, site: str, z: Tensor, seen: Seen) -> Tensor:
        value = self._values[site].to(z.device)
        if value.ndim == 1:
            return value.expand_as(z)
        return torch.cat([z[: -len(value)], value[-len(z) :]])


def coordinates(probes: ProbeSet, target: Vectors, source: Vectors) -> dict[str, float]:
    """How far `target` lies from `source` along each top site's probe."""
    return {s: float((target[s] - source[s]) @ probes[s].direction) for s in probes.top}
