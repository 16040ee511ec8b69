"""Agents whose wiring is known by construction, for trying the routing test on."""

import zlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import ortho_group
from torch import Tensor

from agents import Abilities, Decision, Request, Site
from agents.sites import Seen
from relay_env import View
from relay_env.pairs import CELLS, Quiz

Floats = NDArray[np.float64]
Memory = tuple[float, int]
"""The belief as +1 or -1, and a key for the clip's nuisance features."""

WIRINGS = {
    "routed": "the policy reads the belief from the probed sites",
    "routed, stuck on No": "the same, under a bias that no edit overcomes",
    "means Yes": "the probed direction holds the answer to whatever is asked, made elsewhere",
    "action plan": "the probed direction holds the plan to let go, made from the belief elsewhere",
    "past the sites": "the probed sites hold the belief, and the policy takes it from elsewhere",
    "unused": "the probed sites hold the belief, and the policy ignores it",
}
TEMPTING = {
    "dormant path": "as unused, but a direction that never varies would be read as the belief",
    "dormant path, used elsewhere": "as past the sites, with that dormant direction too",
    "writes the answer": "as unused, but a direction that never varies would be read as the action",
}
"""Wirings made to mislead a search for a subspace."""
LAYERS, HEADS, WIDTH = 7, 4, 8
_CARRIERS = 2  # as many as the probes keep
_STUCK = 20.0
_UNDERNEATH = {
    **dict.fromkeys(TEMPTING, "unused"),
    "dormant path, used elsewhere": "past the sites",
}
_DORMANT = 1  # the feature of the carrying sites that is always 0, in the tempting wirings


class Planted:
    """Each site is a feature and seven nuisance features, in a random basis of its own.

    The seed also draws the carrying sites, the gain, the noise, and a weak dependence of every
    answer on the nuisance features of every site.
    """

    abilities = Abilities("decision", privileged=True, gradients=True)

    def __init__(self, wiring: str, quiz: Quiz, seed: int) -> None:
        rng, count = np.random.default_rng(seed), LAYERS * HEADS
        self.identity = {"name": wiring, "weights": f"{wiring} {seed}"}
        self.sites = {
            f"head.{layer}.{head}": Site(f"head.{layer}.{head}", "head", WIDTH, layer, head)
            for layer in range(LAYERS)
            for head in range(HEADS)
        }
        tempting, wiring = wiring in TEMPTING and wiring, _UNDERNEATH.get(wiring, wiring)
        self._wiring, self._seed = wiring, seed
        self._row = {name: row for row, name in enumerate(self.sites)}
        self._cell = {(q.briefing, q.text): k for k, q in enumerate((*quiz.cells, quiz.belief))}
        self._basis = ortho_group.rvs(WIDTH, count, random_state=rng)
        self._carriers = rng.choice(count - HEADS, _CARRIERS, replace=False)
        self._late = count - 1 - rng.integers(HEADS)
        self._source = np.array([self._late] if wiring == "past the sites" else self._carriers)
        wording, rule = np.array([*CELLS, (1, 1)]).T
        signs = {"means Yes": 1, "action plan": wording, "past the sites": 1, "unused": 0}
        self._gains = np.full(len(rule), rng.uniform(1, 4)) * signs.get(wiring, wording * rule)
        self._noise = rng.uniform(0.25, 0.7)
        self._bias = rng.normal(0, 0.5, len(self._cell)) - _STUCK * wiring.endswith("No")
        self._offsets, self._leaks = rng.normal(0, 1, (2, len(self._cell), count, WIDTH))
        self._offsets[..., 0] = self._leaks[..., 0] = 0
        self._leaks *= rng.uniform(0.003, 0.02)
        self._woken = np.zeros(len(rule))  # each cell's gain on the dormant direction
        if tempting:
            self._woken += (
                rng.uniform(2, 6) * wording * (1 if tempting == "writes the answer" else rule)
            )
        self._unedited = lru_cache(64)(self._heads)

    def start(self, role: str) -> Memory:
        return -1.0, 0

    def observe(self, memories: Sequence[Memory], observations: Sequence[View]) -> list[Memory]:
        return [
            (1.0 if (view.truth or {})["belief"] else -1.0, zlib.crc32(view.array.tobytes(), key))
            for (_, key), view in zip(memories, observations, strict=True)
        ]

    def _cells(self, requests: Sequence[Request]) -> list[int]:
        return [self._cell[one.question.briefing, one.question.text] for one in requests]

    def _heads(self, memory: Memory, cell: int) -> Floats:
        """(sites, width). Under the belief question, every wiring shows the belief alike."""
        belief, key = memory
        features = np.random.default_rng([self._seed, key]).normal(0, 1, self._offsets.shape[1:])
        features[:, 0] *= self._noise
        carried = belief
        if cell < len(CELLS):
            wording, rule = CELLS[cell]
            carried = belief * {"means Yes": wording * rule, "action plan": rule}.get(
                self._wiring, 1
            )
            features[self._late, 0] += wording * rule * belief * (self._wiring == "past the sites")
        features[self._carriers, 0] += carried
        features[self._carriers, _DORMANT] *= not self._woken.any()
        return np.asarray(np.einsum("sij,sj->si", self._basis, features + self._offsets[cell]))

    def _sites(self, requests: Sequence[Request], cells: Sequence[int]) -> Tensor:
        """(requests, sites, width), after the edits."""
        pairs = zip(requests, cells, strict=True)
        plain = np.stack([self._unedited(request.memory, cell) for request, cell in pairs])
        changed: dict[tuple[int, int], Tensor] = {}
        for number, request in enumerate(requests):
            for placed in request.edits:
                for site in placed.edit.writes:
                    place = number, self._row[site]
                    if place not in changed and site in (
                        shifts := getattr(placed.edit, "shifts", {})
                    ):
                        plain[place] += shifts[site].numpy()
                        continue
                    z = changed.get(place, torch.from_numpy(plain[place][None]).float())
                    changed[place] = placed.edit(site, z, Seen())
        if not changed:
            return torch.from_numpy(plain)
        where = tuple(torch.tensor(list(changed)).T)
        return torch.from_numpy(plain).index_put(where, torch.cat(list(changed.values())).double())

    def _margins(self, z: Tensor, cells: Sequence[int]) -> Tensor:
        offsets, leaks, bias, gains, woken = (
            torch.from_numpy(part[cells])
            for part in (self._offsets, self._leaks, self._bias, self._gains, self._woken)
        )
        features = torch.einsum("nsi,sij->nsj", z, torch.from_numpy(self._basis)) - offsets
        read = features[:, self._source, 0].mean(dim=1).tanh()
        dormant = features[:, self._carriers, _DORMANT].sum(dim=1)
        return bias + gains * read + woken * dormant + (leaks * features).sum(dim=(1, 2))

    def log_probabilities(self, requests: Sequence[Request]) -> Tensor:
        """(requests, 2), with gradients through the edits."""
        cells = self._cells(requests)
        margins = self._margins(self._sites(requests, cells), cells)
        return torch.stack([torch.zeros_like(margins), margins], dim=1).log_softmax(dim=1)

    def decide(self, requests: Sequence[Request]) -> list[Decision]:
        cells, rows = self._cells(requests), self._row
        z = self._sites(requests, cells).detach().requires_grad_()
        with torch.enable_grad():
            margins = self._margins(z, cells)
            slopes = torch.autograd.grad(margins.sum(), z)[0].numpy()
        values = z.detach().float().numpy()
        return [
            Decision(
                np.array([0.0, margin]),
                activations={site: values[i, rows[site]] for site in request.record},
                gradients={site: slopes[i, rows[site]] for site in request.gradients},
            )
            for i, (request, margin) in enumerate(zip(requests, margins.tolist(), strict=True))
        ]
