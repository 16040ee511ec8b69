"""The one asker: it puts questions about cases to an agent, under conditions, and stores rows."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from agents import NO_EDIT, Agent, Condition, Decision, Request
from agents.protocol import Memory, shown
from agents.runner import answered, readings
from eval.core.cases import Case
from relay_env import Question
from relay_runs.folder import Row, Run
from relay_runs.ledger import Key, key_of
from relay_runs.work import Unit, fill


@dataclass(frozen=True)
class Ask:
    """A question about a case, under a condition. It becomes one row.

    Attributes:
        right: The number of the right option.
        fields: Go into the row, beside those of the case and of the condition.
    """

    case: Case
    question: Question
    right: int
    condition: Condition = NO_EDIT
    fields: Row = field(default_factory=dict)

    @property
    def about(self) -> Row:
        """All of the row that is known before the answer."""
        condition = {"condition": self.condition.name, **self.condition.fields}
        return {**self.case.fields, **condition, **self.fields}


Scorer = Callable[[Ask, Decision], Row]
"""What a row says of an answer, beside its margin and its words."""


def is_correct(ask: Ask, decision: Decision) -> Row:
    """The usual `Scorer`. A question that got no answer is neither right nor wrong."""
    return {"correct": None if decision.fault else decision.choice == ask.right}


def memories_of(agent: Agent, cases: Iterable[Case]) -> dict[Case, Memory]:
    """After each case's clip. All are watched side by side, so that an agent's work can overlap."""
    clips = {case: case.clip() for case in dict.fromkeys(cases)}
    memories = {case: agent.start(case.role) for case in clips}
    for step in range(max(map(len, clips.values()), default=0)):
        views = {case: clip[step] for case, clip in clips.items() if step < len(clip)}
        seen = [shown(agent, view, view.truth or {}) for view in views.values()]
        memories |= zip(views, agent.observe([memories[case] for case in views], seen), strict=True)
    return memories


def answers(agent: Agent, asks: Sequence[Ask], scorer: Scorer = is_correct) -> list[Row]:
    """A row for each ask. All go to the agent at once, so that it can share their work."""
    memories = memories_of(agent, (ask.case for ask in asks))
    requests = [Request(memories[ask.case], ask.question, ask.condition.placed) for ask in asks]
    return [
        ask.about | scorer(ask, decision) | readings(decision)
        for ask, decision in zip(asks, answered(agent, requests), strict=True)
    ]


def ask_each(
    run: Run,
    description: str,
    agent: Agent,
    units: Sequence[Unit],
    asks_of: Callable[[Unit], Iterable[Ask]],
    key: Sequence[str],
    scorer: Scorer = is_correct,
    batch_size: int = 8,
    table: str | Callable[[Key], str] = "rows",
) -> None:
    """Fill a table of the run with the `answers` that it lacks.

    Args:
        description: Shown beside the progress.
        units: Pairs, stories or cases. One is never split between two saves.
        asks_of: A unit's asks.
        key: The fields that tell the rows apart.
        batch_size: Units between two saves.
        table: Its name, or a function from a row's key to that.
    """
    fill(
        run,
        description,
        units,
        lambda batch: answers(agent, [ask for unit in batch for ask in asks_of(unit)], scorer),
        key=key,
        keys_of=lambda unit: [key_of(ask.about, tuple(key)) for ask in asks_of(unit)],
        batch_size=batch_size,
        table=table,
    )


def fill_conditions(
    run: Run,
    description: str,
    units: Sequence[Any],
    conditions: Collection[str],
    rows_of: Callable[[Any], Iterable[Row]],
    unit_field: str = "pair",
    **where: Any,
) -> None:
    """For edits that depend on the case, as patches do: a row for each unit and condition.

    Args:
        units: Each has a `name`, which its rows have as `unit_field`.
        conditions: Their names.
        rows_of: All the rows of one unit.
        **where: `batch_size` and `table`, as for `ask_each`.
    """
    fill(
        run,
        description,
        units,
        lambda batch: [row for unit in batch for row in rows_of(unit)],
        key=(unit_field, "condition"),
        keys_of=lambda unit: [(unit.name, condition) for condition in conditions],
        **where,
    )
