"""The options of `relay steer`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from agents import VLMOptions
from eval.core.methods.options import MIN_EPISODES, SteerOptions
from eval.core.options import RunOptions, WorldOptions
from relay_env.errors import InputError
from relay_runs.bounds import Checked, Count, OptionalCount, within


@dataclass(frozen=True)
class SiteOptions(Checked):
    axis: tuple[str, ...] = ()
    """With a run of relay card as --probes: the axes to steer along; by default belief. With
    probes for a label that has options: those to steer toward, each against the rest."""
    sites: tuple[str, ...] = ()
    """Edit the sites that match these patterns, such as 'head.12.*'."""
    layers: str | None = None
    """Edit only in layers START:STOP, counted from 0, such as 10:20."""
    top: OptionalCount = None
    """Edit this many sites, the best of those allowed. By default all that --sites matches, or
    else as many as the probe set keeps."""


@dataclass(frozen=True)
class Steering(Checked):
    """Play held-out layouts under edits and their controls, beside the world's baselines."""

    agent: tuple[str, ...]
    """The model in --role: a hub id or a folder. ROLE=NAME sets a partner."""
    probes: Path | None = None
    """A probe set: its file, or the folder of a run of relay probe or relay card. With a
    learned subspace (--method das) the edits write the belief, under both rules. By default,
    probes for the belief are fitted first."""
    probe_episodes: Annotated[int, within(MIN_EPISODES)] = 120
    """Without --probes, the episodes that are recorded to fit them."""
    episodes: Count = 40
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

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.probes and self.probe_episodes != Steering.probe_episodes:
            raise InputError("--probe-episodes is for fitting probes, and --probes brings them")
        if not self.probes and (self.transfer or self.where != SiteOptions()):
            raise InputError("--transfer, --axis, --sites, --layers and --top need --probes")
