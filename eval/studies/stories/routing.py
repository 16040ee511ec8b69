"""The routing test on stories: probes on some pairs, and patches on others."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from agents import Agent
from eval.core.methods.behaviour import ask_pairs
from eval.core.methods.options import MIN_PAIRS
from eval.core.methods.routing import probe_and_patch
from eval.core.splits import held_out
from eval.studies.stories.folder import CELLS_ONLY, PATCHES
from eval.studies.stories.options import PatchOptions
from interventions.interchange import Twins
from relay_env.pairs import Pair, Quiz
from relay_env.stories import Story
from relay_env.stories.story import ROLE
from relay_env.world import family_seed
from relay_runs.folder import Run


def divided(
    stories: Sequence[Story], options: PatchOptions, seed: int
) -> tuple[list[Story], list[Story]]:
    """A file's pairs for the probes, and for the test. No family is in both."""
    families = list(dict.fromkeys(story.family for story in stories))
    order = np.random.default_rng(seed).permutation(len(families))
    place = {families[number]: k for k, number in enumerate(order)}
    tested = _spread(stories, place)[: min(options.routing_pairs, len(stories) // 2)]
    # If families are large, the test takes half of them at most.
    tested = [story for story in tested if place[story.family] < len(families) // 2]
    taken = {story.family for story in tested}
    rest = [story for story in _spread(stories, place) if story.family not in taken]
    return rest[: options.probe_pairs], tested


def _spread(stories: Sequence[Story], place: dict[int, int]) -> list[Story]:
    """Each family's first story, then each one's second, and so on."""
    rounds, counts = {}, dict.fromkeys(place, 0)
    for story in stories:
        rounds[story.name], counts[story.family] = counts[story.family], counts[story.family] + 1
    return sorted(stories, key=lambda story: (rounds[story.name], place[story.family]))


def enough(stories: Sequence[Story]) -> bool:
    return len({story.family for story in stories}) >= MIN_PAIRS


def _probed(story: Story) -> Pair:
    """The belief question's order varies by story, or a probe could read the answer's place."""
    return story.pair(flipped=family_seed(story.name) % 2 == 1)


def ask_cells(run: Run, agent: Agent, tested: Sequence[Story], batch_size: int) -> None:
    """The behavioural half, for an agent that cannot be patched."""
    pairs = [story.pair() for story in tested]
    ask_pairs(run, agent, ROLE, cast(Quiz, pairs[0].quiz), pairs, batch_size, table=CELLS_ONLY)


def patch(
    run: Run,
    agent: Agent,
    recorded: Sequence[Story],
    tested: Sequence[Story],
    options: PatchOptions,
    batch_size: int,
) -> None:
    """Fit probes on the `recorded` pairs, and patch the `tested` ones along them."""
    first = recorded[0].pair()
    sample = Twins(agent, ROLE, cast(Quiz, first.quiz), [first])
    tested = held_out(run, agent, recorded, tested, role=ROLE, pair_of=Story.pair)
    worded = {story.name for story in tested if not story.lettered}
    how: dict[str, Any] = {"pair_of": _probed, "worded": worded, "pixels": False, "table": PATCHES}
    probe_and_patch(run, sample, recorded, tested, options, batch_size, **how)
