"""The routing test on stories: probes on some pairs, and patches on others."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from typing import Any, cast

import numpy as np

from agents import Agent
from agents.protocol import abilities_of
from eval.core.methods.behaviour import ask_pairs
from eval.core.methods.options import MIN_PAIRS
from eval.core.methods.routing import probe_and_patch
from eval.core.splits import held_out
from eval.studies.stories.folder import CELLS_ONLY, PATCHES
from eval.studies.stories.options import PatchOptions, Stories
from interventions.interchange import Twins
from interventions.recording import sites_of
from relay_env.errors import require_int
from relay_env.pairs import Quiz
from relay_env.stories import Story, generated
from relay_env.stories.story import ROLE
from relay_runs.folder import Run

NO_VERDICT = (
    f"There is no routing verdict: it takes {MIN_PAIRS} families of stories, and for the probes "
    f"{MIN_PAIRS} others."
)
Parts = tuple[list[Story], list[Story]]
"""The pairs for the probes, and those for the test."""


def planned(options: Stories, agent: Agent, scaffolded: bool, asked: list[Story]) -> Parts:
    """Only the test has pairs if the agent cannot be patched, and neither if they are too few.

    Under a scaffold the belief passes through written text, which a patch does not follow.
    """
    able, patch, seed = abilities_of(agent), options.patch, options.run.seed
    recorded, tested = list[Story](), asked[: patch.routing_pairs]
    if tested and agent.sites and able.margins and able.gradients and not scaffolded:
        require_int("top", patch.top or 1, 1, len(sites_of(agent, patch.kind)))
        if options.file:
            recorded, tested = divided(asked, patch, seed)
        else:
            recorded = generated(patch.probe_pairs, "fit", seed, **vars(options.generator))
        tested = tested if enough(recorded) else []
    return (recorded, tested) if enough(tested) else ([], [])


def enough(stories: Sequence[Story]) -> bool:
    """Whether they have the families for a verdict."""
    return len({story.family for story in stories}) >= MIN_PAIRS


def divided(stories: Sequence[Story], options: PatchOptions, seed: int) -> Parts:
    """A file's pairs. No family is in both parts, and each gives one before any gives a second."""
    families = list(dict.fromkeys(story.family for story in stories))
    order = np.random.default_rng(seed).permutation(len(families))
    place = {families[number]: k for k, number in enumerate(order)}
    turns: dict[int, count[int]] = defaultdict(count)
    spread = sorted(stories, key=lambda story: (next(turns[story.family]), place[story.family]))
    tested = spread[: min(options.routing_pairs, len(stories) // 2)]
    # If families are large, the test takes half of them at most.
    tested = [story for story in tested if place[story.family] < len(families) // 2]
    taken = {story.family for story in tested}
    return [story for story in spread if story.family not in taken][: options.probe_pairs], tested


def routing_test(run: Run, agent: Agent, parts: Parts, options: PatchOptions, size: int) -> None:
    """Fit probes and patch along them; or, with no pairs for probes, do the behavioural half."""
    recorded, tested = parts
    first = (recorded or tested)[0].pair()
    if not recorded:
        pairs = [story.pair() for story in tested]
        return ask_pairs(run, agent, ROLE, cast(Quiz, first.quiz), pairs, size, CELLS_ONLY)
    sample = Twins(agent, ROLE, cast(Quiz, first.quiz), [first])
    tested = held_out(run, agent, recorded, tested, role=ROLE, pair_of=Story.pair)
    worded = {story.name for story in tested if not story.lettered}
    how: dict[str, Any] = {"pair_of": Story.probed_pair, "worded": worded, "pixels": False}
    return probe_and_patch(run, sample, recorded, tested, options, size, table=PATCHES, **how)
