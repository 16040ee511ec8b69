"""The T-maze as a Gymnasium env."""

from typing import Any

from relay_env.single import SingleRole
from relay_env.tmaze.maze import ROLE
from relay_env.tmaze.parallel import TMaze


class TMazeEnv(SingleRole):
    """`RelayChain/TMaze-v0`. It takes the arguments of `TMaze`."""

    metadata = TMaze.metadata

    def __init__(self, **world: Any) -> None:
        super().__init__(TMaze(**world), ROLE)
