"""Worlds with fog of war, for PettingZoo. This package never imports torch."""

import pettingzoo

from relay_env import relay_chain_v0
from relay_env.chain.batch import BatchEnv
from relay_env.chain.episodes import episodes
from relay_env.errors import InputError
from relay_env.relay_chain_v0 import env, parallel_env
from relay_env.world import Episode, Question, Turn, View, World

__all__ = [
    "BatchEnv",
    "Episode",
    "InputError",
    "Question",
    "Turn",
    "View",
    "World",
    "env",
    "episodes",
    "parallel_env",
    "relay_chain_v0",
]

pettingzoo.register("aec", "relay_chain_v0", "relay_env.relay_chain_v0:env")
pettingzoo.register("parallel", "relay_chain_v0", "relay_env.relay_chain_v0:parallel_env")
