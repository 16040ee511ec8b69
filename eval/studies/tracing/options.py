"""The options of `relay trace`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import tyro

from agents import VLMOptions
from eval.core.methods.options import MIN_PAIRS
from eval.core.options import RunOptions, WorldOptions
from probes.defaults import SURVEY_PAIRS
from relay_runs.bounds import Checked, OptionalCount, within


@dataclass(frozen=True)
class Trace(Checked):
    """Map the heads and tokens through which a belief reaches the action."""

    agent: tuple[str, ...]
    """A hub id or a folder: any agent with gradients."""
    file: tyro.conf.Positional[Path | None] = None
    """Paired stories, as relay stories takes them, in place of a world."""
    stories: bool = False
    """Trace on generated stories, in place of a world."""
    role: str | None = None
    """The role under study; by default the world's first."""
    kind: str | None = None
    """The sites to trace; by default the heads. A language model also has attention and mlp."""
    top: OptionalCount = None
    """The most sites that the route may have; by default 10% of them."""
    pairs: Annotated[int, within(MIN_PAIRS, 10_000)] = 16
    """Held-out pairs for the test."""
    fit_pairs: Annotated[int, within(MIN_PAIRS, 10_000)] = 32
    """Pairs that give the probes and the class means."""
    rank_pairs: Annotated[int, within(1, 10_000)] = SURVEY_PAIRS
    """At most so many of those also rank the sites."""
    validation_pairs: Annotated[int, within(1, 10_000)] = 8
    """Pairs on which the number of sites and the strength of the write are chosen."""
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)
    vlm: VLMOptions = field(default_factory=VLMOptions)
