"""One role of the witness world as a Gymnasium env."""

from typing import Any

from relay_env.single import SingleRole
from relay_env.witness.parallel import Witness


class WitnessEnv(SingleRole):
    """`RelayChain/Witness-v0`: the expert plays the other role. `world` is for `Witness`."""

    metadata = Witness.metadata

    def __init__(self, role: str = "holder_0", **world: Any) -> None:
        super().__init__(Witness(**world), role)
