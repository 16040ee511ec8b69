"""Agents whose wiring is known by construction, for trying the routing test on."""

import zlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import ortho_group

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
LAYERS, HEADS, WIDTH = 7, 4, 8
_CARRIERS = 2  # as many as the probes keep
_STUCK = 20.0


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
        self._wiring, self._seed = wiring, seed
        self._row = {name: row for row, name in enumerate(self.sites)}
        self._cell = {question: k for k, question in enumerate((*quiz.cells, quiz.belief))}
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

    def _edited(self, request: Request, cell: int) -> Floats:
        z = self._unedited(request.memory, cell).copy()
        for placed in request.edits:
            edit = placed.edit
            for site, shift in getattr(edit, "shifts", {}).items():
                z[self._row[site]] += shift.numpy()
            for site in () if hasattr(edit, "shifts") else edit.writes:
                row = self._row[site]
                z[row] = edit(site, torch.from_numpy(z[row : row + 1]), Seen()).numpy()
        return z

    def decide(self, requests: Sequence[Request]) -> list[Decision]:
        cells = [self._cell[request.question] for request in requests]
        z = np.stack([self._edited(*pair) for pair in zip(requests, cells, strict=True)])
        features = (z.swapaxes(0, 1) @ self._basis).swapaxes(0, 1) - self._offsets[cells]
        read, gains = np.tanh(features[:, self._source, 0].mean(axis=1)), self._gains[cells]
        slopes = self._leaks[cells]
        margins = self._bias[cells] + gains * read + (slopes * features).sum(axis=(1, 2))
        slopes[:, self._source, 0] = (gains * (1 - read**2) / len(self._source))[:, None]
        values, rows = z.astype(np.float32), self._row
        return [
            Decision(
                np.array([0.0, margins[i]]),
                activations={site: values[i, rows[site]] for site in one.record},
                gradients={s: self._basis[rows[s]] @ slopes[i, rows[s]] for s in one.gradients},
            )
            for i, one in enumerate(requests)
        ]
