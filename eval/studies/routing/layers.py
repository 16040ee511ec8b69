"""Where the clip's effect passes: one layer's state is swapped between the clips of a pair."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from agents import Agent
from eval.studies.routing.asking import Asker, edited, others, pair_rows
from interventions.patching import Overwrite
from relay_env.pairs import Pair
from relay_runs.folder import Row


@dataclass(frozen=True)
class LayerSwap:
    tokens: str
    layer: int
    sites: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"{self.tokens} {self.layer}"


def layer_swaps(agent: Agent, kind: str, count: int) -> list[LayerSwap]:
    """`count` evenly spaced layers: their residual stream, or failing that the sites of `kind`."""
    sites = list(agent.sites.values())
    kind = "residual" if any(site.kind == "residual" for site in sites) else kind
    by_layer = defaultdict(list)
    for site in sites:
        if site.kind == kind:
            by_layer[site.layer].append(site.name)
    layers = sorted(by_layer)
    picks = np.unique(np.linspace(0, len(layers) - 1, min(count, len(layers))).round().astype(int))
    tokens = ("last", "vision") if all(site.tokens for site in sites) else ("last",)
    return [LayerSwap(at, layers[k], tuple(by_layer[layers[k]])) for at in tokens for k in picks]


def layer_rows(asker: Asker, where: Sequence[LayerSwap], pair: Pair) -> list[Row]:
    memories = [asker.memory(clip) for clip in (pair.seen, pair.unseen)]
    plain = asker.cells(pair, memories)
    plan = {"none": plain}
    for tokens in dict.fromkeys(place.tokens for place in where):
        here = [place for place in where if place.tokens == tokens]
        sites = tuple(site for place in here for site in place.sites)
        recorded = asker.agent.decide(asker.cells(pair, memories, record=sites, record_at=tokens))
        values = [decision.activations for decision in recorded]
        for place in here:
            swaps = [
                Overwrite({site: donor[site] for site in place.sites}) for donor in others(values)
            ]
            plan[place.name] = edited(plain, swaps, tokens)
    fields = {place.name: {"tokens": place.tokens, "layer": place.layer} for place in where}
    return pair_rows(pair, asker.margins(pair, plan), fields)
