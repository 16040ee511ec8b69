"""The rows of the routing test: one for each pair of clips and each patch or control."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from agents import Request
from agents.protocol import Vector
from eval.routing.asking import Asker, edited, others, pair_rows
from interventions import Shift, add
from interventions.edits import unit_directions
from interventions.patching import Overwrite, Vectors, coordinates
from probes import ProbeSet
from relay_env.pairs import CELLS, Pair
from relay_runs.folder import Row

MIN_RANDOM = 19
ALPHA = 10.0  # the CARD paper's strength, for its gap-shift M


def conditions(random: int) -> list[str]:
    randoms = [f"random #{k + 1}" for k in range(random)]
    return ["none", "patch", *randoms, "overshoot", "every site", "push", "add +", "add -"]


@dataclass(frozen=True)
class Patcher:
    """`sample` is a pair from outside the test, on which the answer's gradient is taken."""

    asker: Asker
    probes: ProbeSet
    sample: Pair
    random: int = MIN_RANDOM
    seed: int = 0

    @cached_property
    def _subspaces(self) -> dict[str, Vectors]:
        found: dict[str, Vectors] = {
            "patch": {site: self.probes[site].direction for site in self.probes.top}
        }
        for k in range(self.random):
            found[f"random #{k + 1}"] = unit_directions(self.probes, [self.seed, k])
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

    def samples(self, pair: Pair) -> list[Request]:
        """A pair's clips under the patch, in two cells: for the noise floor."""
        memories = [self.asker.memory(clip) for clip in (pair.seen, pair.unseen)]
        seen, unseen = self.asker.agent.decide(
            self.asker.belief(pair, memories, record=self.probes.top)
        )
        gap = coordinates(self.probes, seen.activations, unseen.activations)
        shift = Shift({site: gap[site] * unit for site, unit in self._subspaces["patch"].items()})
        return edited(self.asker.cells(pair, memories)[::2], [shift] * len(CELLS))

    def rows(self, pairs: Sequence[Pair]) -> list[Row]:
        return [row for pair in pairs for row in self._rows(pair)]

    def _rows(self, pair: Pair) -> list[Row]:
        asker, probes = self.asker, self.probes
        memories = [asker.memory(clip) for clip in (pair.seen, pair.unseen)]
        plain = asker.cells(pair, memories, record=tuple(probes.probes))
        donors = asker.belief(pair, memories, record=probes.top)
        *decisions, seen, unseen = asker.agent.decide([*plain, *donors])
        gap = coordinates(probes, seen.activations, unseen.activations)
        length = float(np.linalg.norm(list(gap.values())))

        # The seen clip is patched away from the belief, and the unseen one toward it.
        plan: dict[str, list[Request]] = {}
        for name, units in self._subspaces.items():
            shifts = [Shift({s: sign * gap[s] * u for s, u in units.items()}) for sign in (-1, 1)]
            plan[name] = edited(plain, [shift for shift in shifts for _ in CELLS])
        plan["overshoot"] = edited(plain, others([one.edits[0].edit for one in plan["patch"]]))
        plan["every site"] = edited(plain, [Overwrite(d.activations) for d in others(decisions)])
        pushes = [
            Shift({site: sign * length * u for site, u in uphill.items()})
            for sign in (-1, 1)
            for uphill in self._uphill
        ]
        plan["push"] = edited(plain, pushes)
        blind = [asker.memory(clip) for clip in pair.blind]
        usual = asker.cells(pair, [*memories, *blind])[:: len(CELLS)]
        for name, shift in self._added.items():
            plan[name] = edited(usual, [shift] * len(usual))

        margins = {"none": [asker.margin(pair, d) for d in decisions], **asker.margins(pair, plan)}
        fields = {name: {"edit": "random"} for name in self._subspaces if name != "patch"}
        rows = pair_rows(pair, margins, fields)
        rows[0]["readings"] = [vote(probes, one.activations) for one in (seen, unseen)]
        return rows

    @cached_property
    def _added(self) -> dict[str, Shift]:
        return {"add +": add(self.probes, ALPHA), "add -": add(self.probes, -ALPHA)}


def vote(probes: ProbeSet, values: Vectors) -> float:
    """The top probes' mean distance from their thresholds, in standard deviations."""
    distances = [
        ((values[site] - probe.centre) @ probe.direction - probe.threshold) / probe.scale
        for site in probes.top
        if (probe := probes[site]).scale > 0
    ]
    return round(float(np.mean(distances)), 6) if distances else 0.0
