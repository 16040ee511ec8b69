"""Putting the asks to an agent, and keeping the answers as rows."""

from collections.abc import Sequence

from agents import Agent, Request
from agents.runner import readings, sample
from eval.studies.card.asks import Ask
from eval.studies.card.items import Item, watched
from relay_runs.folder import Row


def answers(agent: Agent, work: Sequence[tuple[Item, Sequence[Ask]]]) -> list[Row]:
    """A row for each ask of each item."""
    memories = {item: watched(agent, item, item.clip()) for item, _ in work}
    pairs = [(item, ask) for item, asks in work for ask in asks]
    decisions = agent.decide(
        [Request(memories[item], ask.question, ask.condition.placed) for item, ask in pairs]
    )
    return [
        {
            "case": item.name,
            "condition": ask.condition.name,
            **item.fields,
            "axis": ask.axis,
            "label": item.truth[ask.question.label],
            "answer": None
            if decision.fault
            else bool(sample(decision, *item.noise_key(ask.question))),
            **({"control": ask.control} if ask.control else {}),
            **({"variant": ask.variant} if ask.variant else {}),
            **ask.condition.fields,
            **readings(decision),
        }
        for (item, ask), decision in zip(pairs, decisions, strict=True)
    ]
