"""The audit of a world's twins: how far would an agent get on a cue that needs no belief?"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from eval.core.statistics import Estimate
from eval.core.twins import guessed, twin_accuracy
from relay_env import WorldSpec
from relay_env.pairs import to_decision
from relay_env.world import expert_action

EPISODES = 480

Frames = Sequence[bytes]

COUNTINGS: dict[str, Callable[[Frames], Frames]] = {
    "from the start": lambda frames: frames,
    "from the end": lambda frames: frames[::-1],
    "from the start, without repeats": lambda frames: [f for f, _ in groupby(frames)],
    "from the end, without repeats": lambda frames: [f for f, _ in groupby(frames[::-1])],
}
"""The ways to name one frame of a clip by its number. A model's memory skips repeats."""


def audit(world: WorldSpec, role: str) -> dict[str, Any]:
    """The twin accuracy of each cue, on validation episodes that the expert plays.

    A label, the length and a single frame get their ceiling: the share of pairs in which the
    cue differs wherever the right action does. The frames without their order get what a forest
    learns from how often each occurs.
    """
    episodes = world.episodes(EPISODES, "validation", role=role)
    clips, ends = zip(*(to_decision(episode, role) for episode in episodes), strict=True)
    actions = np.array([expert_action(end, role) for end in ends])
    families, seeds = zip(*((episode.family, episode.seed) for episode in episodes), strict=True)
    frames = [[view.array.tobytes() for view in clip] for clip in clips]

    def scored(right: Sequence[bool] | np.ndarray) -> Estimate:
        return twin_accuracy(
            pd.DataFrame({"family": families, "twin_seed": seeds, "correct": right})
        )

    def ceiling(cues: Sequence[Hashable]) -> Estimate:
        seen = list(zip(seeds, cues, strict=True))
        calls = Counter(sight for sight, _ in set(zip(seen, actions.tolist(), strict=True)))
        return scored([calls[sight] == 1 for sight in seen])

    def each_frame(ordered: Sequence[Frames]) -> list[Estimate]:
        numbers = range(max(map(len, ordered)))
        return [ceiling([tuple(sequence[k : k + 1]) for sequence in ordered]) for k in numbers]

    countings = {way: list(map(order, frames)) for way, order in COUNTINGS.items()}
    if world.landmark:
        onsets = [[view.truth[world.landmark] for view in clip].index(True) for clip in clips]
        before = [sequence[:onset] for sequence, onset in zip(frames, onsets, strict=True)]
        countings |= {
            way.replace("from the end", f"before '{world.landmark}'"): list(map(order, before))
            for way, order in COUNTINGS.items()
            if "end" in way
        }
    counts = pd.DataFrame(map(Counter, frames)).sort_index(axis=1).fillna(0).to_numpy()
    return {
        "labels": {
            name: ceiling([clip[-1].truth[name] for clip in clips]) for name in world.shortcuts
        },
        "length": ceiling([len(sequence) for sequence in frames]),
        "frames": {way: each_frame(ordered) for way, ordered in countings.items()},
        "unordered": scored(guessed(counts, actions, families) == actions),
    }
