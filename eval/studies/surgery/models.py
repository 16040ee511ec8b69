"""The models that a run operates on.

A world serves if it declares a `fact`, the labels `choosing`, `approaching` and `remembering`, and
the measures `fact` and `choice`, which are indices of classes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import relay_env
from relay_env.spec import Fact
from relay_env.worlds import spec_of
from relay_runs.identity import RELEASED

OVERRIDE = 0.1
"""The override fraction of the certificate's models."""


@dataclass(frozen=True)
class Model:
    """One agent, and the studies that it takes part in. `given` is the folder of a user's own,
    which may have been `trained_as` another role than the world's first."""

    world: str
    core: str
    seed: int
    override: float | None = None
    certified: bool = False
    swept: bool = False
    given: str | None = None
    trained_as: str | None = None
    released: bool = field(default=False, compare=False)
    settings: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @property
    def name(self) -> str:
        fraction = "" if self.override is None else f"-override{self.override:g}"
        return f"{self.world}-{self.core}{fraction}-seed{self.seed}"

    @property
    def fact(self) -> Fact:
        fact: Fact = spec_of(self.world).needed("fact", "surgery")
        return fact

    @property
    def role(self) -> str:
        return spec_of(self.world).role(self.trained_as)

    @property
    def is_twin(self) -> bool:
        return self.core == "memoryless"

    def folder(self, run: Path) -> Path:
        return run / "models" / self.name

    def episodes(self, count: int, split: str, **settings: Any) -> list[relay_env.Episode]:
        """From the world that the model was trained in, but for `settings`."""
        if self.override is not None:
            settings["override"] = self.override
        world = spec_of(self.world).configured(**{**self.settings, **settings})
        world = world.as_released() if self.released else world
        return world.episodes(count, split, self.seed, self.role)


def models_of(options: Mapping[str, Any]) -> list[Model]:
    """From a run's stored options. Those that learn from the same episodes stand together."""
    worlds, cores, first = options["world"], options["architectures"], 1000 * options["seed"]
    new = partial(Model, settings=options.get("set", {}), released=RELEASED in options)
    if given := options["agent"]:
        role = options.get("role")
        return [new(worlds[0], "agent", first, certified=True, given=given, trained_as=role)]
    seeds = range(first, first + options["seeds"])
    by_name: dict[str, Model] = {}
    if options["study"] != "sweep":
        for world, seed, core in product(worlds, seeds, (*cores, "memoryless")):
            override = OVERRIDE if "override" in spec_of(world).settings else None
            model = new(world, core, seed, override, certified=core != "memoryless")
            by_name[model.name] = model
    if options["study"] != "certificate":
        for fraction, seed, core in product(options["fractions"], seeds, cores):
            model = new(worlds[0], core, seed, fraction)
            by_name[model.name] = replace(by_name.get(model.name, model), swept=True)
    return list(by_name.values())
