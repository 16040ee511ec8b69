"""The rows of `relay stories`: one for each pair, question, twin and order of the options."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

from agents import Agent, Decision
from eval.core.asking import Ask, ask_each, is_correct
from eval.core.cases import Case
from relay_env.stories import TWINS, Story
from relay_env.stories.story import ROLE
from relay_runs.folder import Row, Run

KEY = ("pair", "question", "twin", "flipped")


def keys_of(story: Story) -> list[tuple[str, str, str, bool]]:
    return list(product([story.name], story.kinds, TWINS, (False, True)))


def _scored(ask: Ask, decision: Decision) -> Row:
    chose_first = None if decision.fault else decision.choice == 1
    return is_correct(ask, decision) | {"chose_first": chose_first}


def ask(run: Run, agent: Agent, stories: Sequence[Story], about: Row, batch_size: int) -> None:
    """Fill the run's rows. `about` holds the `agent` and `condition` that they name."""

    def asks_of(story: Story) -> Iterator[Ask]:
        fields = {"pair": story.name, "family": story.family, **story.factors}
        cases = {twin: Case(ROLE, partial(story.views, twin), fields) for twin in TWINS}
        for _, kind, twin, flipped in keys_of(story):
            asked = about | {"question": kind, "twin": twin, "flipped": flipped}
            right = story.answer(kind, twin, flipped)
            yield Ask(cases[twin], story.question(kind, flipped), right, fields=asked)

    ask_each(run, "Asking about stories", agent, stories, asks_of, KEY, _scored, batch_size)
