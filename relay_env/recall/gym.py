"""The recall variant as a Gymnasium env."""

from typing import Any

from relay_env.recall.parallel import HOLDER, Recall
from relay_env.single import SingleRole


class RecallEnv(SingleRole):
    """`RelayChain/Recall-v0`. It takes the arguments of `Recall`."""

    metadata = Recall.metadata

    def __init__(self, **world: Any) -> None:
        super().__init__(Recall(**world), HOLDER)
