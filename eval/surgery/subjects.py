"""What the study needs to know of each world, and the models that a run operates on.

A world serves if it has the labels `choosing`, `approaching` and `remembering`, and the measures
`fact` and `choice`, which are indices of classes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

import relay_env
from interventions.recording import Label
from relay_env.recall.rules import TWINS
from relay_env.tmaze.maze import ARMS
from relay_env.tmaze.parallel import BELIEFS
from relay_env.worlds import roles

OVERRIDE = 0.1
"""The override fraction of the certificate's models."""


@dataclass(frozen=True)
class Subject:
    """`plain` holds the world's settings under which the fact is shown once, and never again."""

    label: Label
    classes: tuple[str, ...]
    plain: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_maze(self) -> bool:
        """Whether it can scout, and be shown the fact a second time."""
        return bool(self.plain)


_CUED = {"kind": "cued", "recue": "absent"}
SUBJECTS = {
    "tmaze": Subject(BELIEFS[:2], ARMS[:2], _CUED),
    "tmaze3": Subject(BELIEFS, ARMS, _CUED),
    "recall": Subject("belief", tuple(twin.replace("_", " ") for twin in TWINS)),
}


@dataclass(frozen=True)
class Model:
    """One agent, and the studies that it takes part in. `given` is the folder of a user's own."""

    world: str
    core: str
    seed: int
    override: float | None = None
    certified: bool = False
    swept: bool = False
    given: str | None = None

    @property
    def name(self) -> str:
        fraction = "" if self.override is None else f"-override{self.override:g}"
        return f"{self.world}-{self.core}{fraction}-seed{self.seed}"

    @property
    def subject(self) -> Subject:
        return SUBJECTS[self.world]

    @property
    def role(self) -> str:
        return roles(self.world)[0]

    @property
    def is_twin(self) -> bool:
        return self.core == "memoryless"

    def folder(self, run: Path) -> Path:
        return run / "models" / self.name

    def episodes(self, count: int, split: str, **settings: Any) -> list[relay_env.Episode]:
        """From the world that the model was trained in, but for `settings`."""
        if self.override is not None:
            settings["override"] = self.override
        return relay_env.episodes(count, world=self.world, split=split, seed=self.seed, **settings)


def models_of(options: Mapping[str, Any]) -> list[Model]:
    """From a run's `flat` options. Those that learn from the same episodes stand together."""
    worlds, cores, first = options["world"], options["architectures"], 1000 * options["seed"]
    if options["agent"]:
        return [Model(worlds[0], "agent", first, certified=True, given=options["agent"])]
    seeds = range(first, first + options["seeds"])
    found: dict[str, Model] = {}
    if options["study"] != "sweep":
        for world, seed, core in product(worlds, seeds, (*cores, "memoryless")):
            model = Model(world, core, seed, OVERRIDE if SUBJECTS[world].is_maze else None)
            found[model.name] = replace(model, certified=not model.is_twin)
    if options["study"] != "certificate":
        for fraction, seed, core in product(options["fractions"], seeds, cores):
            model = Model(worlds[0], core, seed, fraction)
            found[model.name] = replace(found.get(model.name, model), swept=True)
    return list(found.values())
