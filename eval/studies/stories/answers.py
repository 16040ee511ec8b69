"""The rows of `relay stories`: one for each pair, question, twin and order of the options."""

from collections.abc import Sequence
from itertools import product

from agents import Agent, Request
from agents.protocol import Memory, shown
from agents.runner import readings
from relay_env.stories import TWINS, Story
from relay_env.stories.story import ROLE
from relay_runs.folder import Row, Run
from relay_runs.work import fill

KEY = ("pair", "question", "twin", "flipped")


def keys_of(story: Story) -> list[tuple[str, str, str, bool]]:
    return list(product([story.name], story.kinds, TWINS, (False, True)))


def memories(agent: Agent, stories: Sequence[Story]) -> dict[tuple[str, str], Memory]:
    """By pair and twin. All are read side by side, so that an agent's requests can overlap."""
    clips = {(story.name, twin): story.views(twin) for story in stories for twin in TWINS}
    found = [agent.start(ROLE)] * len(clips)
    for views in zip(*clips.values(), strict=True):
        found = agent.observe(found, [shown(agent, view, view.truth or {}) for view in views])
    return dict(zip(clips, found, strict=True))


def _rows(agent: Agent, stories: Sequence[Story], about: Row) -> list[Row]:
    read = memories(agent, stories)
    asked = [(story, *key[1:]) for story in stories for key in keys_of(story)]
    decisions = agent.decide(
        [Request(read[s.name, twin], s.question(kind, flipped)) for s, kind, twin, flipped in asked]
    )
    rows = []
    for (story, kind, twin, flipped), decision in zip(asked, decisions, strict=True):
        right = decision.choice == story.answer(kind, twin, flipped)
        scores = {"correct": right, "chose_first": decision.choice == 1}
        rows.append(
            {"pair": story.name, "family": story.family, **story.factors, **about}
            | {"question": kind, "twin": twin, "flipped": flipped}
            | (scores if decision.parsed else dict.fromkeys(scores))
            | readings(decision)
        )
    return rows


def ask(run: Run, agent: Agent, stories: Sequence[Story], about: Row, batch_size: int) -> None:
    """Fill the run's rows. `about` holds the `agent` and `condition` that they name."""
    fill(
        run,
        "Asking about stories",
        stories,
        lambda batch: _rows(agent, batch, about),
        key=KEY,
        keys_of=keys_of,
        batch_size=batch_size,
    )
