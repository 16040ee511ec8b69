"""The options of `relay tuning`."""

from dataclasses import dataclass, field
from typing import Annotated

from agents import VLMOptions
from eval.core.methods.options import MIN_EPISODES, TUNING_STEPS, RoutingOptions, TuneOptions
from eval.core.options import DEMO_MODEL, ONE_FRAME, RunOptions, Strengths
from relay_runs.bounds import Checked, Count, within


@dataclass(frozen=True)
class Tuning(Checked):
    """Does teaching the belief make a model act on it? Tune, probe, patch and play five models."""

    agent: str = DEMO_MODEL
    """A hub id or a folder."""
    steps: Annotated[tuple[int, int, int], within(1)] = (
        TUNING_STEPS["action"],
        TUNING_STEPS["belief"],
        TUNING_STEPS["reward"],
    )
    """Steps of tuning on action, belief and reward."""
    episodes: Count = 120
    """Held-out episodes that each model plays."""
    probe_episodes: Annotated[int, within(MIN_EPISODES)] = 240
    """Episodes recorded for the probes of the bridge and of the dose-response curve."""
    validation_episodes: Count = 40
    """Episodes on which the bridge is tuned."""
    bases: Annotated[int | None, within(4)] = 4
    """CARD bases of each protagonist, block and half; None for all 444."""
    alpha: Strengths = (1.0, 2.5, 5.0, 10.0)
    """Strengths of the dose-response curve, each with both signs."""
    tune: TuneOptions = field(default_factory=TuneOptions)
    test: RoutingOptions = field(default_factory=lambda: RoutingOptions(24, probe_pairs=48))
    run: RunOptions = field(default_factory=RunOptions)
    vlm: VLMOptions = ONE_FRAME
