"""An agent whose wiring is known, for checking what the studies say about it."""

import zlib
from collections import Counter

import numpy as np
import torch

from agents import Abilities, Decision, Site
from agents.sites import Seen

WIDTH = 4
BELIEF = torch.tensor([0.6, 0.8, 0.0, 0.0])
ACTION = torch.tensor([0.0, 0.0, 1.0, 0.0])


class Planted:
    """Site `s.0.0` holds the belief label along BELIEF, and all other sites are noise.

    The margin is `bias`, plus `routing` times the belief that it reads back from that site, plus
    site `s.4.0` along ACTION.
    """

    abilities = Abilities("decision", privileged=True, gradients=True)

    def __init__(self, routing=0.0, bias=-3.0, weights="planted"):
        self.routing, self.bias = routing, bias
        self.identity = {"name": "planted", "weights": weights}
        self.sites = {
            f"s.{layer}.{index}": Site(f"s.{layer}.{index}", "head", WIDTH, layer, index)
            for layer in range(5)
            for index in range(2)
        }
        self.calls = Counter()

    def start(self, role):
        return None

    def observe(self, memories, observations):
        self.calls["observe"] += len(memories)
        return [(view.truth["belief"], zlib.crc32(view.array.tobytes())) for view in observations]

    def decide(self, requests):
        self.calls["decide"] += len(requests)
        return [self._decide(request) for request in requests]

    def _decide(self, request):
        belief, key = request.memory
        noise = np.random.default_rng(key).normal(0, 0.05, (len(self.sites), 1, WIDTH))
        seen = Seen()
        for name, z in zip(self.sites, torch.tensor(noise, dtype=torch.float32), strict=True):
            z = z + BELIEF * belief if name == "s.0.0" else z
            for placed in request.edits:
                if name in placed.edit.writes:
                    z = placed.edit(name, z, seen)
            seen[name] = z
        margin = self.bias + self.routing * (seen["s.0.0"] @ BELIEF) + seen["s.4.0"] @ ACTION
        return Decision(
            np.array([0.0, float(margin)]),
            activations={name: seen[name][0].numpy() for name in request.record},
            gradients={name: ACTION.numpy() * (name == "s.4.0") for name in request.gradients},
        )
