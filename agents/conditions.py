"""A condition: a named set of edits, with who, where and when."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

from agents.sites import Edit, Placed
from agents.token_choices import parse_tokens
from relay_env.errors import InputError, require_choice


@dataclass(frozen=True, eq=False)
class Condition:
    """A named set of edits, with who, where and when.

    Attributes:
        name: Names the condition in its rows.
        edits: Applied in this order.
        role: Whose sites are edited; None for every role that has sites.
        tokens: Where in a prompt the edits apply.
        steps: The steps on which they hold, counted from 0; None for all.
        event: They hold only while the label of this name is true.
        offset: Added to the answer's margin on the same steps.
        fields: Plain values that go into every row, such as the kind and strength of the edit.
    """

    name: str
    edits: Sequence[Edit] = ()
    _: KW_ONLY
    role: str | None = None
    tokens: str = "last"
    steps: Container[int] | None = None
    event: str | None = None
    offset: float = 0.0
    fields: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        parse_tokens(self.tokens)
        if self.steps is not None and not isinstance(self.steps, Container):
            raise InputError(f"steps must be a range or a set of steps, not {self.steps!r}")
        if not math.isfinite(self.offset):
            raise InputError(f"offset must be a finite number, not {self.offset}")
        edits = (self.edits,) if callable(self.edits) else tuple(self.edits)
        object.__setattr__(self, "edits", edits)

    @cached_property
    def placed(self) -> tuple[Placed, ...]:
        return tuple(Placed(edit, self.tokens) for edit in self.edits)

    def holds(self, role: str, step: int, labels: Mapping[str, bool]) -> bool:
        if not (self.edits or self.offset) or self.role not in (None, role):
            return False
        if self.event is not None:
            require_choice("event", self.event, labels)
        return (self.steps is None or step in self.steps) and (
            self.event is None or labels[self.event]
        )


NO_EDIT = Condition("none")
