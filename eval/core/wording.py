"""Before a model runs: do the words of `--prompts` meet the questions that will be asked?"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches

from agents.lm.wording import Wording
from agents.menus import around_menu
from agents.protocol import CONTROLS
from eval.core.episodes import Options, first_episodes, world_of
from relay_env import InputError, Question
from relay_env.pairs import demonstrated


def check_wording(prompts: str | None, questions: Iterable[Question]) -> list[str]:
    """A warning for each phrase that is in none of the questions. No change at all is refused."""
    if prompts is None:
        return []
    wording, asked = Wording.read(prompts), set(questions)
    texts = {
        text for question in asked for text in (question.briefing, *around_menu(question)[::2])
    }
    sentences = sorted({part for text in texts for part in text.split(". ")})
    missed = []
    for phrase in wording.replace:
        if not any(phrase in text for text in texts):
            hint = "".join(
                f"; the nearest is {n!r}" for n in get_close_matches(phrase, sentences, 1)
            )
            missed.append(f"No briefing or question that was checked holds {phrase!r}{hint}.")
    if all(wording(question) == question for question in asked):
        raise InputError(" ".join(["--prompts would change nothing.", *missed]))
    return [f"--prompts: {warning}" for warning in missed]


def questions_in(options: Options) -> Iterator[Question]:
    """What the run's world asks in its first episodes, and in the routing test."""
    if (world := world_of(options)).quiz:
        with suppress(InputError):  # not every role has a quiz
            quiz = world.questions(options["role"])
            yield from (quiz.belief, *quiz.cells)
    for episode in first_episodes(options):
        for now, _ in demonstrated(episode):
            turns = (now.turn(role, control) for role in now.agents for control in CONTROLS)
            for question in filter(None, (turn.question for turn in turns)):
                yield question
                yield from map(question.statement, (False, True) if question.statements else ())
