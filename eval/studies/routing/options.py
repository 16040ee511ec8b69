"""The options of `relay routing` and `relay validate`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from agents import VLMOptions
from eval.core.methods.options import MIN_PAIRS, RoutingOptions
from eval.core.options import RunOptions, WorldOptions
from relay_env.errors import require_int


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
class Validation:
    """Run the routing test on planted agents and trained GRUs, and count its verdicts."""

    seeds: int = 200
    """Planted agents of each wiring."""
    trained_seeds: int = 20
    """Trained GRUs of each wiring."""
    pairs: int = RoutingOptions.pairs
    """Held-out pairs of clips for each agent's test."""
    probe_pairs: int = RoutingOptions.probe_pairs
    """Pairs on which each agent's probes are fitted."""
    run: RunOptions = field(default_factory=RunOptions)
    method: Literal["probes", "das"] = "probes"
    """What is patched. das searches for a learned subspace, and adds wirings that tempt it."""

    def __post_init__(self) -> None:
        require_int("seeds", self.seeds, 1, 100_000)
        require_int("trained_seeds", self.trained_seeds, 0, 100_000)
        require_int("pairs", self.pairs, MIN_PAIRS, 1000)
        require_int("probe_pairs", self.probe_pairs, MIN_PAIRS, 1000)
