"""The rows of the routing test: one for each pair of clips and each patch or control."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np

from agents import Decision, Edit, Placed, Request
from agents.forms import matched
from agents.protocol import Vector
from eval.core.methods.options import MIN_RANDOM
from interventions import Shift, add
from interventions.edits import unit_directions
from interventions.interchange import BELIEF, SEEN, UNSEEN, Twins
from interventions.patching import Overwrite, Vectors, shift_tokens
from interventions.swap import subspace_of
from probes import ProbeSet
from relay_env.pairs import CELLS, Pair
from relay_runs.folder import Row

ALPHA = 10.0  # the CARD paper's strength, for its gap-shift M
_CLIPS = (SEEN, UNSEEN)  # the order of a row's margins
_SIGNS = (-1, 1)  # the seen clip is patched away from the belief, and the unseen one toward it


def in_cells(twins: Twins, pair: int = 0, **fields: Any) -> list[Request]:
    """Each of the pair's clips in each cell, in the order of a row's margins."""
    return [
        twins.request(pair, clip, cell, **fields) for clip in _CLIPS for cell in range(len(CELLS))
    ]


def edited(
    requests: Sequence[Request], edits: Sequence[Edit], tokens: str = "last"
) -> list[Request]:
    """Each request under its own edit."""
    return [
        Request(request.memory, request.question, (Placed(edit, tokens),))
        for request, edit in zip(requests, edits, strict=True)
    ]


def others(values: Sequence[Any]) -> list[Any]:
    """For each clip and cell, the other clip's value in that cell."""
    return [*values[len(CELLS) :], *values[: len(CELLS)]]


def margin_rows(
    twins: Twins, plan: Mapping[str, Sequence[Request]], fields: Mapping[str, Row]
) -> list[Row]:
    """For the one pair of `twins`: a row of margins for each condition, with any `fields` of it."""
    [pair] = twins.pairs
    decisions = twins.agent.decide(list(chain.from_iterable(plan.values())))
    margins = iter(twins.margins_of(decisions).round(6).tolist())
    about = {"pair": pair.name, "family": pair.family}
    return [
        about
        | {"condition": name, **fields.get(name, {}), "margins": [*islice(margins, len(asked))]}
        for name, asked in plan.items()
    ]


def conditions(random: int, learned: bool = False) -> list[str]:
    randoms = [f"random #{k + 1}" for k in range(random)]
    controls = ["overshoot", "every site", "push", "add +", "add -"]
    return ["none", "patch", *randoms, *controls, *["whole difference"] * learned]


@dataclass(frozen=True)
class Patcher:
    """`sample` begins with a pair from outside the test. The answer's gradient is taken on it."""

    sample: Twins
    probes: ProbeSet
    random: int = MIN_RANDOM
    seed: int = 0

    @property
    def _tokens(self) -> str:
        return str(self.probes.source["token"]) if self.probes.learned else "last"

    @cached_property
    def _bases(self) -> dict[str, Vectors]:
        """The patch's subspace and the random ones. At each site they are (rank, width)."""
        probes = self.probes
        patch = {
            site: subspace_of(probes, site).basis
            if probes.learned
            else probes[site].direction[None]
            for site in probes.top
        }
        bases: dict[str, Vectors] = {"patch": patch}
        for draw in range(self.random):
            first = unit_directions(probes, [self.seed, draw])
            rng = np.random.default_rng([self.seed, draw, 1])
            bases[f"random #{draw + 1}"] = {
                s: _completed(first[s], len(patch[s]), rng) for s in patch
            }
        return bases

    @cached_property
    def _uphill(self) -> list[dict[str, Vector]]:
        """In each cell, the unit direction at the probed sites that most raises the margin."""
        requests = in_cells(self.sample, gradients=self.probes.top)[: len(CELLS)]
        directions = []
        for decision in self.sample.agent.decide(requests):
            length = np.sqrt(sum(float(g @ g) for g in decision.gradients.values()))
            directions.append({s: g / length for s, g in decision.gradients.items() if length})
        return directions

    def _donors(self, twins: Twins) -> list[Request]:
        """Both clips under one fixed question: in the cell's own, they would carry its answer.

        A learned subspace gets the question of closed loop, and probes the belief question.
        """
        cell, sites = 0 if self.probes.learned else BELIEF, self.probes.top
        return [
            twins.request(0, clip, cell, record=sites, record_at=self._tokens) for clip in _CLIPS
        ]

    def _gap(self, difference: Vectors) -> dict[str, Vector]:
        """The clips' difference at each token, in the coordinates of the patch's subspace."""
        bases = self._bases["patch"]
        return {site: gap @ bases[site].T for site, gap in difference.items()}

    def _patches(self, gap: Vectors, name: str) -> list[Edit]:
        """An edit for each clip and cell, which moves it by the `gap` inside a subspace."""
        bases = self._bases[name]
        return _moves({site: gap[site] @ bases[site] for site in bases})

    def samples(self) -> list[Request]:
        """The sample's clips under the patch, in two cells: for the noise floor."""
        gap = self._gap(_difference(*self.sample.agent.decide(self._donors(self.sample))))
        return edited(in_cells(self.sample), self._patches(gap, "patch"), self._tokens)[::2]

    def rows(self, pair: Pair) -> list[Row]:
        """A row for each of the `conditions`."""
        twins, probes, tokens = self.sample.of([pair]), self.probes, self._tokens
        plain = in_cells(twins, record=tuple(probes.probes), record_at=tokens)
        *decisions, seen, unseen = twins.agent.decide([*plain, *self._donors(twins)])
        gap = self._gap(difference := _difference(seen, unseen))
        length = float(np.sqrt(sum((rows**2).sum(axis=1).mean() for rows in gap.values())))

        edits = {name: self._patches(gap, name) for name in self._bases}
        edits["overshoot"] = others(edits["patch"])
        edits["every site"] = [Overwrite(decision.activations) for decision in others(decisions)]
        plan = {name: edited(plain, edits[name], tokens) for name in edits}
        pushes = [
            Shift({site: sign * length * u for site, u in uphill.items()})
            for sign in _SIGNS
            for uphill in self._uphill
        ]
        plan["push"] = edited(plain, pushes)
        usual = [twins.request(0, clip, 0) for clip in (*_CLIPS, *range(2, 2 + len(pair.blind)))]
        for name, shift in self._added.items():
            plan[name] = edited(usual, [shift] * len(usual), tokens)
        if probes.learned:
            plan["whole difference"] = edited(plain, _moves(difference), tokens)

        unedited: Row = {"pair": pair.name, "family": pair.family, "condition": "none"}
        unedited["margins"] = twins.margins_of(decisions).round(6).tolist()
        unedited["readings"] = [vote(probes, donor.activations) for donor in (seen, unseen)]
        fields = {name: {"edit": "random"} for name in self._bases if name != "patch"}
        return [unedited, *margin_rows(twins, plan, fields)]

    @cached_property
    def _added(self) -> dict[str, Shift]:
        return {"add +": add(self.probes, ALPHA), "add -": add(self.probes, -ALPHA)}


def _mean(values: Vector) -> Vector:
    """Over the tokens, if the site was recorded at several."""
    return np.asarray(np.atleast_2d(values).mean(axis=0))


def _completed(first: Vector, rank: int, rng: np.random.Generator) -> Vector:
    """Orthonormal rows, of which the first is given and the rest are random."""
    rest = rng.standard_normal((rank - 1, len(first)))
    return np.vstack([first, np.linalg.qr(np.vstack([first, rest]).T)[0].T[1:]])


def _difference(seen: Decision, unseen: Decision) -> dict[str, Vector]:
    """Each site's (tokens, width). A mean would lose most of it: each token differs its own way."""
    differences = {}
    for site, values in seen.activations.items():
        high, low = np.atleast_2d(values, unseen.activations[site])
        differences[site] = high - matched(low, len(high))
    return differences


def _moves(difference: Vectors) -> list[Edit]:
    """An edit for each clip and cell, which moves it toward its twin by (tokens, width)."""
    moves = [shift_tokens({s: sign * rows for s, rows in difference.items()}) for sign in _SIGNS]
    return [move for move in moves for _ in CELLS]


def vote(probes: ProbeSet, values: Vectors) -> float:
    """The top probes' mean distance from their thresholds, in standard deviations."""
    distances = [
        ((_mean(values[site]) - probe.centre) @ probe.direction - probe.threshold) / probe.scale
        for site in probes.top
        if (probe := probes[site]).scale > 0
    ]
    return round(float(np.mean(distances)), 6) if distances else 0.0
