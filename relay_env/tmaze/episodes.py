"""Lists of T-maze episodes. A family is one maze's twins, with the goal in each arm in turn."""

from functools import partial
from typing import Any

from relay_env.tmaze.maze import ARMS, ROLE
from relay_env.tmaze.parallel import TMaze
from relay_env.world import Episode, check_episodes, family_of

ROLES = (ROLE,)


def episodes(
    count: int, *, split: str = "test", seed: int = 0, role: str = ROLE, **world: Any
) -> list[Episode]:
    """`world` holds arguments for `TMaze`. A longer list starts with the shorter one."""
    check_episodes(count, split, seed, role, ROLES)
    model = TMaze(**world)
    make = partial(TMaze.clone, model)
    found = []
    for index in range(count):
        number, goal = divmod(index, model.settings.arms)
        family = family_of(seed, number, split)
        found.append(
            Episode(f"{split}-{number}-{ARMS[goal]}", family, family, make, {"goal": goal})
        )
    return found
