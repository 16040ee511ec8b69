"""The axes of the matrix: each is a question, with the label that is its right answer."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from relay_env import InputError, Question
from relay_env.chain import case_questions
from relay_env.chain.cases import Case
from relay_env.chain.codes import ROLES
from relay_env.chain.questions import LOOKS


@dataclass(frozen=True)
class Axis:
    """A user's own Yes/No question. `{who}` in a text stands for the protagonist.

    Attributes:
        name: Names the axis in rows and tables: up to 32 letters, digits and _.
        text: The question.
        label: From a case to the right answer.
        statements: The sentences that hold for No and for Yes. Without them the axis is probed
            with the state contrast.
    """

    name: str
    text: str
    label: Callable[[Case], bool]
    statements: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,31}", self.name):
            raise InputError(
                f"an axis is named with up to 32 letters, digits and _, not {self.name!r}"
            )
        if len(self.statements) not in (0, 2):
            raise InputError(f"axis {self.name} needs two statements, for No and for Yes, or none")

    def question(self, protagonist: str) -> Question:
        who = LOOKS[ROLES.index(protagonist)]
        text, *statements = (text.replace("{who}", who) for text in (self.text, *self.statements))
        return Question(
            text, self.name, case_questions.briefing(protagonist), statements=tuple(statements)
        )


def questions(case: Case, added: Sequence[Axis] = ()) -> dict[str, Question]:
    """By axis: the paper's three, then those that the user `added`."""
    published = {
        axis: case_questions.question(case.protagonist, axis) for axis in case_questions.AXES
    }
    return published | {axis.name: axis.question(case.protagonist) for axis in added}


def truth(case: Case, added: Sequence[Axis] = ()) -> dict[str, bool]:
    """The right answer to each question, by its label."""
    labels = {**case.labels, "not_intent": not case.labels["intent"]}
    for axis in added:
        if axis.name in labels or axis.name == "vision_end":
            raise InputError(f"the axis name {axis.name!r} is taken")
        label = axis.label(case)
        if not isinstance(label, bool | np.bool_):
            raise InputError(
                f"the label of axis {axis.name} is {label!r} for {case.name}, and must be a bool"
            )
        labels[axis.name] = bool(label)
    return labels
