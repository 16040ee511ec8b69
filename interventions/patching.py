"""Patches: moving an agent's sites from their values on one clip to those on another."""

from collections.abc import Mapping

from agents.forms import FormEdit, Replacement
from agents.protocol import Vector
from interventions.edits import tensors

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
