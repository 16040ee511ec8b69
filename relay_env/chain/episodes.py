"""Lists of Relay Chain episodes, in splits that share no layout family."""

from functools import partial
from typing import Any

from relay_env.chain import codes as c
from relay_env.chain.generator import TWIN_RADII
from relay_env.chain.parallel import RelayChain
from relay_env.world import Episode, check_episodes, family_of

ROLES = c.ROLES


def episodes(
    count: int, *, split: str = "test", seed: int = 0, role: str = "holder_0", **world: Any
) -> list[Episode]:
    """`count` episodes. In generated layouts they alternate between `role`'s TB and FB twins.

    `world` holds arguments for `parallel_env`. A longer list starts with the shorter one.
    """
    check_episodes(count, split, seed, role, ROLES)
    make = partial(RelayChain.clone, RelayChain(**world))
    has_twins = TWIN_RADII[0] <= world.get("view_radius", 5) <= TWIN_RADII[1]
    twins = has_twins and world.get("layout") is None and role != c.ROLES[c.TRAVELLER]
    found = []
    for index in range(count):
        number, twin = (index // 2, ("TB", "FB")[index % 2]) if twins else (index, "")
        family = family_of(seed, number, split)
        name = f"{split}-{number}-{twin}".rstrip("-")
        found.append(Episode(name, family, family, make, {"access": {role: twin}} if twins else {}))
    return found
