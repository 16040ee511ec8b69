"""Where the clip's effect passes: one layer's state is swapped between the clips of a pair."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from agents import Agent
from eval.core.asking import fill_conditions
from eval.core.methods.patching import edited, in_cells, margin_rows, others
from interventions.interchange import Twins
from interventions.patching import Overwrite
from relay_env.pairs import Pair
from relay_runs.folder import Row, Run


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


def layer_rows(twins: Twins, where: Sequence[LayerSwap]) -> list[Row]:
    """For the one pair of `twins`: its margins with no edit, and under each swap."""
    plan = {"none": in_cells(twins)}
    for tokens in dict.fromkeys(place.tokens for place in where):
        here = [place for place in where if place.tokens == tokens]
        sites = tuple(site for place in here for site in place.sites)
        donors = others(twins.agent.decide(in_cells(twins, record=sites, record_at=tokens)))
        for place in here:
            swaps = [Overwrite({s: donor.activations[s] for s in place.sites}) for donor in donors]
            plan[place.name] = edited(plan["none"], swaps, tokens)
    fields = {place.name: {"tokens": place.tokens, "layer": place.layer} for place in where}
    return margin_rows(twins, plan, fields)


def map_layers(run: Run, sample: Twins, pairs: Sequence[Pair], where: Sequence[LayerSwap]) -> None:
    """Fill the table `layers` with the `layer_rows` of each pair."""

    def rows_of(pair: Pair) -> list[Row]:
        return layer_rows(sample.of([pair]), where)

    names = ["none", *(place.name for place in where)]
    fill_conditions(run, "Mapping layers", pairs, names, rows_of, table="layers")
