"""Lists of signalling trials. A family is two twins that differ only in the reward's side."""

from functools import partial
from typing import Any

from relay_env.signalling import rules
from relay_env.signalling.parallel import SignallingGame
from relay_env.world import Episode, check_episodes, family_of

ROLES = rules.ROLES


def episodes(
    count: int, *, split: str = "test", seed: int = 0, role: str = ROLES[0], **settings: Any
) -> list[Episode]:
    """`count` trials. Families take the conditions in turn, so every 8 trials are balanced.

    `settings` are arguments for `parallel_env`. Both roles get the same trials.
    """
    check_episodes(count, split, seed, role, ROLES)
    make = partial(SignallingGame.clone, SignallingGame(**settings))
    conditions = [
        (mode, tom)
        for mode, tom in rules.CONDITIONS
        if settings.get("mode") in (None, mode) and settings.get("tom") in (None, tom)
    ]
    found = []
    for index in range(count):
        number, side = index // 2, list(rules.SIDES)[index % 2]
        mode, tom = conditions[number % len(conditions)]
        family, name = family_of(seed, number, split), f"{split}-{number}-{mode}-tom{tom}-{side}"
        found.append(Episode(name, family, family, make, {"side": side, "mode": mode, "tom": tom}))
    return found
