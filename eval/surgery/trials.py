"""The trials that each model goes through: which episodes, under which edits."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from eval.surgery.subjects import Model
from relay_env import Episode
from relay_env.tmaze.maze import RECUES

EVENTS = {"late": "choosing", "early": "approaching", "clamped": "remembering"}
"""When an edit is made: once at the choice, once three steps before, or on every step between."""
ONE_SHOT = ("late", "early")
DOUBTS = ("no cue", "midpoint", "random doubt", "motor scout")
STRENGTHS = (0.25, 0.5, 0.75, 1.0)
DRAWS = 3
TASK_SIZE = 10  # the task is played on this many times as many layouts as the other trials


@dataclass(frozen=True)
class Cut:
    """An edit in words. Its fields go into its rows. A `site` of None stands for all."""

    edit: str = "none"
    timing: str = "late"
    target: int | None = None
    strength: float = 1.0
    site: str | None = None
    draw: int = 0

    def name(self, classes: Sequence[str]) -> str:
        words = (
            self.timing != "late" and self.timing,
            self.edit,
            self.site,
            self.target is not None and f"to {classes[self.target]}",
            self.edit in DOUBTS and f"{self.strength:g}",
            self.draw and f"#{self.draw}",
        )
        return " ".join(word for word in words if word)


@dataclass(frozen=True, eq=False)
class Trial:
    model: Model
    name: str
    layouts: int
    settings: Mapping[str, Any] = field(default_factory=dict)
    cuts: Sequence[Cut] = (Cut(),)

    def episodes(self) -> list[Episode]:
        """Held-out layouts, each with all its twins, under names that no other trial has."""
        count = self.layouts * len(self.model.subject.classes)
        return [
            replace(one, name=f"{self.model.name}.{self.name}.{one.name}")
            for one in self.model.episodes(count, "test", **self.settings)
        ]


def trials_of(model: Model, layouts: int, sites: Sequence[str] = ()) -> list[Trial]:
    subject = model.subject
    found = [Trial(model, "task", TASK_SIZE * layouts)]
    if model.certified:
        found.append(Trial(model, "edit", layouts, subject.plain, (Cut(), *_cuts(model, sites))))
    if subject.is_maze and not model.is_twin:
        targets = range(len(subject.classes))
        swaps = (Cut(), *(Cut("swap", *one) for one in product(ONE_SHOT, targets)))
        found += [
            Trial(model, one, layouts, {"kind": "cued", "recue": one}, swaps) for one in RECUES
        ]
        found.append(Trial(model, "guess", layouts, {"kind": "guess"}))
        found.append(Trial(model, "misled", layouts, {"kind": "override"}))
    return found


def _cuts(model: Model, sites: Sequence[str]) -> Iterator[Cut]:
    classes = len(model.subject.classes)
    for target in range(classes):
        for timing in EVENTS:
            yield Cut("swap", timing, target)
            yield from (Cut("random", timing, target, draw=k + 1) for k in range(DRAWS))
        for timing in ONE_SHOT:
            yield Cut("motor", timing, target)
            yield from (Cut("swap", timing, target, site=site) for site in sites if len(sites) > 1)
        yield Cut("donor", target=target)
        if classes > 2:
            yield Cut("one direction", target=target)
    if model.subject.is_maze:
        for timing, edit, strength in product(ONE_SHOT, DOUBTS, STRENGTHS):
            draws = range(1, DRAWS + 1) if edit == "random doubt" else (0,)
            yield from (Cut(edit, timing, strength=strength, draw=k) for k in draws)
