"""Agents whose wiring is known by construction, for trying the routing test on."""

import zlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import ortho_group

from agents import Decision, Request, Site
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
LAYERS, HEADS, WIDTH = 7, 4, 8
_CARRIERS = 2  # as many as the probes keep
_STUCK = 20.0


class Planted:
    """Each site is a feature and seven nuisance features, in a random basis of its own.

    The seed also draws the carrying sites, the gain, the noise, and a weak dependence of every
    answer on the nuisance features of every site.
    """

    control = "decision"
    privileged = True

    def __init__(self, wiring: str, quiz: Quiz, seed: int) -> None:
        rng, count = np.random.default_rng(seed), LAYERS * HEADS
        self.identity = {"name": wiring, "weights": f"{wiring} {seed}"}
        self.sites = {
            f"head.{layer}.{head}": Site(f"head.{layer}.{head}", "head", WIDTH, layer, head)
            for layer in range(LAYERS)
            for head in range(HEADS)
        }
        self._wiring, self._seed = wiring, seed
        self._row = {name: row for row, name in enumerate(self.sites)}
        self._cell = {question: k for k, question in enumerate((*quiz.cells, quiz.belief))}
        self._basis = ortho_group.rvs(WIDTH, count, random_state=rng)
        self._carriers = rng.choice(count - HEADS, _CARRIERS, replace=False)
        self._late = count - 1 - rng.integers(HEADS)
        self._gain, self._noise = rng.uniform(1, 4), rng.uniform(0.25, 0.7)
        self._bias = rng.normal(0, 0.5, len(self._cell)) - _STUCK * wiring.endswith("No")
        self._offsets, self._leaks = rng.normal(0, 1, (2, len(self._cell), count, WIDTH))
        self._offsets[..., 0] = self._leaks[..., 0] = 0
        self._leaks *= rng.uniform(0.003, 0.02)
        self._unedited = lru_cache(64)(self._heads)

    def start(self, role: str) -> Memory:
        return -1.0, 0

    def observe(self, memories: Sequence[Memory], observations: Sequence[View]) -> list[Memory]:
        return [
            (1.0 if (view.truth or {})["belief"] else -1.0, zlib.crc32(view.array.tobytes(), key))
            for (_, key), view in zip(memories, observations, strict=True)
        ]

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
        return np.asarray(np.einsum("sij,sj->si", self._basis, features + self._offsets[cell]))

    def _margin(self, z: Floats, cell: int) -> tuple[float, Floats]:
        """The margin, and its gradient with respect to the features."""
        features = np.einsum("sij,si->sj", self._basis, z) - self._offsets[cell]
        wording, rule = CELLS[cell] if cell < len(CELLS) else (1, 1)
        signs = {"means Yes": 1, "action plan": wording, "past the sites": 1, "unused": 0}
        gain = self._gain * signs.get(self._wiring, wording * rule)
        source = [self._late] if self._wiring == "past the sites" else self._carriers
        read = np.tanh(features[source, 0].sum() / len(source))
        slope = self._leaks[cell].copy()
        slope[source, 0] = gain * (1 - read**2) / len(source)
        return float(self._bias[cell] + gain * read + np.vdot(self._leaks[cell], features)), slope

    def decide(self, requests: Sequence[Request]) -> list[Decision]:
        return [self._decide(request) for request in requests]

    def _decide(self, request: Request) -> Decision:
        cell = self._cell[request.question]
        z = self._unedited(request.memory, cell).astype(np.float32)
        for placed in request.edits:
            for site in placed.edit.writes:
                row = self._row[site]
                z[row] = placed.edit(site, torch.from_numpy(z[row : row + 1]), Seen()).numpy()
        margin, slope = self._margin(z, cell)
        rows = self._row
        return Decision(
            np.array([0.0, margin]),
            activations={site: z[rows[site]] for site in request.record},
            gradients={s: self._basis[rows[s]] @ slope[rows[s]] for s in request.gradients},
        )
