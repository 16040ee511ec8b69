"""Cases: what an agent is shown before it is asked. Worlds, stories and CARD all give them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from agents import Agent
from eval.core.episodes import world_of
from eval.core.splits import held_out_pairs
from relay_env import View
from relay_env.pairs import Pair, Quiz
from relay_runs.folder import Row, Run

if TYPE_CHECKING:
    from interventions.interchange import Twins


@dataclass(frozen=True, eq=False)
class Case:
    """One clip, as one role sees it.

    Attributes:
        role: Whose clip it is.
        clip: Gives the views, each with its step's labels. It is called only if the case is asked.
        fields: Go into each of the case's rows, and name it there.
    """

    role: str
    clip: Callable[..., Sequence[View]]
    fields: Row


def twin_cases(pair: Pair, role: str) -> list[Case]:
    """The pair's `seen` and `unseen` clip. Their rows have `pair`, `family` and `twin`."""
    about = {"pair": pair.name, "family": pair.family}
    return [
        Case(role, lambda: pair.seen, about | {"twin": "seen"}),
        Case(role, lambda: pair.unseen, about | {"twin": "unseen"}),
    ]


def quiz_of(run: Run) -> Quiz:
    """The questions that the run's world has for the run's role."""
    return world_of(run.options).questions(run.options["role"])


def belief_names(run: Run) -> dict[bool, str]:
    """What the two beliefs are called in the names of conditions."""
    without, held = quiz_of(run).beliefs
    return {True: held, False: without}


def twins_of(run: Run, agent: Agent, count: int, split: str, *fitting: "Twins") -> "Twins":
    """The first `count` pairs of a split of the run's world, as `agent` remembers them.

    With `fitting`, the twins on which anything was fitted or chosen, they are held out from those.
    """
    from interventions.interchange import Twins  # it brings torch, which reports do without

    shown = [pair for twins in fitting for pair in twins.pairs]
    pairs = held_out_pairs(run, agent, shown, count, split)
    return Twins(agent, run.options["role"], quiz_of(run), pairs)
