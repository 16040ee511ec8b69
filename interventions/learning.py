"""Learned subspaces (distributed alignment search): where a belief is used, and not only held.

The agent is frozen. A basis is learned so that putting a twin's values inside it gives the twin's
answer. docs/writing.md explains the method, and how it can cheat.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import orthogonal

from agents import Agent, Placed
from agents.protocol import Vector, abilities_of, identity_of
from interventions.edits import tensors
from interventions.interchange import (
    USUAL_CELLS,
    YES_IF_SEEN,
    Location,
    Twins,
    Writer,
    follows_written,
    locations,
)
from interventions.swap import Swap, swap
from probes import ProbeSet
from probes.probe_set import LEARNED, Probe, Reader
from probes.subspace import Subspace
from relay_env import InputError
from relay_env.errors import require_int

STEPS, RANKS = 24, (1, 4)
WORKS = 0.95  # the validation accuracy, in its worst cell, at which a subspace is said to work
_PAIRS_PER_STEP = 2
_TURN = 0.25  # radians; about how far the first step turns a direction

Advance = Callable[[int], object]


def require_gradients(agent: Agent) -> None:
    """Refuse an agent through which no subspace can be learned."""
    if not (abilities_of(agent).gradients and hasattr(agent, "log_probabilities")):
        raise InputError(
            f"the agent {identity_of(agent)['name']} gives no gradients, which a learned subspace "
            "needs: use a model with the score read-out, or a network"
        )


def learn(
    twins: Twins,
    location: Location,
    rank: int = 1,
    *,
    steps: int = STEPS,
    seed: int = 0,
    shuffled: bool = False,
    advance: Advance = int,
) -> ProbeSet:
    """A subspace at each site of `location`, fitted under the usual rule only, in both wordings.

    Args:
        twins: The pairs to fit on.
        location: The sites and tokens.
        rank: The number of directions at each site.
        steps: Gradient steps, each on both clips of two pairs. With 0, the first direction is the
            difference of the class means.
        seed: Draws the batches, and the other starting directions.
        shuffled: Exchange the labels in half of the pairs, as a control.
        advance: Is called with 1 after each step.
    """
    agent: Any = twins.agent
    require_gradients(agent)
    require_int("rank", rank, 1, min(agent.sites[site].width for site in location.sites))
    rng, count = np.random.default_rng([seed, 3]), len(twins.pairs)
    exchanged = (rng.permutation(count) < count // 2) & shuffled
    means = twins.means(location)
    labelled = {s: np.where(exchanged[:, None, None], z[:, ::-1], z) for s, z in means.items()}
    maps = {site: _orthonormal(z, rank, rng) for site, z in labelled.items()}
    weights = [weight for layer in maps.values() for weight in layer.parameters()]
    # Adam moves every coordinate alike, and a reflection turns twice as far as its axis.
    rates = [_TURN / (2 * math.sqrt(weight.shape[1])) for weight in weights]
    optimiser = torch.optim.Adam(
        [{"params": w, "lr": r} for w, r in zip(weights, rates, strict=True)]
    )
    schedule = torch.optim.lr_scheduler.LinearLR(
        optimiser, 1.0, 0.0, require_int("steps", steps, 0)
    )
    donors, cells = tensors(means), USUAL_CELLS[: len(twins.questions)]
    order = rng.permutation(count)
    for batch in np.resize(order, (steps, _PAIRS_PER_STEP)):
        with torch.enable_grad():
            bases = {site: layer.weight for site, layer in maps.items()}
            requests, signs = [], []
            for pair, donor in product(batch, (0, 1)):
                edit = Swap(bases, {site: z[pair, donor] for site, z in donors.items()}, bases)
                placed = Placed(edit, location.tokens)
                requests += [twins.request(pair, 1 - donor, cell, placed) for cell in cells]
                signs += [
                    YES_IF_SEEN[cell] * (1 if donor != exchanged[pair] else -1) for cell in cells
                ]
            margins = twins.margin(agent.log_probabilities(requests))
            _set_gradients(
                nn.functional.softplus(-margins * margins.new_tensor(signs)).mean(), weights
            )
        optimiser.step()
        schedule.step()
        advance(1)
    learned = {site: layer.weight.detach().numpy() for site, layer in maps.items()}
    source = {"rank": rank, "steps": steps, "seed": seed, "shuffled": shuffled}
    return _probe_set(twins, location, learned, labelled, source)


def _orthonormal(values: Vector, rank: int, rng: np.random.Generator) -> Any:
    """A linear map whose rows stay orthonormal. The first starts along the classes' difference."""
    start = rng.standard_normal((rank, values.shape[-1])).astype(np.float32)
    if (difference := (values[:, 1] - values[:, 0]).mean(axis=0)).any():
        start[0] = difference
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(int(rng.integers(2**31)))
        layer = nn.Linear(values.shape[-1], rank, bias=False)
        layer.weight.data = torch.from_numpy(start)
        return orthogonal(layer)


def _set_gradients(loss: Tensor, weights: Sequence[Tensor]) -> None:
    """The agent's own weights get none. A site that the answer does not depend on gets zeros."""
    if not loss.isfinite():
        raise InputError("the margins are not finite while learning; use a wider dtype")
    if loss.requires_grad:
        slopes = torch.autograd.grad(loss, weights, materialize_grads=True)
        for weight, slope in zip(weights, slopes, strict=True):
            weight.grad = slope


def _probe_set(
    twins: Twins,
    location: Location,
    bases: Mapping[str, Vector],
    values: Mapping[str, Vector],
    source: Mapping[str, Any],
) -> ProbeSet:
    probes, gaps = {}, []
    for site, basis in bases.items():
        means = values[site].mean(axis=0)
        inside = (means[1] - means[0]) @ basis.T
        basis = np.linalg.svd(inside[None])[2] @ basis  # the classes now differ along row 0 only
        basis[0] *= np.copysign(1, (means[1] - means[0]) @ basis[0])
        gaps.append(basis[0] * np.linalg.norm(inside))
        scale, unscored = float((values[site] @ basis[0]).std()), (math.nan,) * 3
        subspace = Subspace.of_basis(basis, means)
        probes[site] = Probe(
            basis[0], means.mean(axis=0), location.layer, scale, 0.0, *unscored, subspace
        )
    gap = np.hstack(gaps)
    weights = gap / (gap @ gap or 1)
    bias = 0.5 - float(weights @ np.hstack([probe.centre for probe in probes.values()]))
    source = {
        **identity_of(twins.agent),
        "method": LEARNED,
        "kind": twins.agent.sites[location.sites[0]].kind,
        "layer": location.layer,
        "token": location.tokens,
        "role": twins.role,
        "label": "belief",
        "families": {"fit": [pair.family for pair in twins.pairs]},
        **source,
    }
    return ProbeSet(probes, location.sites, Reader(location.sites, weights, bias), {}, source)


def location_of(probes: ProbeSet) -> Location:
    """Where a learned subspace lies."""
    return Location(probes.top, probes.source["token"], probes.source["layer"])


def interchange(probes: ProbeSet, twins: Twins) -> Writer:
    """For `twins.margins`: the edits that give each clip its twin's values in the subspace."""
    means = twins.means(location_of(probes))
    return lambda pair, donor: swap(probes, {site: z[pair, donor] for site, z in means.items()})


def candidates(
    fit: Twins,
    validation: Twins,
    location: Location,
    ranks: Sequence[int] = RANKS,
    **settings: Any,
) -> Iterator[ProbeSet]:
    """A subspace of each rank in turn, until one works. `settings` are those of `learn`.

    Each has its interchange accuracy on `validation`, by cell, as `scores["validation"]`.
    """
    width = min(fit.agent.sites[site].width for site in location.sites)
    for rank in sorted({min(rank, width) for rank in ranks}):
        probes = learn(fit, location, rank, **settings)
        margins = validation.margins(interchange(probes, validation), location.tokens)
        accuracy = follows_written(margins).mean(axis=(0, 1)).tolist()
        yield replace(probes, scores={"validation": accuracy})
        if min(accuracy) >= WORKS:
            return


def choose(found: Iterable[ProbeSet]) -> ProbeSet:
    """The latest candidate that works, or else the best. `scores["map"]` lists them all.

    Early edits to a frame's tokens may only repaint the picture, which is why late is better.
    """

    def merit(probes: ProbeSet) -> tuple[float, ...]:
        accuracy, source = probes.scores["validation"], probes.source
        return min(*accuracy, WORKS), source["layer"], sum(accuracy), -source["rank"]

    found = list(found)
    best = max(found, key=merit)
    tried = [
        {name: probes.source[name] for name in ("layer", "token", "rank")} | dict(probes.scores)
        for probes in found
    ]
    return replace(best, scores={**best.scores, "map": tried})


def search(
    fit: Twins,
    validation: Twins,
    where: Sequence[Location] | None = None,
    ranks: Sequence[int] = RANKS,
    **settings: Any,
) -> ProbeSet:
    """Learn a subspace at each location, and choose one by its interchange accuracy.

    Args:
        fit: The pairs that the subspaces are fitted on, under the usual rule.
        validation: Other pairs, on which they are compared in all cells. Test on a third set.
        where: By default `locations(agent)`.
        ranks: A higher one is tried only where the lower ones do not work.
        **settings: `steps` and `seed`, as for `learn`.
    """
    where = locations(fit.agent) if where is None else where
    for twins in (fit, validation):
        twins.record(where)
    return choose(
        probes
        for location in where
        for probes in candidates(fit, validation, location, ranks, **settings)
    )
