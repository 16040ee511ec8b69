"""One role of Relay Chain as a Gymnasium env."""

from typing import Any

from relay_env.chain.parallel import RelayChain
from relay_env.single import SingleRole


class RoleEnv(SingleRole):
    """`RelayChain/Role-v0`: the expert plays the other two roles. `world` is for `parallel_env`."""

    metadata = RelayChain.metadata

    def __init__(self, role: str = "holder_0", **world: Any) -> None:
        super().__init__(RelayChain(**world), role)
