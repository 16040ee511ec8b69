"""Relay Chain under PettingZoo's naming."""

from typing import Any

from pettingzoo import AECEnv
from pettingzoo.utils import parallel_to_aec

from relay_env.chain.manual_policy import ManualPolicy
from relay_env.chain.parallel import RelayChain

__all__ = ["ManualPolicy", "env", "parallel_env"]

parallel_env = RelayChain


def env(*args: Any, **kwargs: Any) -> AECEnv:
    """The AEC form. It takes the arguments of `parallel_env`."""
    return parallel_to_aec(parallel_env(*args, **kwargs))
