"""The rows of the routing test: one for each pair of clips and each patch or control."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from agents import Decision, Edit, Request
from agents.forms import matched
from agents.protocol import Memory, Vector
from agents.sites import Seen
from eval.studies.routing.asking import Asker, edited, others, pair_rows
from eval.studies.routing.options import MIN_RANDOM
from interventions import Shift, add
from interventions.edits import tensors, unit_directions
from interventions.patching import Overwrite, Vectors
from interventions.swap import subspace_of
from probes import ProbeSet
from relay_env.pairs import CELLS, Pair
from relay_runs.folder import Row

ALPHA = 10.0  # the CARD paper's strength, for its gap-shift M
_SIGNS = (-1, 1)  # the seen clip is patched away from the belief, and the unseen one toward it


def conditions(random: int, learned: bool = False) -> list[str]:
    randoms = [f"random #{k + 1}" for k in range(random)]
    controls = ["overshoot", "every site", "push", "add +", "add -"]
    return ["none", "patch", *randoms, *controls, *["whole difference"] * learned]


@dataclass(frozen=True)
class Patcher:
    """`sample` is a pair from outside the test, on which the answer's gradient is taken."""

    asker: Asker
    probes: ProbeSet
    sample: Pair
    random: int = MIN_RANDOM
    seed: int = 0

    @property
    def _tokens(self) -> str:
        return str(self.probes.source["token"]) if self.probes.learned else "last"

    @cached_property
    def _bases(self) -> dict[str, Vectors]:
        """The patch's subspace and the random ones. At each site they are (rank, width)."""
        probes = self.probes
        own = {
            site: subspace_of(probes, site).basis
            if probes.learned
            else probes[site].direction[None]
            for site in probes.top
        }
        found: dict[str, Vectors] = {"patch": own}
        for k in range(self.random):
            first, rng = (
                unit_directions(probes, [self.seed, k]),
                np.random.default_rng([self.seed, k, 1]),
            )
            found[f"random #{k + 1}"] = {s: _completed(first[s], len(own[s]), rng) for s in own}
        return found

    @cached_property
    def _uphill(self) -> list[dict[str, Vector]]:
        """In each cell, the unit direction at the probed sites that most raises the margin."""
        memory = self.asker.memory(self.sample.seen)
        requests = self.asker.cells(self.sample, [memory], gradients=self.probes.top)
        found = []
        for decision in self.asker.agent.decide(requests):
            length = np.sqrt(sum(float(g @ g) for g in decision.gradients.values()))
            found.append({site: g / length for site, g in decision.gradients.items() if length})
        return found

    def _donors(self, pair: Pair, memories: Sequence[Memory]) -> list[Request]:
        """Both clips under one fixed question: in the cell's own, they would carry its answer.

        A learned subspace gets the question of closed loop, and probes the belief question.
        """
        ask = self.asker.cells if self.probes.learned else self.asker.belief
        requests = ask(pair, memories, record=self.probes.top, record_at=self._tokens)
        return requests[:: len(requests) // 2]

    def _gap(self, difference: Vectors) -> dict[str, Vector]:
        """The clips' difference at each token, in the coordinates of the patch's subspace."""
        bases = self._bases["patch"]
        return {site: gap @ bases[site].T for site, gap in difference.items()}

    def _patches(self, gap: Vectors, name: str) -> list[Edit]:
        """An edit for each clip and cell, which moves it by the `gap` inside a subspace."""
        bases = self._bases[name]
        return _moves({site: gap[site] @ bases[site] for site in bases})

    def samples(self, pair: Pair) -> list[Request]:
        """A pair's clips under the patch, in two cells: for the noise floor."""
        memories = [self.asker.memory(clip) for clip in (pair.seen, pair.unseen)]
        gap = self._gap(_difference(*self.asker.agent.decide(self._donors(pair, memories))))
        return edited(self.asker.cells(pair, memories), self._patches(gap, "patch"), self._tokens)[
            ::2
        ]

    def rows(self, pairs: Sequence[Pair]) -> list[Row]:
        return [row for pair in pairs for row in self._rows(pair)]

    def _rows(self, pair: Pair) -> list[Row]:
        asker, probes, tokens = self.asker, self.probes, self._tokens
        memories = [asker.memory(clip) for clip in (pair.seen, pair.unseen)]
        plain = asker.cells(pair, memories, record=tuple(probes.probes), record_at=tokens)
        *decisions, seen, unseen = asker.agent.decide([*plain, *self._donors(pair, memories)])
        gap = self._gap(difference := _difference(seen, unseen))
        length = float(np.sqrt(sum((rows**2).sum(axis=1).mean() for rows in gap.values())))

        edits = {name: self._patches(gap, name) for name in self._bases}
        edits["overshoot"] = others(edits["patch"])
        edits["every site"] = [Overwrite(decision.activations) for decision in others(decisions)]
        plan = {name: edited(plain, own, tokens) for name, own in edits.items()}
        pushes = [
            Shift({site: sign * length * u for site, u in uphill.items()})
            for sign in _SIGNS
            for uphill in self._uphill
        ]
        plan["push"] = edited(plain, pushes)
        blind = [asker.memory(clip) for clip in pair.blind]
        usual = asker.cells(pair, [*memories, *blind])[:: len(CELLS)]
        for name, shift in self._added.items():
            plan[name] = edited(usual, [shift] * len(usual), tokens)
        if probes.learned:
            plan["whole difference"] = edited(plain, _moves(difference), tokens)

        margins = {"none": [asker.margin(pair, d) for d in decisions], **asker.margins(pair, plan)}
        fields = {name: {"edit": "random"} for name in self._bases if name != "patch"}
        rows = pair_rows(pair, margins, fields)
        rows[0]["readings"] = [vote(probes, donor.activations) for donor in (seen, unseen)]
        return rows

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
    found = {}
    for site, values in seen.activations.items():
        high, low = np.atleast_2d(values, unseen.activations[site])
        found[site] = high - matched(low, len(high))
    return found


@dataclass(frozen=True, eq=False)
class _ShiftEach:
    """Adds a row of its own to each token."""

    rows: Mapping[str, Tensor]
    reads: tuple[str, ...] = ()

    @property
    def writes(self) -> tuple[str, ...]:
        return tuple(self.rows)

    def __call__(self, site: str, z: Tensor, seen: Seen) -> Tensor:
        return z + matched(self.rows[site], len(z)).to(z.device)


def _moves(difference: Vectors) -> list[Edit]:
    """An edit for each clip and cell, which moves it toward its twin by (tokens, width)."""
    one_token = all(len(rows) == 1 for rows in difference.values())
    moves: list[Edit] = [
        Shift({site: sign * rows[0] for site, rows in difference.items()})
        if one_token
        else _ShiftEach(tensors({site: sign * rows for site, rows in difference.items()}))
        for sign in _SIGNS
    ]
    return [move for move in moves for _ in CELLS]


def vote(probes: ProbeSet, values: Vectors) -> float:
    """The top probes' mean distance from their thresholds, in standard deviations."""
    distances = [
        ((_mean(values[site]) - probe.centre) @ probe.direction - probe.threshold) / probe.scale
        for site in probes.top
        if (probe := probes[site]).scale > 0
    ]
    return round(float(np.mean(distances)), 6) if distances else 0.0
