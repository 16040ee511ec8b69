"""Lists of recall episodes. A family is one layout's two twins: crossed and turned back."""

from functools import partial
from typing import Any

from relay_env.recall import rules
from relay_env.recall.parallel import Recall
from relay_env.world import Episode, check_episodes, family_of

ROLES = rules.ROLES


def episodes(
    count: int, *, split: str = "test", seed: int = 0, role: str = "holder_0", **world: Any
) -> list[Episode]:
    """`world` holds arguments for `Recall`. A longer list starts with the shorter one."""
    check_episodes(count, split, seed, role, ROLES)
    make = partial(Recall.clone, Recall(**world))
    found = []
    for index in range(count):
        number, twin = index // 2, rules.TWINS[1 - index % 2]
        family = family_of(seed, number, split)
        found.append(Episode(f"{split}-{number}-{twin}", family, family, make, {"twin": twin}))
    return found
