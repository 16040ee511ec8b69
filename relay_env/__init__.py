"""Worlds with fog of war, for PettingZoo. This package never imports torch."""

from typing import TYPE_CHECKING

import gymnasium
import pettingzoo

from relay_env.errors import InputError
from relay_env.importing import on_first_use
from relay_env.spec import Challenge, Episode, Label, Measure, WorldSpec
from relay_env.world import Question, Turn, View, World
from relay_env.worlds import episodes

if TYPE_CHECKING:
    from relay_env import relay_chain_v0
    from relay_env.chain.batch import BatchEnv
    from relay_env.relay_chain_v0 import env, parallel_env
    from relay_env.wrappers import NumericInfo
else:  # these need numba and pygame
    __getattr__ = on_first_use(
        BatchEnv="relay_env.chain.batch:BatchEnv",
        NumericInfo="relay_env.wrappers:NumericInfo",
        env="relay_env.relay_chain_v0:env",
        parallel_env="relay_env.relay_chain_v0:parallel_env",
        relay_chain_v0="relay_env.relay_chain_v0:",
    )

__all__ = [
    "BatchEnv",
    "Challenge",
    "Episode",
    "InputError",
    "Label",
    "Measure",
    "NumericInfo",
    "Question",
    "Turn",
    "View",
    "World",
    "WorldSpec",
    "env",
    "episodes",
    "parallel_env",
    "relay_chain_v0",
]

for _name in ("relay_chain_v0", "signalling_v0", "witness_v0"):
    pettingzoo.register("aec", _name, f"relay_env.{_name}:env")
    pettingzoo.register("parallel", _name, f"relay_env.{_name}:parallel_env")
gymnasium.register("RelayChain/Role-v0", "relay_env.chain.gym:RoleEnv")
gymnasium.register("RelayChain/Recall-v0", "relay_env.recall.gym:RecallEnv")
gymnasium.register("RelayChain/Witness-v0", "relay_env.witness.gym:WitnessEnv")
gymnasium.register("RelayChain/TMaze-v0", "relay_env.tmaze.gym:TMazeEnv")
