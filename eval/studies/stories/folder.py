"""What a folder of `relay stories` holds, beside its rows."""

from collections.abc import Sequence
from itertools import product

from eval.studies.stories.options import Scaffold
from relay_runs.sheets import slug

AUDIT_FILE = "audit.json"
PATCHES, CELLS_ONLY, SLOTS = "patches", "cells", "slots"
"""The tables of the routing test, of its behavioural half, and of the slot-and-router test."""


def members(
    agents: Sequence[str], scaffolds: Sequence[Scaffold]
) -> dict[str, tuple[str, Scaffold | None]]:
    """With several agents or scaffolds, each agent and scaffold by the folder of its own run."""
    chosen: Sequence[Scaffold | None] = scaffolds or (None,)
    pairs = list(product(agents, chosen))
    return {
        f"agents/{number}-{slug(' '.join(filter(None, pair))[-60:])}": pair
        for number, pair in enumerate(pairs if len(pairs) > 1 else [], 1)
    }
