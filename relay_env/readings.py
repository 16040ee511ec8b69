"""What can be read from a world: labels at each step, and measures of a whole episode."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from relay_env.errors import require_choice

Reading = Callable[[Any, str], Any]
"""A function of your env, as your factory returned it, and of a role."""


@dataclass(frozen=True)
class Label:
    """A fact about a role that holds, or not, at each step.

    Attributes:
        meaning: What it says when it is true, such as "the cue was a key".
        read: Gives its value. A `World` gives its labels itself.
        options: If given, the label names one of these by its index, and is not True or False.
    """

    meaning: str
    read: Reading | None = None
    options: tuple[str, ...] = ()


@dataclass(frozen=True)
class Measure:
    """A figure of each episode, for reports.

    Attributes:
        title: Its column's heading.
        meaning: What it is, for the note under the table.
        form: A number format such as `.1f`. Without one the measure is True or False: a rate.
        read: Gives its value at the end of the episode. A `World` gives its measures itself.
        score: `f1`, `brier` or `calibration`. The measure is then no field of a row, but that
            score of the role's first Yes or No in each episode, against the question's label.
    """

    title: str
    meaning: str = ""
    form: str | None = None
    read: Reading | None = None
    score: str | None = None

    def __post_init__(self) -> None:
        require_choice("a measure's score", self.score, ("f1", "brier", "calibration", None))


@dataclass(frozen=True)
class Challenge:
    """The question that a world was made to ask. The page of a rollout answers it.

    Attributes:
        question: Calls for Yes or No, and has `{}` for the agent's name.
        doubt: What even a Yes would not show.
        measure: The answer is Yes if the agent scores higher in this than each of the `rivals`.
            Without one, its twin accuracy must beat a coin's.
        rivals: Those of the world's yardsticks that lack the skill.
    """

    question: str
    doubt: str
    measure: str = ""
    rivals: tuple[str, ...] = ()
