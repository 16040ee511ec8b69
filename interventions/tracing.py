"""Which sites carry the difference between two prompts to the answer.

Attribution patching estimates every site's effect from a few gradients. Activation patching
measures a set of sites exactly, and path patching measures what one site does through another.
docs/tracing.md explains the methods and their limits.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from agents import Agent, Decision, Placed, Request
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

    def recording(self, sites: Sequence[str], tokens: str) -> list[Request]:
        """Both requests, each with a record of these sites."""
        both = self.base, self.source
        return [replace(request, record=tuple(sites), record_at=tokens) for request in both]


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
        recorded: The answers to `case.recording(sites, tokens)`, if they are at hand.

    Attributes:
        total: The effect of replacing the whole prompt.
    """

    def __init__(
        self,
        agent: Agent,
        case: Counterfactual,
        sites: Sequence[str],
        tokens: str = "question",
        recorded: Sequence[Decision] = (),
    ) -> None:
        self._agent, self.case, self.sites = agent, case, tuple(sites)
        decisions = recorded or agent.decide(case.recording(sites, tokens))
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
class _Moved:
    """Sets some sites, and still lets gradients through to what came before them."""

    values: Mapping[str, Tensor]
    reads: tuple[str, ...] = ()

    @property
    def writes(self) -> tuple[str, ...]:
        return tuple(self.values)

    def __call__(self, site: str, z: Tensor, seen: Seen) -> Tensor:
        return self.values[site].to(z.device) + (z - z.detach())


class _Probed(_Moved):
    """Adds its `values`, which are zeros. Their gradients are then those at their sites."""

    def __call__(self, site: str, z: Tensor, seen: Seen) -> Tensor:
        return z + self.values[site].to(z.device)

    def side_by_side(self, sites: Sequence[str], z: Tensor) -> Tensor:
        """The same for all the heads of a layer, in two operations."""
        return z + torch.cat([self.values[site] for site in sites], dim=1).to(z.device)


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
    return attributions_of(agent, [case], sites, points)[0]


def attributions_of(
    agent: Agent,
    cases: Sequence[Counterfactual],
    sites: Mapping[str, Sequence[str]],
    points: int = POINTS,
) -> list[dict[str, Attribution]]:
    """The `attributions` of several cases, which share their passes."""
    # The first residual stream is moved between the prompts, and later sites follow from it. In an
    # agent that has none, every site is moved.
    first = [site for site in agent.sites.values() if site.kind == "residual"][:1]
    moved = {s.name for s in agent.sites.values() if not first or s.layer <= first[0].layer}
    recorded = {
        tokens: list(dict.fromkeys([*names, *(site.name for site in first)]))
        for tokens, names in sites.items()
    }
    by_case = _patchers(agent, cases, recorded)
    shares = (np.arange(require_int("points", points, 1, 64)) + 0.5) / points
    if hasattr(agent, "log_probabilities"):
        gradients = BackOff()(partial(_through_edits, agent, by_case, shares, moved))
    else:
        gradients = [[_on_request(agent, p, shares, moved) for p in group] for group in by_case]
    return [
        {
            tokens: Attribution(
                {site: patcher.source[site] - patcher.base[site] for site in names},
                {site: slopes[site] for site in names},
            )
            for (tokens, names), patcher, slopes in zip(sites.items(), *of_case, strict=True)
        }
        for of_case in zip(by_case, gradients, strict=True)
    ]


def _patchers(
    agent: Agent, cases: Sequence[Counterfactual], sites: Mapping[str, Sequence[str]]
) -> list[list[Patcher]]:
    """For each case, one for each choice of tokens. All are recorded at once.

    The views come before the question, so cases that differ only there share the views' record.
    """

    def key(case: Counterfactual, tokens: str) -> Hashable:
        both = case.base, case.source
        before = tuple((id(one.memory), one.question.briefing, one.edits) for one in both)
        return before if tokens == "vision" else (id(case), tokens)

    asked = {key(c, t): c.recording(sites[t], t) for c, t in product(cases, sites)}
    decisions = iter(agent.decide(list(chain(*asked.values()))))
    records = {name: (next(decisions), next(decisions)) for name in asked}
    return [[Patcher(agent, c, sites[t], t, records[key(c, t)]) for t in sites] for c in cases]


@torch.enable_grad()
def _through_edits(
    agent: Any, by_case: Sequence[Sequence[Patcher]], shares: Floats, moved: Collection[str]
) -> list[list[Values]]:
    """For each patcher and site, the mean gradient at these shares of the way to the source."""
    zeros, requests = {}, []
    for patchers in by_case:
        for patcher in patchers:
            zeros[patcher] = {
                site: torch.zeros(z.shape, requires_grad=True) for site, z in patcher.base.items()
            }
        # All the shares get the very same edit, which an agent can then apply to them at once.
        probes = [Placed(_Probed(zeros[patcher]), patcher.tokens) for patcher in patchers]
        for share in shares:
            moves = [Placed(_Moved(tensors(p.between(share, moved))), p.tokens) for p in patchers]
            base = patchers[0].case.base
            requests.append(replace(base, edits=(*base.edits, *moves, *probes)))
    scores = agent.log_probabilities(requests).split(len(shares))
    margin: Any = sum(
        group[0].case.margin(s).mean() for group, s in zip(by_case, scores, strict=True)
    )
    leaves = [zero for by_site in zeros.values() for zero in by_site.values()]
    if margin.requires_grad:  # it does not if the answer depends on none of the sites
        leaves = list(torch.autograd.grad(margin, leaves, materialize_grads=True))
    slopes = (leaf.detach().numpy() for leaf in leaves)
    return [[{site: next(slopes) for site in zeros[p]} for p in group] for group in by_case]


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
