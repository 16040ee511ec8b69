"""The options of `relay steer`."""

from dataclasses import dataclass, field, replace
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
    """Edit the sites that match these patterns, such as 'head.12.*'. With an .npy file as
    --vectors: the site of each row."""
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
    """A probe set: its file, or the folder of a run of relay probe, trace or card. With a trace
    or a learned subspace the edits write the belief, under both rules. By default, probes for the
    belief are fitted first."""
    vectors: Path | None = None
    """Your own vectors in place of probes: a .safetensors or .npz file by site or by layer, or an
    .npy file. --alpha multiplies them, and is then 1 by default."""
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
        brought = self.probes or self.vectors
        if brought and self.probe_episodes != Steering.probe_episodes:
            raise InputError("--probe-episodes is for fitting probes, and this run fits none")
        if not brought and (self.transfer or self.where != SiteOptions()):
            raise InputError("--transfer, --axis, --sites, --layers and --top need --probes")
        if self.vectors and (self.probes or self.transfer or self.where.axis or self.where.top):
            raise InputError("--vectors does not go with --probes, --transfer, --axis or --top")

    def defaults(self) -> "Steering":
        """For the flags to override: vectors are added as long as they are."""
        return replace(self, steer=SteerOptions(alpha=(1.0,))) if self.vectors else self
