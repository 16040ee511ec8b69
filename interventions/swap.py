"""Overwriting the fact that a site holds, and the controls that move the site just as far."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from agents import Agent, Condition, Placed, Request
from agents.forms import FormEdit, Projection
from interventions.edits import Shift, tensors
from probes import ProbeSet
from probes.subspace import Subspace
from relay_env.errors import InputError, require_choice, require_int


@dataclass(frozen=True, eq=False)
class Swap(FormEdit):
    """Measures the way from `z` to the target in `bases`, and goes that way in `outlets`.

    Both are (rank, width). With `one_way`, an outlet is one direction, and only the length counts.
    A target is (width,), or (tokens, width) to give each token its own.
    """

    bases: Mapping[str, Tensor]
    targets: Mapping[str, Tensor]
    outlets: Mapping[str, Tensor]
    strength: float = 1.0
    fitted: ProbeSet | None = None
    one_way: bool = False
    reads: tuple[str, ...] = ()

    @property
    def writes(self) -> tuple[str, ...]:
        return tuple(self.bases)

    @property
    def form(self) -> Projection:
        strengths = dict.fromkeys(self.bases, self.strength)
        return Projection(self.bases, self.targets, self.outlets, strengths, self.one_way)

    def check(self, agent: Agent) -> None:
        if self.fitted:
            self.fitted.check(agent)


def subspace_of(probes: ProbeSet, site: str) -> Subspace:
    require_choice("a site of the probe set", site, probes.probes)
    if (subspace := probes[site].subspace) is None:
        raise InputError("this probe set is from a release that kept no class means; fit it again")
    return subspace


def swap(
    probes: ProbeSet,
    to: int | Mapping[str, ArrayLike],
    *,
    strength: float = 1.0,
    sites: Collection[str] | None = None,
    rank: int | None = None,
) -> Swap:
    """Inside each probe's subspace, put the mean of class `to`, or a donor's values by site.

    The rest of the site stays. At full `strength` a second swap changes nothing, so it may be held
    for many steps. `sites` are by default the top ones, and `rank` keeps only the first directions.
    """
    if not math.isfinite(strength):
        raise InputError(f"the strength of a swap must be finite, not {strength}")
    subspaces = {
        site: subspace_of(probes, site) for site in (probes.top if sites is None else sites)
    }
    if not subspaces:
        raise InputError("a swap needs at least one site")
    first = next(iter(subspaces.values()))
    classes, rows = len(first.means), len(first.basis)
    rank = rows if rank is None else require_int("rank", rank, 1, rows)
    if not isinstance(to, Mapping):
        index = require_int("the class", int(to) if isinstance(to, bool) else to, 0, classes - 1)
        by_token = {site: probes[site].token_means for site in subspaces}
        to = {s: (subspaces[s].means if z is None else z)[index] for s, z in by_token.items()}
    for site, one in subspaces.items():
        if np.shape(to.get(site, ()))[-1:] != one.means.shape[1:]:
            raise InputError(f"the donor needs a vector of width {one.means.shape[1]} for {site}")
    bases = tensors({site: one.basis[:rank] for site, one in subspaces.items()})
    return Swap(bases, tensors({site: to[site] for site in subspaces}), bases, strength, probes)


def write(probes: ProbeSet, belief: bool, name: str | None = None, **when: Any) -> Condition:
    """The condition that puts a class's mean into a learned subspace, at each of its tokens.

    It needs no donor, so it works in closed loop.

    Args:
        probes: From `relay probe --method das` or `relay trace`, or from `interventions.learning`.
        belief: True writes that the event was seen, and False that it was not.
        name: By default `write True` or `write False`.
        **when: `role`, `steps` and `event`, as for any `Condition`.
    """
    edit = swap(probes, bool(belief), strength=probes.strength)
    tokens = probes.source.get("token", "last")
    return Condition(name or f"write {bool(belief)}", [edit], tokens=tokens, **when)


def random_swap(edit: Swap, seed: int = 0) -> Swap:
    """`edit`'s change at each site, turned into a random subspace: the same norm and rank."""
    rng = np.random.default_rng([seed, 2])
    outlets = {}
    for site, basis in edit.bases.items():
        rank, width = basis.shape
        drawn, _, turned = np.linalg.svd(rng.standard_normal((rank, width)), full_matrices=False)
        outlets[site] = drawn @ turned
    return replace(edit, outlets=tensors(outlets), one_way=False)


def logit_slopes(agent: Agent, request: Request, sites: Collection[str]) -> dict[str, Tensor]:
    """How each option's logit moves with each site, (options, width), by finite differences.

    For a linear action head these are its weights, less a part that all options share.
    """
    step, slopes = 0.05, {}
    for site in sites:
        nudges = [Placed(Shift({site: step * unit})) for unit in np.eye(agent.sites[site].width)]
        decisions = agent.decide([request, *(replace(request, edits=(one,)) for one in nudges)])
        logits = torch.from_numpy(np.stack([one.logits for one in decisions]))
        slopes[site] = ((logits[1:] - logits[0]).T / step).float()
    return slopes


def motor_push(
    edit: Swap, slopes: Mapping[str, Tensor], option: int, rivals: Sequence[int]
) -> Swap:
    """As far as `edit` goes, but straight toward `option` and away from its `rivals`.

    It carries a command and no belief. A site that the action does not read is left alone.
    """
    outlets = {}
    for site in edit.bases:
        toward = slopes[site][option] - slopes[site][list(rivals)].mean(dim=0)
        outlets[site] = (toward / toward.norm() if toward.norm() > 1e-3 else 0 * toward)[None]
    return replace(edit, outlets=outlets, one_way=True)


# In the package, the function `swap` hides this module, and the manual has spelled it this way.
swap.logit_slopes = logit_slopes  # type: ignore[attr-defined]
