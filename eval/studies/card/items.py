"""What is shown to an agent and asked of it. Benchmark cases and control scenes look alike here."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from agents import Agent, protocol
from agents.protocol import Memory
from eval.studies.card import axes
from eval.studies.card.axes import Axis
from relay_env import Question, View
from relay_env.chain.cases import Case
from relay_runs.folder import Row

_FIELDS = ("base", "protagonist", "block", "access", "split")


@dataclass(frozen=True, eq=False)
class Item:
    """`clip()` gives the frames, and `clip("ego")` the fogged ones. `fields` go into its rows."""

    name: str
    family: int
    split: str
    role: str
    clip: Callable[..., list[View]]
    questions: Mapping[str, Question]
    truth: Mapping[str, bool]
    fields: Row = field(default_factory=dict)
    controlled: bool = False

    def noise_key(self, question: Question) -> tuple[int, ...]:
        return self.family, zlib.crc32(f"{self.name} {question.text}".encode())


def watched(agent: Agent, item: Item, views: Sequence[View]) -> Memory:
    """The agent's memory after these views of the item."""
    return protocol.watched(agent, item.role, [replace(view, truth=item.truth) for view in views])


def case_item(case: Case, options: Mapping[str, Any], own: Sequence[Axis] = ()) -> Item:
    """`options` are a run's stored options."""

    def clip(view: str = options["view"]) -> list[View]:
        return case.clip(view, options["clip"], options["frames"])

    fields = {name: getattr(case, name) for name in _FIELDS}
    limit = options.get("control_bases")
    return Item(
        *(case.name, case.seed, case.split, case.protagonist, clip),
        axes.questions(case, own),
        axes.truth(case, own),
        fields,
        controlled=limit is None or case.number < limit,
    )
