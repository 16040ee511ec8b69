"""The witness world under PettingZoo's naming."""

from typing import Any

from pettingzoo import AECEnv
from pettingzoo.utils import parallel_to_aec

from relay_env.witness.parallel import Witness

__all__ = ["env", "parallel_env"]

parallel_env = Witness


def env(*args: Any, **kwargs: Any) -> AECEnv:
    """The AEC form. It takes the arguments of `parallel_env`."""
    return parallel_to_aec(parallel_env(*args, **kwargs))
