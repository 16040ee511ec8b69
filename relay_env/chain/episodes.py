"""Lists of Relay Chain episodes, in splits that share no layout family."""

import hashlib
from functools import partial
from typing import Any

from relay_env.chain import codes as c
from relay_env.chain.generator import TWIN_RADII
from relay_env.chain.parallel import RelayChain
from relay_env.errors import require_choice, require_int
from relay_env.world import Episode

SPLITS = ("test", "fit", "validation")
MAX_EPISODES = 1_000_000


def family_seed(*key: object) -> int:
    """A seed below 2**48 for `key`; small enough to survive JSON in any language."""
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:6], "big")


def episodes(
    count: int, *, split: str = "test", seed: int = 0, role: str = "holder_0", **world: Any
) -> list[Episode]:
    """`count` episodes. In generated layouts they alternate between `role`'s TB and FB twins.

    `world` holds arguments for `parallel_env`. A longer list starts with the shorter one.
    """
    require_int("episodes", count, 1, MAX_EPISODES)
    require_int("seed", seed, 0)
    require_choice("split", split, SPLITS)
    require_choice("role", role, c.ROLES)
    make = partial(RelayChain.clone, RelayChain(**world))
    has_twins = TWIN_RADII[0] <= world.get("view_radius", 5) <= TWIN_RADII[1]
    twins = has_twins and world.get("layout") is None and role != c.ROLES[c.TRAVELLER]
    found = []
    for index in range(count):
        number, twin = (index // 2, ("TB", "FB")[index % 2]) if twins else (index, "")
        # The split is in the seed's residue, so no two splits can ever share one.
        family = family_seed(int(seed), number) * len(SPLITS) + SPLITS.index(split)
        name = f"{split}-{number}-{twin}".rstrip("-")
        found.append(Episode(name, family, family, make, {"access": {role: twin}} if twins else {}))
    return found
