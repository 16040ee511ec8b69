"""Trials: every way in which a pair or an unpaired question is asked."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from relay_env.pairs import Clip
from relay_env.stories.choices import MultipleChoice
from relay_env.stories.story import TWINS, Story
from relay_env.world import Question


@dataclass(frozen=True)
class Trial:
    """One prompt with its right answer.

    Attributes:
        clip: Gives what the agent is shown. Trials that show the same share this function.
        question: With its options in one order.
        right: The index of the right one.
        key: The fields that tell it from all other trials of a file.
    """

    clip: Callable[[], Clip]
    question: Question
    right: int
    key: dict[str, Any]


def trials_of(item: Story | MultipleChoice, rotations: int | None = None) -> list[Trial]:
    """A pair's questions after both endings in both orders; or a question in each rotation.

    Args:
        item: From `generated` or `read_stories`.
        rotations: The most orders in which an unpaired question is asked; by default all.
    """
    if isinstance(item, MultipleChoice):
        return [
            Trial(item.views, item.question(r), item.answer(r), {"case": item.name, "rotation": r})
            for r in item.rotations(rotations)
        ]
    clips = {twin: partial(item.views, twin) for twin in TWINS}
    return [
        Trial(
            clips[twin],
            item.question(kind, flipped),
            item.answer(kind, twin, flipped),
            {"pair": item.name, "question": kind, "twin": twin, "flipped": flipped},
        )
        for kind, twin, flipped in product(item.kinds, TWINS, (False, True))
    ]
