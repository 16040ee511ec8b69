"""What is shown to an agent and asked of it. Benchmark cases and control scenes look alike here."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from eval.core.cases import Case
from eval.studies.card import axes
from eval.studies.card.axes import Axis
from relay_env import Question, View
from relay_env.chain.cases import Case as ChainCase

_FIELDS = ("base", "protagonist", "block", "access", "split")


@dataclass(frozen=True, eq=False)
class Item(Case):
    """A case with its questions, and their right answers by label. `clip("ego")` is fogged."""

    name: str
    family: int
    split: str
    questions: Mapping[str, Question]
    truth: Mapping[str, bool]
    controlled: bool = False

    def noise_key(self, question: Question) -> tuple[int, ...]:
        return self.family, zlib.crc32(f"{self.name} {question.text}".encode())


def case_item(case: ChainCase, options: Mapping[str, Any], axes_added: Sequence[Axis] = ()) -> Item:
    """`options` are a run's stored options."""
    truth, limit = axes.truth(case, axes_added), options.get("control_bases")

    def clip(view: str = options["view"]) -> list[View]:
        frames = case.clip(view, options["clip"], options["frames"])
        return [replace(frame, truth=truth) for frame in frames]

    fields = {"case": case.name, **{name: getattr(case, name) for name in _FIELDS}}
    return Item(
        *(case.protagonist, clip, fields, case.name, case.seed, case.split),
        axes.questions(case, axes_added),
        truth,
        controlled=limit is None or case.number < limit,
    )
