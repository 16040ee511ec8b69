"""The options of `relay stories`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import tyro

from agents import VLMOptions
from eval.core.methods.options import MIN_PAIRS, GeneratorOptions, PatchingOptions
from eval.core.options import RunOptions
from relay_env.errors import InputError, require_int
from relay_env.stories.files import Format
from relay_env.stories.generator import ROUTES
from relay_env.tables import MAX_ROWS
from relay_runs.bounds import Checked, OptionalCount, within

GENERATED_PAIRS = 108  # six of each route, order and verb

Scaffold = Literal["none", "notes", "chain", "perspective"]


@dataclass(frozen=True)
class PatchOptions(PatchingOptions):
    routing_pairs: int = 24
    """Held-out pairs for the routing verdict, at least 8; 0 leaves out the probes, patches and
    verdict."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.routing_pairs:
            require_int("routing_pairs", self.routing_pairs, MIN_PAIRS, MAX_ROWS)


@dataclass(frozen=True)
class RouterOptions(Checked):
    router: bool = False
    """Also run the slot-and-router test, on generated stories."""
    router_stories: Annotated[int, within(len(ROUTES), MAX_ROWS)] = 48
    """Held-out stories for its table."""
    router_layers: tuple[int, ...] = ()
    """Where its subspaces are sought; by default six layers, evenly spaced."""
    router_steps: Annotated[int, within(0)] = 16
    """Gradient steps for each subspace."""


@dataclass(frozen=True)
class Stories(Checked):
    """Audit paired stories or unpaired questions for shortcuts, and test a model on them."""

    file: tyro.conf.Positional[Path | None] = None
    """A CSV, TSV or JSONL file of at most 64 MB and 20,000 rows, or a datasets folder. By default,
    stories are generated."""
    agent: tuple[str, ...] = ()
    """Language models, in the order of the curves. With none, the stories are only audited."""
    format: Format = "columns"
    """columns: the file has a header. Each of the others reads that benchmark's own file."""
    split: Literal["fit", "validation", "test"] | None = None
    """Take only this part of the file, as tuning divides it."""
    pairs: Annotated[int | None, within(1, MAX_ROWS)] = None
    """How many pairs or questions are asked; by default all of a file, or 108 generated pairs."""
    rotations: OptionalCount = None
    """Ask an unpaired question in at most so many orders of its options; by default in all."""
    scaffolds: tuple[Scaffold, ...] = ()
    """Compare these scaffolds on the same stories, each against the first."""
    generator: GeneratorOptions = field(default_factory=GeneratorOptions)
    patch: PatchOptions = field(default_factory=PatchOptions)
    slots: RouterOptions = field(default_factory=RouterOptions)
    run: RunOptions = field(default_factory=RunOptions)
    vlm: VLMOptions = field(default_factory=VLMOptions)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, values in (("agent", self.agent), ("scaffolds", self.scaffolds)):
            if len(set(values)) < len(values):
                raise InputError(f"--{name} has the same name twice")
