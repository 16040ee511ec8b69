"""The options of `relay routing` and `relay validate`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from agents import VLMOptions
from eval.core.methods.options import MIN_PAIRS, RoutingOptions
from eval.core.options import RunOptions, WorldOptions
from relay_runs.bounds import Checked, within


@dataclass(frozen=True)
class Routing:
    """Patch the belief from one clip into its twin, and see whether the action follows it."""

    agent: tuple[str, ...]
    """A hub id or a folder. One with no sites, such as chat:MODEL, gets the behavioural half."""
    role: str | None = None
    """The role under study; by default the world's first."""
    test: RoutingOptions = field(default_factory=RoutingOptions)
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)
    vlm: VLMOptions = field(default_factory=VLMOptions)
    probes: Path | None = None
    """A run of relay probe --method das. Its learned subspace is patched, in place of probes."""


@dataclass(frozen=True)
class Validation(Checked):
    """Run the routing test on planted agents and trained GRUs, and count its verdicts."""

    seeds: Annotated[int, within(1, 100_000)] = 200
    """Planted agents of each wiring."""
    trained_seeds: Annotated[int, within(0, 100_000)] = 20
    """Trained GRUs of each wiring."""
    pairs: Annotated[int, within(MIN_PAIRS, 1000)] = RoutingOptions.pairs
    """Held-out pairs of clips for each agent's test."""
    probe_pairs: Annotated[int, within(MIN_PAIRS, 1000)] = RoutingOptions.probe_pairs
    """Pairs on which each agent's probes are fitted."""
    run: RunOptions = field(default_factory=RunOptions)
    method: Literal["probes", "das"] = "probes"
    """What is patched. das searches for a learned subspace, and adds wirings that tempt it."""
