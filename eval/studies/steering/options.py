"""The options of `relay steer` and `relay demo`."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from agents import VLMOptions
from eval.core.options import ADDED, DEMO_MODEL, STRONGEST, RunOptions, WorldOptions
from relay_env.errors import InputError, require_int


def span(flag: str, text: str) -> range:
    """From `A:B`, where B is not included and either may be left out."""
    match = re.fullmatch(r"([0-9]*):([0-9]*)", text)
    if not match or not (found := range(int(match[1] or 0), int(match[2] or 2**31))):
        raise InputError(f"{flag} must be START:STOP with START below STOP, not {text!r}")
    return found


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
class SteerOptions:
    alpha: tuple[float, ...] = (10.0,)
    """Strengths of the edit, in standard deviations. Each is run with both signs."""
    random: int = 3
    """How many random directions stand beside each strength."""
    remove: tuple[float, ...] = (1.0,)
    """Strengths of projection removal."""
    bridge: bool = True
    """Also run the bridge, which acts on the probe's reading."""
    validation_episodes: int = 40
    """Episodes, apart from all others, on which the bridge and the logit offset are tuned."""
    tokens: Literal["last", "vision_end", "vision_end+last", "vision", "question", "all"] = "last"
    """Where the edits apply. The bridge always works at the last token."""
    steps: str | None = None
    """Edit only on steps START:STOP, counted from 0, such as 5:20 or 10:."""
    event: str | None = None
    """Edit only while this label is true."""

    def __post_init__(self) -> None:
        if not all(abs(strength) <= STRONGEST for strength in (*self.alpha, *self.remove)):
            raise InputError(
                f"--alpha and --remove take finite numbers up to {STRONGEST:,} in size"
            )
        require_int("random", self.random, 0, 1000)
        require_int("validation_episodes", self.validation_episodes, 1)
        self.window()

    def window(self) -> range | None:
        return None if self.steps is None else span("--steps", self.steps)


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
