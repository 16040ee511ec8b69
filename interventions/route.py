"""The route from a belief to an action: tracing on twins, and a write at the sites that it finds.

A site that carries the answer has as large an effect as one that carries the belief. They differ
once the rule is reversed, so sites are ranked by what the usual rule's values do in every cell.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, permutations
from typing import Any

import numpy as np

from agents import Agent
from agents.forms import matched
from agents.protocol import abilities_of, identity_of
from agents.sites import GROUPS
from interventions.interchange import (
    SEEN,
    USUAL_CELLS,
    YES_IF_SEEN,
    Location,
    Twins,
    follows_written,
    locations,
    toward_written,
)
from interventions.learning import class_means, learn
from interventions.recording import sites_of
from interventions.tracing import POINTS, Counterfactual, Edge, Floats, Patcher, attributions_of
from probes import ProbeSet
from relay_env import InputError
from relay_env.pairs import CELLS

STRENGTHS = (1.0, 1.5, 2.0)
MOST_SITES = 0.1  # the share of an agent's sites that a route may have, by default
FAITHFUL = 0.95  # the validation faithfulness at which a route needs no further sites
_NEAR_BEST, _CARRIES = 0.9, 0.5  # shares of a layer's effect; see `search_starts`
_TINY = 1e-12

Advance = Callable[[int], object]


def traced_sites(agent: Agent, kind: str | None = None) -> tuple[str, ...]:
    """The sites of a `kind`: by default the heads, or else the agent's first kind.

    An agent that cannot be traced is refused.
    """
    has_heads = any(site.kind == "head" for site in agent.sites.values())
    sites = sites_of(agent, kind or ("head" if has_heads else None))
    abilities = abilities_of(agent)
    if not (abilities.gradients and abilities.margins):
        raise InputError(
            f"the agent {identity_of(agent)['name']} gives no gradients, which tracing needs: use "
            "a model with the score read-out, or a network"
        )
    return sites


def traced_tokens(agent: Agent) -> str:
    """Where sites are patched and written. An edit at a frame's tokens may only repaint it."""
    return "question" if any(site.tokens for site in agent.sites.values()) else "last"


def set_sizes(count: int, most: int | None = None) -> list[int]:
    """1, 2, 4 and so on, up to `most` of `count` sites. By default that is a tenth of them."""
    most = most or max(min(2, count), int(MOST_SITES * count))
    return [*(2**power for power in range((most - 1).bit_length())), most]


def counterfactual(twins: Twins, pair: int, cell: int, belief: int = SEEN) -> Counterfactual:
    """The clip of a pair that holds `belief` as the base, and its twin as the source."""
    no, yes = twins.options(pair)
    says_yes = (YES_IF_SEEN[cell] > 0) == (belief == SEEN)
    base, source = (twins.request(pair, held, cell) for held in (belief, 1 - belief))
    return Counterfactual(base, source, (yes, no) if says_yes else (no, yes))


def _patchers(twins: Twins, pair: int, sites: Sequence[str], cells: int) -> list[Patcher]:
    """Over pairs, the cells take turns, and so does the twin that is patched."""
    count, tokens = len(twins.questions), traced_tokens(twins.agent)
    turns = range(pair * (cells := min(cells, count)), (pair + 1) * cells)
    beliefs = [(turn // count + turn % count) % 2 for turn in turns]
    cases = map(partial(counterfactual, twins, pair), [turn % count for turn in turns], beliefs)
    return [Patcher(twins.agent, case, sites, tokens) for case in cases]


def patch_effects(
    twins: Twins, pair: int, sets: Sequence[Sequence[str]], cells: int = 2
) -> tuple[Floats, float]:
    """The exact effect of patching each set of sites, and that of swapping the whole clip.

    Both are in logits, and are means over so many of the pair's `cells`.
    """
    patchers = _patchers(twins, pair, sorted(set().union(*sets)), cells)
    effects = np.mean([patcher.patched(sets) for patcher in patchers], axis=0)
    return effects, float(np.mean([patcher.total for patcher in patchers]))


def path_effects(
    twins: Twins, pair: int, edges: Sequence[Edge], cells: int = 2
) -> tuple[Floats, float]:
    """The same for each edge, while the other sites that these edges name are held still.

    The rest of the agent stays free, so an edge holds all the ways that pass no other named site.
    """
    sites = sorted({site for edge in edges for site in edge if site})
    patchers = _patchers(twins, pair, sites, cells)
    effects = np.mean([patcher.paths(edges) for patcher in patchers], axis=0)
    return effects, float(np.mean([patcher.total for patcher in patchers]))


def faithful_sites(validation: Twins, ranking: Sequence[str], sizes: Sequence[int]) -> list[str]:
    """The fewest of the best sites that reach `FAITHFUL` on these pairs, or else the most."""
    for size in sizes[:-1]:
        pairs = range(len(validation.pairs))
        patched = [patch_effects(validation, pair, [ranking[:size]]) for pair in pairs]
        effect, total = np.sum([(effect, total) for [effect], total in patched], axis=0)
        if effect >= FAITHFUL * total > 0:
            return list(ranking[:size])
    return list(ranking[: sizes[-1]])


@dataclass(frozen=True)
class Survey:
    """What attribution patching finds on some twins. It holds plain values only.

    Attributes:
        effect: By site, the estimated effect of patching it, in logits. MLPs are included.
        belief: By site, the estimated effect of its twins' difference under the usual rule, in the
            cell where that is least. 1 is the largest effect of any site in that cell.
        streams: By group of tokens and by residual site, the same as a share of the layer's effect.
        token_map: For the first pair and cell, each residual site's effect at each token.
        places: The layer and the index of each site that has an `effect`.
    """

    effect: dict[str, float]
    belief: dict[str, float]
    streams: dict[str, dict[str, float]]
    token_map: dict[str, list[float]]
    places: dict[str, list[int]]

    @property
    def ranking(self) -> list[str]:
        """The sites, from the one that carries most of the belief."""
        return sorted(self.belief, key=lambda site: -self.belief[site])

    def leading(self, count: int) -> list[str]:
        """The sites that are worth exact patches. Half carry most of the belief, and the rest have
        the largest effects, which may be those of the answer."""
        by_effect = sorted(self.belief, key=lambda site: -abs(self.effect[site]))
        return list(dict.fromkeys([*self.ranking[: count // 2], *by_effect]))[:count]

    def edges(self, count: int) -> list[Edge]:
        """From each of the `leading` sites to each later one, and to the answer."""
        layers = {site: self.places[site][0] for site in self.leading(count)}
        between = [(a, b) for a, b in permutations(layers, 2) if layers[a] < layers[b]]
        return [*between, *((site, None) for site in layers)]


def survey(
    twins: Twins, kind: str | None = None, points: int = POINTS, advance: Advance = int
) -> Survey:
    """Score every site, from `points` gradients for each pair and cell.

    Args:
        twins: A few pairs are enough.
        kind: As for `traced_sites`.
        points: As for `attributions`.
        advance: Is called with 1 after each pair.
    """
    agent, cells = twins.agent, range(len(twins.questions))
    sites, tokens = traced_sites(agent, kind), traced_tokens(agent)
    mlps, streams = (
        [name for name, site in agent.sites.items() if site.kind == other]
        for other in ("mlp", "residual")
    )
    wanted = {"vision": streams} if streams and tokens != "last" else {}
    wanted[tokens] = list(dict.fromkeys([*sites, *mlps, *streams]))
    # By group and site, each a mean over the pairs for each cell.
    effects: dict[tuple[str, str], Floats] = defaultdict(lambda: np.zeros(len(cells)))
    carried: dict[tuple[str, str], Floats] = defaultdict(lambda: np.zeros(len(cells)))
    token_map = {}
    for pair in range(len(twins.pairs)):
        usual, cases = {}, [counterfactual(twins, pair, cell) for cell in cells]
        by_rule = (attributions_of(agent, cases[k : k + 2], wanted, points) for k in cells[::2])
        for cell, scores in enumerate(chain.from_iterable(by_rule)):
            if cell in USUAL_CELLS:
                usual[CELLS[cell][0]] = scores
            for group, score in scores.items():
                for site, gradient in score.gradients.items():
                    donated = matched(usual[CELLS[cell][0]][group].differences[site], len(gradient))
                    effects[group, site][cell] += score.by_token(site).sum() / len(twins.pairs)
                    carried[group, site][cell] += (donated * gradient).sum() / len(twins.pairs)
            if not (pair or cell):
                token_map = {
                    site: np.hstack([score.by_token(site) for score in scores.values()]).tolist()
                    for site in streams
                }
        advance(1)

    def weakest(group: str, site: str, scale: Any) -> float:
        """Each cell has its own scale: a few points may miss most of a steep rise in its margin."""
        return float((carried[group, site] / np.maximum(scale, _TINY)).min())

    largest = np.abs([carried[tokens, site] for site in sites]).max(axis=0)
    layers = {site: sum(np.abs(effects[group, site]) for group in wanted) for site in streams}
    return Survey(
        {site: float(effects[tokens, site].mean()) for site in (*sites, *mlps)},
        {site: weakest(tokens, site, largest) for site in sites},
        {group: {site: weakest(group, site, layers[site]) for site in streams} for group in wanted},
        token_map,
        {site: [agent.sites[site].layer, agent.sites[site].index] for site in (*sites, *mlps)},
    )


def search_starts(
    agent: Agent, surveyed: Survey, kind: str | None = None, tokens: Sequence[str] = ()
) -> list[Location]:
    """Where to learn a subspace: on both sides of the layer at which the belief leaves the views.

    These are the last layer that carries it at the views' tokens, and the first two that carry it
    at the question's, before it is mixed with the rule. A layer carries it if its share is near the
    best. If none has even half, the trace is no guide, and this is `locations`' even grid.

    Args:
        agent: The one that was surveyed.
        surveyed: From `survey`.
        kind: As for `locations`.
        tokens: Keep to these groups of tokens.
    """
    streams = {g: shares for g, shares in surveyed.streams.items() if not tokens or g in tokens}
    best = max((share for shares in streams.values() for share in shares.values()), default=0)
    starts = []
    if best >= _CARRIES and set(streams) >= set(tokens):
        for group, shares in streams.items():
            layers = [agent.sites[s].layer for s in shares if shares[s] >= _NEAR_BEST * best]
            if chosen := layers[-1:] if group == "vision" else layers[:2]:
                starts += locations(agent, kind, chosen, () if group == "last" else [group])
    return starts or locations(agent, kind, (), tokens)


def token_layout(twins: Twins) -> tuple[list[str], list[tuple[int, int, Any]]]:
    """For the columns of a `token_map`: each one's text; and each frame's start, end and pixels.

    Both are empty for an agent that is no language model.
    """
    agent: Any = twins.agent
    if not hasattr(agent, "adapter"):
        return [], []
    tokens = agent.adapter.tokens(prompt := agent.prompt(twins.request(0, SEEN, 0)))
    columns = [index for group in GROUPS for index in tokens.at(group)]
    # The frames of a video share one run of tokens.
    shown = zip(tokens.spans, () if agent.adapter.video else prompt.pictures, strict=False)
    frames = [(columns.index(a), columns.index(b - 1) + 1, one.pixels) for (a, b), one in shown]
    return [tokens.pieces[index] for index in columns], frames


def write_at(fit: Twins, sites: Sequence[str], strength: float = 1.0, seed: int = 0) -> ProbeSet:
    """One direction at each site, the difference of its class means, for `interventions.write`.

    Along it, a write moves each token toward its own mean in the class that is written.
    """
    layer = min(fit.agent.sites[site].layer for site in sites)
    probes = learn(fit, Location(tuple(sites), traced_tokens(fit.agent), layer), steps=0, seed=seed)
    return replace(probes, source={**probes.source, "strength": strength})


def tuned_write(
    fit: Twins,
    validation: Twins,
    sites: Sequence[str],
    strengths: Sequence[float] = STRENGTHS,
    seed: int = 0,
) -> ProbeSet:
    """The write at `sites`, with the strength that does best for its worst belief and cell.

    Too strong an edit becomes a push toward one answer, which that choice shows.

    Args:
        fit: The pairs that give the class means, under the usual rule.
        validation: Other pairs, on which the strengths are compared. Test on a third set.
        sites: Where to write.
        strengths: Shares of the way to the class mean. `scores["strengths"]` lists their results.
        seed: That of the pairs. The write keeps it, so that later tests can be held out from them.
    """
    unedited, writes = toward_written(validation.margins()), []
    for strength in strengths:
        probes = write_at(fit, sites, strength, seed)
        margins = validation.margins(class_means(probes, fit), probes.source["token"])
        shift = float((toward_written(margins) - unedited).mean(axis=0).min())
        accuracy = follows_written(margins).mean(axis=(0, 1)).tolist()
        scores = {"strength": strength, "least_shift": shift, "validation": accuracy}
        writes.append(replace(probes, scores=scores))
    best = max(writes, key=lambda probes: probes.scores["least_shift"])
    return replace(best, scores={**best.scores, "strengths": [probes.scores for probes in writes]})
