"""The options of `relay train`."""

from dataclasses import dataclass, field
from typing import Literal

from agents import VLMOptions
from eval.core.methods.options import Goal, TuneOptions
from eval.core.options import DEMO_MODEL, ONE_FRAME, RunOptions, WorldOptions
from relay_runs.bounds import Checked, Count, OptionalCount
from train.recipes import DEMONSTRATIONS, Recipe, Schedule


@dataclass(frozen=True)
class Imitation(Checked):
    """Train a small network to act as the world's expert does, and play held-out episodes."""

    architecture: Literal["gru", "lstm", "memoryless"] = "gru"
    """The core that follows the convolutional encoder."""
    role: str | None = None
    """The role to learn; by default the world's first. The expert plays the others."""
    demonstrations: Count = DEMONSTRATIONS
    """Expert episodes to learn from."""
    override: float | None = None
    """In the T-maze, the share in which the re-cue overrules a false cue; by default 0.1."""
    episodes: Count = 300
    """Held-out episodes to play afterwards."""
    schedule: Schedule = field(default_factory=Schedule)
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)


@dataclass(frozen=True)
class Reinforcement(Checked):
    """Train with PPO on the world's reward, then play held-out layouts."""

    role: str | None = None
    """The role to train, with the expert as its partners; by default the world's first."""
    team: bool = False
    """Train one policy for all the roles. --role is then the one that is reported."""
    episodes: Count = 120
    """Held-out episodes to play afterwards."""
    recipe: Recipe = field(default_factory=Recipe)
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)


@dataclass(frozen=True)
class Lora(Checked):
    """Tune a VLM with LoRA, then play it on held-out layouts. The run folder loads as --agent."""

    agent: str = DEMO_MODEL
    """A hub id or a folder."""
    objective: Goal = "action"
    """belief: the belief question only. action: the decision, in both wordings and under both
    rules. reward: policy gradient on the team's return alone."""
    steps: OptionalCount = None
    """By default 90 for belief, 180 for action and 60 for reward."""
    episodes: Count = 40
    """Held-out episodes to play afterwards."""
    role: str | None = None
    """The role that the model plays; by default the world's first."""
    tune: TuneOptions = field(default_factory=TuneOptions)
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)
    vlm: VLMOptions = ONE_FRAME
