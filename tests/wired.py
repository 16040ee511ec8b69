"""A network whose belief lies along known directions, for trying learned subspaces on."""

import zlib
from dataclasses import replace

import numpy as np
import torch

from agents.network import NetworkAgent
from relay_env.worlds import spec_of

CELLS = [(q.briefing, q.text) for q in spec_of("chain").questions("holder_0").cells]
TURNED = torch.linalg.qr(torch.randn(8, 8, generator=torch.Generator().manual_seed(0)))[0]
LOUD, USED = TURNED[:2]


class Wired(NetworkAgent):
    """The belief stands loudly along LOUD, which nothing reads, and softly along USED."""

    def __init__(self, signs=(1, -1, -1, 1)):
        def encode(views, roles):
            beliefs = torch.tensor([2.0 * view.truth["belief"] - 1 for view in views])
            rngs = [np.random.default_rng(zlib.crc32(view.array.tobytes())) for view in views]
            noise = torch.tensor(np.array([rng.normal(0, 0.1, 8) for rng in rngs])).float()
            return beliefs[:, None] * (3 * LOUD + USED) + noise

        def act(state, questions):
            gains = torch.tensor(
                [4.0 * signs[CELLS.index((q.briefing, q.text))] for q in questions]
            )
            margins = gains * (state["z"] @ USED)
            return torch.stack([0 * margins, margins], dim=1)

        def update(inputs, state):
            return {"z": inputs}

        super().__init__(
            torch.nn.Identity(), update, act, {"z": 8}, fleeting=["z"], encode=encode,
            reads_questions=True, control="decision",
        )  # fmt: skip

    @property
    def abilities(self):
        return replace(super().abilities, privileged=True)


def routed():
    return Wired()
