"""Putting the asks to an agent, and keeping the answers as rows."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from agents import Agent, Request
from agents.runner import readings, sample
from eval.card.asks import Ask, key_of
from eval.card.items import Item, watched
from relay_runs.folder import Row, Run

TABLES = ("rows", "controls")


def answers(agent: Agent, work: Sequence[tuple[Item, Sequence[Ask]]]) -> list[Row]:
    memories = {item: watched(agent, item, item.clip()) for item, _ in work}
    pairs = [(item, ask) for item, asks in work for ask in asks]
    decisions = agent.decide(
        [Request(memories[item], ask.question, ask.arm.condition.placed) for item, ask in pairs]
    )
    return [
        {
            "case": item.name,
            "condition": ask.arm.condition.name,
            **item.fields,
            "axis": ask.axis,
            "label": item.truth[ask.question.label],
            "answer": bool(sample(decision, *item.noise_key(ask.question))),
            **({"control": ask.control} if ask.control else {}),
            **({"variant": ask.variant} if ask.variant else {}),
            **ask.arm.fields,
            **readings(decision),
        }
        for (item, ask), decision in zip(pairs, decisions, strict=True)
    ]


class Scorer:
    """Scores items into a run. The controls' rows go to a table of their own."""

    def __init__(self, agent: Agent, run: Run, plan: Callable[[Item], list[Ask]]) -> None:
        self._agent = agent
        self._run = run
        self._plan = plan
        self._done: dict[str, set[tuple[str | None, ...]]] = defaultdict(set)
        for table in TABLES:
            for row in run.rows(table):
                self._done[row["case"]].add(key_of(row))

    def missing(self, item: Item) -> list[Ask]:
        return [ask for ask in self._plan(item) if ask.key not in self._done[item.name]]

    def pending(self, items: Sequence[Item]) -> list[Item]:
        return [item for item in items if self.missing(item)]

    def score(self, items: Sequence[Item]) -> None:
        rows = answers(self._agent, [(item, self.missing(item)) for item in items])
        for table in TABLES:
            if own := [row for row in rows if ("control" in row) == (table == "controls")]:
                self._run.append(own, table)
