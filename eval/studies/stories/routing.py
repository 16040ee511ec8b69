"""The routing test on stories: probes on some pairs, and patches on others."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from agents import Agent
from eval.core.noise import measure_noise
from eval.studies.probing.study import fitted_from
from eval.studies.routing.asking import Asker
from eval.studies.routing.behaviour import ask_pairs
from eval.studies.routing.options import MIN_PAIRS
from eval.studies.routing.patching import Patcher, conditions
from eval.studies.stories.folder import CELLS_ONLY, PATCHES
from eval.studies.stories.options import PatchOptions
from interventions.recording import sites_of
from relay_env.pairs import Pair, Quiz
from relay_env.stories import Story
from relay_env.stories.story import ROLE
from relay_env.world import family_seed
from relay_runs.folder import Row, Run
from relay_runs.work import fill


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


def _asker(agent: Agent, story: Story) -> Asker:
    return Asker(agent, ROLE, cast(Quiz, story.pair().quiz))


def _probed(story: Story) -> Pair:
    """The belief question's order varies by story, or a probe could read the answer's place."""
    return story.pair(flipped=family_seed(story.name) % 2 == 1)


def ask_cells(run: Run, agent: Agent, tested: Sequence[Story], batch_size: int) -> None:
    """The behavioural half, for an agent that cannot be patched."""
    pairs = [story.pair() for story in tested]
    ask_pairs(run, _asker(agent, tested[0]), pairs, batch_size, table=CELLS_ONLY)


def patch(
    run: Run,
    agent: Agent,
    recorded: Sequence[Story],
    tested: Sequence[Story],
    options: PatchOptions,
    batch_size: int,
) -> None:
    """Fit probes on the `recorded` pairs, and patch the `tested` ones along them."""
    asker, sites = _asker(agent, recorded[0]), sites_of(agent, options.kind)
    probes = fitted_from(
        run,
        {story.name: story for story in recorded},
        lambda batch: [asker.recorded(_probed(story), sites, controls=False) for story in batch],
        batch_size,
        top=options.top,
    )
    patcher = Patcher(asker, probes, recorded[0].pair(), options.random, run.options["seed"])
    measure_noise(run, agent, lambda: patcher.samples(patcher.sample))

    def rows(story: Story) -> list[Row]:
        pair = _probed(story)
        # Where the options are the story's own words, so is the direction that pushes the answer.
        return (patcher if story.lettered else replace(patcher, sample=pair)).rows([pair])

    fill(
        run,
        "Patching pairs",
        tested,
        lambda batch: [row for story in batch for row in rows(story)],
        key=("pair", "condition"),
        keys_of=lambda story: [(story.name, name) for name in conditions(options.random)],
        batch_size=batch_size,
        table=PATCHES,
    )
