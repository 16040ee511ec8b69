"""Edits along a probe set's directions, and the random controls that belong beside them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from agents import Agent
from agents.forms import Addition, FormEdit, Projection
from probes import ProbeSet
from probes.classes import require_one_direction
from relay_env import InputError


def tensors(vectors: Mapping[str, ArrayLike | Tensor]) -> dict[str, Tensor]:
    """Finite float32 copies on the CPU, with no gradients.

    Args:
        vectors: For each site, a list, an array, or a tensor of any dtype on any device.
    """
    by_site = {}
    for site, vector in vectors.items():
        values = vector.detach().float().cpu().numpy() if isinstance(vector, Tensor) else vector
        with np.errstate(over="ignore"):
            array = np.array(values, np.float32, order="C")
        if not np.isfinite(array).all():
            raise InputError(f"the edit at {site} is not finite; check its strength")
        by_site[site] = torch.from_numpy(array)
    return by_site


class Shift(FormEdit):
    """Adds a fixed vector at each site: `Shift({"head.3.1": vector})`.

    Args:
        vectors: For each site, a list, an array or a tensor of the site's width. It is copied.
        fitted: The probe set that the vectors came from. Agents with other weights are refused.
    """

    reads = ()

    def __init__(
        self, vectors: Mapping[str, ArrayLike | Tensor], fitted: ProbeSet | None = None
    ) -> None:
        self.shifts = tensors(vectors)
        self.writes = tuple(self.shifts)
        self.fitted = fitted

    @property
    def form(self) -> Addition:
        return Addition(self.shifts)

    def check(self, agent: Agent) -> None:
        if self.fitted:
            self.fitted.check(agent)


@dataclass(frozen=True, eq=False)
class _Removal(FormEdit):
    directions: Mapping[str, Tensor]
    strengths: Mapping[str, float]
    fitted: ProbeSet
    reads: tuple[str, ...] = ()

    @property
    def writes(self) -> tuple[str, ...]:
        return tuple(self.directions)

    @property
    def form(self) -> Projection:
        return Projection(self.directions, None, self.directions, self.strengths)

    def check(self, agent: Agent) -> None:
        self.fitted.check(agent)


def add(probes: ProbeSet, alpha: float) -> Shift:
    """`z += alpha * sigma * u` at the top sites.

    Args:
        probes: Gives each site's unit direction `u`, and its activations' spread `sigma` along it.
        alpha: The strength, in units of `sigma`. A negative one pushes the other way.
    """
    require_one_direction(probes)
    return Shift(
        {site: alpha * probes[site].scale * probes[site].direction for site in probes.top}, probes
    )


def remove(probes: ProbeSet, strength: float = 1.0, *, times_sigma: bool = False) -> _Removal:
    """`z -= strength * (u . z) u` at the top sites.

    Args:
        probes: Gives each site's unit direction `u`.
        strength: 1 removes all of `z` that lies along `u`.
        times_sigma: Multiply the strength by the site's `sigma`, as the CARD paper does.
    """
    require_one_direction(probes)
    if not math.isfinite(strength):
        raise InputError(f"the strength of a removal must be finite, not {strength}")
    directions = tensors({site: probes[site].direction for site in probes.top})
    strengths = {site: strength * (probes[site].scale if times_sigma else 1) for site in probes.top}
    return _Removal(directions, strengths, probes)


def random_directions(probes: ProbeSet, alpha: float, seed: int = 0) -> Shift:
    """`add`, with the same sites and the same norm at each, in random directions.

    Args:
        probes: As for `add`.
        alpha: As for `add`.
        seed: Picks the directions.
    """
    units = unit_directions(probes, [seed, 0])
    return Shift({site: alpha * probes[site].scale * u for site, u in units.items()}, probes)


def unit_directions(probes: ProbeSet, key: list[int]) -> dict[str, Any]:
    """A random unit vector for each top site, drawn from `key`."""
    rng = np.random.default_rng(key)
    drawn = {site: rng.standard_normal(len(probes[site].direction)) for site in probes.top}
    return {site: vector / np.linalg.norm(vector) for site, vector in drawn.items()}


def has_other_sites(probes: ProbeSet) -> bool:
    """Whether enough sites lie outside the top for `random_sites`."""
    return len(probes.probes) >= 2 * len(probes.top)


def random_sites(probes: ProbeSet, alpha: float, seed: int = 0) -> Shift:
    """`add` at as many sites, drawn from those outside the top, each along its own probe.

    Args:
        probes: As for `add`. It needs as many sites outside the top as in it.
        alpha: As for `add`.
        seed: Picks the sites.
    """
    others = [site for site in probes.probes if site not in probes.top]
    if not has_other_sites(probes):
        raise InputError(
            f"random sites need {len(probes.top)} sites outside the top; there are {len(others)}"
        )
    drawn = np.random.default_rng([seed, 1]).choice(others, len(probes.top), replace=False)
    return add(replace(probes, top=tuple(drawn.tolist())), alpha)
