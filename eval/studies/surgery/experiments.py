"""The experiments that each model goes through: which episodes, under which edits."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any

from eval.studies.surgery.models import Model
from relay_env import Episode

EVENTS = {"late": "choosing", "early": "approaching", "clamped": "remembering"}
"""When an edit is made: once at the choice, once three steps before, or on every step between."""
ONE_SHOT = ("late", "early")
DOUBTS = ("no cue", "midpoint", "random doubt", "motor scout")
STRENGTHS = (0.25, 0.5, 0.75, 1.0)
DRAWS = 3
TASK_SIZE = 10  # the task is played on this many times as many layouts as the other experiments


@dataclass(frozen=True)
class EditPlan:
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
class Experiment:
    """A model's episodes under some settings of its world, each played under all `plans`."""

    model: Model
    name: str
    layouts: int
    settings: Mapping[str, Any] = field(default_factory=dict)
    plans: Sequence[EditPlan] = (EditPlan(),)

    def episodes(self) -> list[Episode]:
        """Held-out layouts, each with all its twins, under names that no other experiment has."""
        count = self.layouts * len(self.model.fact.classes)
        return [
            replace(episode, name=f"{self.model.name}.{self.name}.{episode.name}")
            for episode in self.model.episodes(count, "test", **self.settings)
        ]


def experiments_of(model: Model, layouts: int, sites: Sequence[str] = ()) -> list[Experiment]:
    fact, experiment = model.fact, partial(Experiment, model)
    planned = [experiment("task", TASK_SIZE * layouts)]
    if model.certified:
        planned.append(experiment("edit", layouts, fact.plain, (EditPlan(), *_plans(model, sites))))
    if fact.recues and not model.is_twin:
        targets = range(len(fact.classes))
        swaps = (EditPlan(), *(EditPlan("swap", *where) for where in product(ONE_SHOT, targets)))
        for recue in fact.recues:
            planned.append(experiment(recue, layouts, {"kind": "cued", "recue": recue}, swaps))
        planned.append(experiment("guess", layouts, {"kind": "guess"}))
        planned.append(experiment("misled", layouts, {"kind": "override"}))
    return planned


def _plans(model: Model, sites: Sequence[str]) -> Iterator[EditPlan]:
    classes = len(model.fact.classes)
    for target in range(classes):
        for timing in EVENTS:
            yield EditPlan("swap", timing, target)
            yield from (EditPlan("random", timing, target, draw=k + 1) for k in range(DRAWS))
        for timing in ONE_SHOT:
            yield EditPlan("motor", timing, target)
            if len(sites) > 1:
                yield from (EditPlan("swap", timing, target, site=site) for site in sites)
        yield EditPlan("donor", target=target)
        if classes > 2:
            yield EditPlan("one direction", target=target)
    if model.fact.recues:
        for timing, edit, strength in product(ONE_SHOT, DOUBTS, STRENGTHS):
            draws = range(1, DRAWS + 1) if edit == "random doubt" else (0,)
            yield from (EditPlan(edit, timing, strength=strength, draw=k) for k in draws)
