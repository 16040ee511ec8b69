"""Your own edit, wrapped around an agent: `python examples/own_edit.py [MODEL]`."""

import sys

from torch import Tensor

import agents
import relay_env
from interventions import Condition, Steered


class Silence:
    """Zeroes every head of layer 1."""

    reads = ()

    def __init__(self, agent: agents.Agent) -> None:
        self.writes = [name for name in agent.sites if name.startswith("head.1.")]

    def __call__(self, site: str, z: Tensor, seen: object) -> Tensor:
        return 0 * z


model = agents.load(sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolVLM-256M-Instruct")
silence = Condition("silence", [Silence(model)], role="holder_0", tokens="vision", steps=range(40))

for name, agent in {"plain": model, "silenced": Steered(model, silence)}.items():
    [row] = agents.run({"holder_0": agent}, relay_env.episodes(1))
    print(f"{name:<9} first margin {row['decisions'][0]['margin']:+.3f}, {row['outcome']}")
