"""Learned subspaces (distributed alignment search): where a belief is used, and not only held.

The agent is frozen. A basis is learned so that putting a twin's values inside it gives the twin's
answer. docs/writing.md explains the method, and how it can cheat.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils.parametrizations import orthogonal

from agents import Agent, Placed
from agents.lm.gradient_checkpointing import BackOff
from agents.protocol import Vector, abilities_of, identity_of
from interventions.edits import tensors
from interventions.interchange import (
    USUAL_CELLS,
    YES_IF_SEEN,
    Location,
    Twins,
    follows_written,
    locations,
    toward_written,
)
from interventions.swap import Swap, swap
from probes import ProbeSet
from probes.defaults import RANKS, STEPS
from probes.probe_set import LEARNED, Probe, Reader
from probes.subspace import Subspace
from relay_env import InputError
from relay_env.errors import require_int
from relay_env.pairs import Pair

WORKS = 0.95  # the validation accuracy, in its worst cell, at which a subspace is said to work
_TURN = 0.5  # radians; the most that the first step may turn a direction
_ROUNDING = 1e-4  # a direction with less than this share of the twins' difference is not real
_CHECKED = 6  # validation pairs that are asked at once, between two signs of progress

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
        steps: Gradient steps. In each, the clips of one pair get their twin's values, and those of
            another the class means. With 0, the first direction is the class means' difference, and
            the next ones are those in which that difference varies most between tokens.
        seed: Draws the batches, and any starting directions that the tokens do not give.
        shuffled: Exchange the labels in half of the pairs, as a control.
        advance: Is called with 1 after each step.
    """
    agent: Any = twins.agent
    if steps:
        require_gradients(agent)
    require_int("rank", rank, 1, min(agent.sites[site].width for site in location.sites))
    rng, count = np.random.default_rng([seed, 3]), len(twins.pairs)
    exchanged = _exchanged(count, seed) & shuffled
    cells = USUAL_CELLS[: len(twins.questions)]
    labelled = [_labelled(twins.donors(location, k), exchanged) for k in range(len(cells))]
    maps = {site: orthonormal(_start(z, rank, rng), rng) for site, z in labelled[0].items()}
    values = list(map(tensors, labelled))
    batches = np.resize(rng.permutation(count), (require_int("steps", steps, 0), 2))

    def loss(bases: Mapping[str, Tensor], step: int) -> Tensor:
        (swapped, written), requests, signs = batches[step], [], []
        for label, (cell, donors) in product((0, 1), zip(cells, values, strict=True)):
            twin = {site: z[swapped, label] for site, z in donors.items()}
            mean = {site: z[:, label].mean(dim=0) for site, z in donors.items()}
            for pair, target in ((swapped, twin), (written, mean)):
                placed = Placed(Swap(bases, target, bases), location.tokens)
                requests.append(twins.request(pair, int(label == exchanged[pair]), cell, placed))
                signs.append(YES_IF_SEEN[cell] * (2 * label - 1))
        margins = twins.margin(agent.log_probabilities(requests))
        return nn.functional.softplus(-margins * margins.new_tensor(signs)).mean()

    learned = fit_bases(maps, loss, steps, advance)
    source = {"rank": rank, "steps": steps, "seed": seed, "shuffled": shuffled}
    return as_probes(twins, location, learned, labelled[0], source)


def _exchanged(count: int, seed: int) -> NDArray[np.bool_]:
    """The half of the pairs whose labels the shuffled control exchanges."""
    return np.random.default_rng([seed, 4]).permutation(count) < count // 2


def _labelled(donors: Mapping[str, Vector], exchanged: NDArray[np.bool_]) -> dict[str, Vector]:
    swaps = exchanged[:, None, None, None]
    return {site: np.where(swaps, z[:, ::-1], z) for site, z in donors.items()}


def _start(values: Vector, rank: int, rng: np.random.Generator) -> Vector:
    """The classes' mean difference, then the main ways in which single tokens depart from it.

    Twins differ in another direction at each token. Directions that are left over are random.
    """
    start = rng.standard_normal((rank, values.shape[-1])).astype(np.float32)
    differences = values[:, 1] - values[:, 0]
    if (mean := differences.mean(axis=(0, 1))).any():
        by_token = differences.mean(axis=0)
        beside = by_token - np.outer(by_token @ mean, mean) / (mean @ mean)
        _, sizes, directions = np.linalg.svd(beside, full_matrices=False)
        known = [mean, *directions[sizes > _ROUNDING * np.linalg.norm(by_token)]][:rank]
        start[: len(known)] = known
    return start


def orthonormal(start: Vector, rng: np.random.Generator) -> Any:
    """A linear map whose rows stay orthonormal. At first they span `start`, (rank, width)."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(int(rng.integers(2**31)))
        layer = nn.Linear(start.shape[1], len(start), bias=False)
        layer.weight.data = torch.from_numpy(start)
        return orthogonal(layer)


def fit_bases(
    maps: Mapping[str, Any],
    loss: Callable[[Mapping[str, Tensor], int], Tensor],
    steps: int,
    advance: Advance = int,
) -> dict[str, Vector]:
    """Each site's basis, after it has been turned so as to lower a loss.

    Args:
        maps: By site, from `orthonormal`.
        loss: From the bases and the number of the step.
        steps: Gradient steps.
        advance: Is called with 1 after each step.
    """
    weights = [weight for layer in maps.values() for weight in layer.parameters()]

    @torch.enable_grad()
    def turn(step: int) -> None:
        bases = {site: layer.weight for site, layer in maps.items()}
        _descend(loss(bases, step), weights, _TURN * (1 - step / steps))

    back_off = BackOff()
    for step in range(steps):
        back_off(partial(turn, step))
        advance(1)
    return {site: layer.weight.detach().numpy() for site, layer in maps.items()}


def _descend(loss: Tensor, weights: Sequence[Tensor], turn: float) -> None:
    """Polyak's step: as far as would bring a linear loss to 0, but at most `turn` radians.

    No fixed rate would do. In a VLM, a turn of a few degrees can already wreck the answer.
    """
    if not loss.isfinite():
        raise InputError("the margins are not finite while learning; use a wider dtype")
    if not loss.requires_grad:  # the answer does not depend on these sites
        return
    slopes = torch.autograd.grad(loss, weights, materialize_grads=True)
    if length := float(nn.utils.get_total_norm(slopes)):
        distance = min(
            loss.item() / length, turn / 2
        )  # a reflection turns twice as far as its axis
        for weight, slope in zip(weights, slopes, strict=True):
            weight.data -= distance / length * slope


class Fitting(Protocol):
    """Whose clips a subspace was fitted on."""

    agent: Any
    role: str

    @property
    def pairs(self) -> Sequence[Pair]: ...


def as_probes(
    twins: Fitting,
    location: Location,
    bases: Mapping[str, Vector],
    values: Mapping[str, Vector],
    source: Mapping[str, Any],
) -> ProbeSet:
    """Learned `bases` as a probe set. Each site's `values` are (pairs, 2, tokens, width)."""
    probes, gaps = {}, []
    for site, basis in bases.items():
        by_token = values[site].mean(axis=0)
        means = by_token.mean(axis=1)
        inside = (means[1] - means[0]) @ basis.T
        basis = np.linalg.svd(inside[None])[2] @ basis  # the classes now differ along row 0 only
        basis[0] *= np.copysign(1, (means[1] - means[0]) @ basis[0])
        gaps.append(basis[0] * np.linalg.norm(inside))
        scale, unscored = float((values[site] @ basis[0]).std()), (math.nan,) * 3
        subspace, layer = Subspace.of_basis(basis, means), twins.agent.sites[site].layer
        probes[site] = Probe(
            basis[0], means.mean(axis=0), layer, scale, 0.0, *unscored, subspace, by_token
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


def interchange(probes: ProbeSet, twins: Twins) -> Callable[[int, int, int], Swap]:
    """For `twins.margins`: the edits that give each clip its twin's values in the subspace."""

    def edit(pair: int, belief: int, wording: int) -> Swap:
        donors = twins.donors(location_of(probes), wording)
        return swap(probes, {site: z[pair, belief] for site, z in donors.items()})

    return edit


def class_means(probes: ProbeSet, fit: Twins) -> Callable[[int, int, int], Swap]:
    """The same for a write: the class means of the pairs that the subspace was fitted on."""
    exchanged = _exchanged(len(fit.pairs), probes.source["seed"]) & probes.source["shuffled"]

    @cache
    def edit(belief: int, wording: int) -> Swap:
        donors = _labelled(fit.donors(location_of(probes), wording), exchanged)
        means = {site: z[:, belief].mean(axis=0) for site, z in donors.items()}
        return swap(probes, means, strength=probes.strength)

    return lambda pair, belief, wording: edit(belief, wording)


def _validated(probes: ProbeSet, twins: Twins, advance: Advance) -> NDArray[np.float64]:
    numbers, edit, follows = range(len(twins.pairs)), interchange(probes, twins), []
    for first in numbers[::_CHECKED]:
        some = numbers[first : first + _CHECKED]
        follows.append(twins.margins(edit, probes.source["token"], some))
        advance(len(some))
    return np.concatenate(follows)


def candidates(
    fit: Twins,
    validation: Twins,
    location: Location,
    ranks: Sequence[int] = RANKS,
    *,
    advance: Advance = int,
    **settings: Any,
) -> Iterator[ProbeSet]:
    """A subspace of each rank in turn, until one makes no mistake. `settings` are as for `learn`.

    Each has its interchange accuracy on `validation`, by cell, as `scores["validation"]`.
    `advance` counts each rank's gradient steps, and then its validation pairs.
    """
    width = min(fit.agent.sites[site].width for site in location.sites)
    for rank in sorted({min(rank, width) for rank in ranks}):
        probes = learn(fit, location, rank, advance=advance, **settings)
        margins = _validated(probes, validation, advance)
        accuracy = follows_written(margins).mean(axis=(0, 1)).tolist()
        tried = {"layer": location.layer, "token": location.tokens, "rank": rank}
        scores = {"validation": accuracy, "margin": float(toward_written(margins).mean())}
        yield replace(probes, scores={**scores, "map": [tried | scores]})
        if min(accuracy) == 1:  # one that only just works may have been lucky
            return


def choose(candidates: Iterable[ProbeSet]) -> ProbeSet:
    """The latest candidate that works, or else the best. `scores["map"]` lists them all.

    Early edits to a frame's tokens may only repaint the picture, which is why late is better.
    """

    def merit(probes: ProbeSet) -> tuple[float, ...]:
        accuracy, source = probes.scores["validation"], probes.source
        # An agent that is stuck on one answer scores one half everywhere, so margins break ties.
        rival = source["layer"] if min(accuracy) >= WORKS else probes.scores["margin"]
        return min(*accuracy, WORKS), rival, sum(accuracy), -source["rank"]

    candidates = list(candidates)
    best = max(candidates, key=merit)
    tried = [row for probes in candidates for row in probes.scores["map"]]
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
        ranks: A higher one is tried only where the lower ones make a mistake.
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
