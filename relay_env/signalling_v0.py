"""The signalling game under PettingZoo's naming."""

from typing import Any

from pettingzoo import AECEnv
from pettingzoo.utils import parallel_to_aec

from relay_env.signalling.minds import reference
from relay_env.signalling.parallel import SignallingGame

__all__ = ["env", "parallel_env", "reference"]

parallel_env = SignallingGame


def env(*args: Any, **kwargs: Any) -> AECEnv:
    """The AEC form. It takes the arguments of `parallel_env`."""
    return parallel_to_aec(parallel_env(*args, **kwargs))
