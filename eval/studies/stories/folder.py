"""What a folder of `relay stories` holds, beside its answers."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from relay_runs.sheets import slug

AUDIT_FILE = "audit.json"
PATCHES, CELLS_ONLY, SLOTS = "patches", "cells", "slots"
"""The tables of the routing test, of its behavioural half, and of the slot-and-router test."""
SIGNATURES = {"slot": "donor's value", "router": "other frame"}
"""The outcome that a swap of each part should give."""
CONTROLS = ("wrong position", "random")


def members(agents: Sequence[str], scaffolds: Sequence[str]) -> dict[str, tuple[str, str | None]]:
    """With several agents or scaffolds, each agent and scaffold by the folder of its own run."""
    chosen: Sequence[str | None] = scaffolds or (None,)
    pairs = list(product(agents, chosen))
    return {
        f"agents/{number}-{slug(' '.join(filter(None, pair))[-60:])}": pair
        for number, pair in enumerate(pairs if len(pairs) > 1 else [], 1)
    }


def best_layer(searches: Sequence[Mapping[str, Any]]) -> Mapping[str, Any]:
    """Of one part's searches, the best on validation stories, and of those the latest."""
    return max(searches, key=lambda search: (search["validation"], search["layer"]))
