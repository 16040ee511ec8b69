"""Which sites carry the difference between two prompts to the answer.

Attribution patching estimates every site's effect from a few gradients. Activation patching
measures a set of sites exactly, and path patching measures what one site does through another.
docs/tracing.md explains the methods and their limits.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from agents import Agent, Placed, Request
from agents.lm.gradient_checkpointing import BackOff
from agents.protocol import Vector
from agents.sites import Seen
from interventions.edits import tensors
from interventions.patching import Overwrite
from relay_env.errors import InputError, require_int

POINTS = 3
_ROUNDING = 0.02  # of a token's values; bfloat16 moves them by about half of that
Floats = NDArray[np.float64]
Values = Mapping[str, Vector]
"""By site, (tokens, width)."""

Edge = tuple[str, str | None]
"""A sender, and the site that receives from it. None stands for the answer."""


@dataclass(frozen=True)
class Counterfactual:
    """Two prompts that call for different answers.

    Attributes:
        base: The request that is edited.
        source: The request that gives the values.
        options: The option that is right for `base`, and the one that is right for `source`.
    """

    base: Request
    source: Request
    options: tuple[int, int] = (0, 1)

    def margin(self, logits: Any) -> Any:
        """The source's option against the base's, from an array or a tensor of (..., options)."""
        return logits[..., self.options[1]] - logits[..., self.options[0]]


@dataclass(frozen=True)
class Attribution:
    """By site, each (tokens, width): the source's values less the base's, and the margin's
    gradient, averaged over the way between them."""

    differences: Values
    gradients: Values

    def by_token(self, site: str) -> Vector:
        """The estimated effect of patching the site at each token, in logits."""
        return np.asarray((self.differences[site] * self.gradients[site]).sum(axis=1))


class Patcher:
    """Patches a counterfactual's base with its source's values. Effects are in logits.

    Args:
        agent: Any agent with sites and graded margins.
        case: The two prompts.
        sites: All that may be patched. A path patch holds the rest of them still.
        tokens: Where they are patched.

    Attributes:
        total: The effect of replacing the whole prompt.
    """

    def __init__(
        self, agent: Agent, case: Counterfactual, sites: Sequence[str], tokens: str = "question"
    ) -> None:
        self._agent, self.case, self.sites = agent, case, tuple(sites)
        decisions = agent.decide(
            [replace(one, record=self.sites, record_at=tokens) for one in (case.base, case.source)]
        )
        self.base, source = (
            {site: np.atleast_2d(decision.activations[site]) for site in sites}
            for decision in decisions
        )
        self.source = _aligned(source, self.base)
        self._unedited, of_source = self._margins(decisions)
        self.total = float(of_source - self._unedited)
        self.tokens = tokens
        if tokens in ("last", "question") and hasattr(agent, "prompt"):
            # Under those names an edit would also hold for the first tokens of a long option.
            self.tokens = f"token:-{len(self.base[self.sites[0]])}:"

    def _margins(self, decisions: Sequence[Any]) -> Floats:
        margins = self.case.margin(np.stack([decision.logits for decision in decisions]))
        if not np.isfinite(margins).all():
            raise InputError("tracing needs the answer's margin, which only --readout score gives")
        return np.asarray(margins)

    def between(self, share: float, sites: Collection[str]) -> Values:
        """The values of those `sites` that it has, at this share of the way to the source's."""
        return {s: z + share * (self.source[s] - z) for s, z in self.base.items() if s in sites}

    def request(self, values: Values) -> Request:
        """The base, with some sites set to these values."""
        edits = [Placed(Overwrite(values), self.tokens)] if values else []
        return replace(self.case.base, edits=(*self.case.base.edits, *edits))

    def _effects(self, requests: Sequence[Request]) -> Floats:
        if not requests:
            return np.zeros(0)
        return np.asarray(self._margins(self._agent.decide(requests)) - self._unedited)

    def patched(self, sets: Iterable[Collection[str]]) -> Floats:
        """The effect of giving each set of sites the source's values, with the rest left free.

        Over `total`, that is the set's faithfulness.
        """
        return self._effects([self.request({s: self.source[s] for s in one}) for one in sets])

    def paths(self, edges: Sequence[Edge]) -> Floats:
        """Each sender's effect through its receiver alone.

        The sender takes the source's values, and all other `sites` but the receiver keep the
        base's. What the receiver then gives is patched into a free run.
        """
        held = []
        for sender, receiver in edges:
            values = {site: z for site, z in self.base.items() if site != receiver}
            request = self.request(values | {sender: self.source[sender]})
            record = (receiver,) if receiver else ()
            held.append(replace(request, record=record, record_at=self.tokens))
        recording = [request for request in held if request.record]
        received = iter(self._agent.decide(recording) if recording else ())
        return self._effects(
            [self.request(next(received).activations) if one.record else one for one in held]
        )


def _aligned(source: Values, base: Values) -> Values:
    """The source's rows for the base's tokens, where the two have different numbers of them.

    Rows that agree from the start are a shared beginning. The rest are matched from the end.
    """
    count, available = (len(next(iter(values.values()))) for values in (base, source))
    if count == available:
        return source
    both = min(count, available)
    gaps = sum(np.square(source[site][:both] - z[:both]).sum(axis=1) for site, z in base.items())
    sizes = sum(np.square(z[:both]).sum(axis=1) for z in base.values())
    shared, rows = int(np.cumprod(gaps <= _ROUNDING**2 * sizes).sum()), np.arange(count)
    rows[shared:] = (rows[shared:] + available - count).clip(min(shared, available - 1))
    return {site: values[rows] for site, values in source.items()}


@dataclass(frozen=True, eq=False)
class _Probed:
    """Adds `zeros`, whose gradients are then those at their sites. Some sites also take `values`,
    and still let gradients through to what came before them."""

    values: Mapping[str, Tensor]
    zeros: Mapping[str, Tensor]
    reads: tuple[str, ...] = ()

    @property
    def writes(self) -> tuple[str, ...]:
        return tuple(self.zeros)

    def __call__(self, site: str, z: Tensor, seen: Seen) -> Tensor:
        if site in self.values:
            z = self.values[site].to(z.device) + (z - z.detach())
        return z + self.zeros[site].to(z.device)


def attributions(
    agent: Agent, case: Counterfactual, sites: Mapping[str, Sequence[str]], points: int = POINTS
) -> dict[str, Attribution]:
    """Attribution patching with integrated gradients. All sites are scored by the same passes.

    Args:
        agent: One with gradients; see `Abilities.gradients`.
        case: The two prompts.
        sites: Those to score, for each choice of tokens. The choices must not overlap, and should
            hold all the tokens in which the prompts differ, as `vision` and `question` do. An agent
            whose sites have no tokens takes `last`.
        points: The gradient is taken at this many points between the prompts, since a margin that
            has saturated has none at either end.

    Returns:
        An attribution for each choice of tokens.
    """
    # The first residual stream is moved between the prompts, and later sites follow from it. In an
    # agent that has none, every site is moved.
    first = [site for site in agent.sites.values() if site.kind == "residual"][:1]
    moved = {s.name for s in agent.sites.values() if not first or s.layer <= first[0].layer}
    patchers = [
        Patcher(agent, case, list(dict.fromkeys([*names, *(s.name for s in first)])), tokens)
        for tokens, names in sites.items()
    ]
    shares = (np.arange(require_int("points", points, 1, 64)) + 0.5) / points
    if hasattr(agent, "log_probabilities"):
        gradients = BackOff()(partial(_through_edits, agent, patchers, shares, moved))
    else:
        gradients = [_on_request(agent, patcher, shares, moved) for patcher in patchers]
    return {
        tokens: Attribution(
            {site: patcher.source[site] - patcher.base[site] for site in names},
            {site: slopes[site] for site in names},
        )
        for (tokens, names), patcher, slopes in zip(sites.items(), patchers, gradients, strict=True)
    }


@torch.enable_grad()
def _through_edits(
    agent: Any, patchers: Sequence[Patcher], shares: Floats, moved: Collection[str]
) -> list[Values]:
    """For each patcher and site, the mean gradient at these shares of the way to the source."""
    case = patchers[0].case
    zeros = [
        {site: torch.zeros(z.shape, requires_grad=True) for site, z in patcher.base.items()}
        for patcher in patchers
    ]
    requests = []
    for share in shares:
        edits = [
            Placed(_Probed(tensors(patcher.between(share, moved)), offsets), patcher.tokens)
            for patcher, offsets in zip(patchers, zeros, strict=True)
        ]
        requests.append(replace(case.base, edits=(*case.base.edits, *edits)))
    margin = case.margin(agent.log_probabilities(requests)).mean()
    leaves = [zero for offsets in zeros for zero in offsets.values()]
    if margin.requires_grad:  # it does not if the answer depends on none of the sites
        leaves = list(torch.autograd.grad(margin, leaves, materialize_grads=True))
    slopes = (leaf.detach().numpy() for leaf in leaves)
    return [{site: next(slopes) for site in offsets} for offsets in zeros]


def _on_request(agent: Agent, patcher: Patcher, shares: Floats, moved: Collection[str]) -> Values:
    """The same from `Request.gradients`, which gives that of Yes against No at the last token."""
    if sorted(patcher.case.options) != [0, 1] or patcher.tokens != "last":
        raise InputError(
            "to trace an agent with tokens, or with more than two options, give it a method "
            "`log_probabilities`; see Abilities.gradients"
        )
    requests = (patcher.request(patcher.between(share, moved)) for share in shares)
    decisions = agent.decide([replace(request, gradients=patcher.sites) for request in requests])
    sign = 1 if patcher.case.options[1] else -1
    return {
        site: sign * np.mean([decision.gradients[site] for decision in decisions], axis=0)[None]
        for site in patcher.sites
    }
