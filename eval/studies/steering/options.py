"""The options of `relay steer` and `relay demo`."""

from dataclasses import dataclass, field
from pathlib import Path

from agents import VLMOptions
from eval.core.methods.options import SteerOptions
from eval.core.options import ADDED, DEMO_MODEL, RunOptions, WorldOptions


@dataclass(frozen=True)
class SiteOptions:
    axis: tuple[str, ...] = field(default=(), metadata=ADDED)
    """With a run of relay card as --probes: the axes to steer along; by default belief."""
    sites: tuple[str, ...] = field(default=(), metadata=ADDED)
    """Edit the sites that match these patterns, such as 'head.12.*'."""
    layers: str | None = field(default=None, metadata=ADDED)
    """Edit only in layers START:STOP, counted from 0, such as 10:20."""
    top: int | None = field(default=None, metadata=ADDED)
    """Edit this many sites, the best of those allowed. By default all that --sites matches, or
    else as many as the probe set keeps."""


@dataclass(frozen=True)
class Steering:
    """Play held-out layouts under edits and their controls, beside the world's baselines."""

    agent: tuple[str, ...]
    """The model in --role: a hub id or a folder. ROLE=NAME sets a partner."""
    probes: Path
    """A probe set: its file, or the folder of a run of relay probe or relay card. With a
    learned subspace (--method das) the edits write the belief, under both rules."""
    episodes: int = 40
    """Held-out episodes. Twins stand side by side."""
    role: str | None = None
    """The role that is steered; by default the world's first."""
    layout: str | None = None
    """A text map to play, in place of generated layouts."""
    transfer: bool = False
    """Accept a probe set that was fitted on other weights."""
    steer: SteerOptions = field(default_factory=SteerOptions)
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)
    vlm: VLMOptions = field(default_factory=VLMOptions)
    where: SiteOptions = field(default_factory=SiteOptions)


@dataclass(frozen=True)
class Demo:
    """Fit a belief probe, then steer the model in closed loop on held-out layouts.

    Without --agent or any other option of this study, relay demo runs relay showcase instead.
    """

    agent: tuple[str, ...] = (DEMO_MODEL,)
    """The model in --role: a hub id or a folder. ROLE=NAME sets a partner."""
    probe_episodes: int = 120
    """Episodes recorded for the probe."""
    episodes: int = 32
    """Held-out episodes. Twins stand side by side."""
    role: str | None = None
    """The role that the model plays; by default the first, such as holder_0."""
    steer: SteerOptions = field(default_factory=lambda: SteerOptions(validation_episodes=20))
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)
    vlm: VLMOptions = field(default_factory=VLMOptions)
