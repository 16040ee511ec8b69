"""Worlds with fog of war, for PettingZoo. This package never imports torch."""

import gymnasium
import pettingzoo

from relay_env import moved, relay_chain_v0  # noqa: F401
from relay_env.chain.batch import BatchEnv
from relay_env.errors import InputError
from relay_env.relay_chain_v0 import env, parallel_env
from relay_env.spec import Label, Measure, WorldSpec
from relay_env.world import Episode, Question, Turn, View, World
from relay_env.worlds import episodes
from relay_env.wrappers import NumericInfo

__all__ = [
    "BatchEnv",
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

for _name in ("relay_chain_v0", "signalling_v0"):
    pettingzoo.register("aec", _name, f"relay_env.{_name}:env")
    pettingzoo.register("parallel", _name, f"relay_env.{_name}:parallel_env")
gymnasium.register("RelayChain/Role-v0", "relay_env.chain.gym:RoleEnv")
gymnasium.register("RelayChain/Recall-v0", "relay_env.recall.gym:RecallEnv")
gymnasium.register("RelayChain/TMaze-v0", "relay_env.tmaze.gym:TMazeEnv")
