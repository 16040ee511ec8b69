"""The options of `relay train`."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from agents import VLMOptions
from eval.core.methods.options import MIN_PAIRS
from eval.core.options import ADDED, DEMO_MODEL, RunOptions, WorldOptions
from relay_env.errors import InputError, require_int
from train.recipes import DEMONSTRATIONS, Recipe, Schedule

Goal = Literal["action", "belief", "reward"]
OBJECTIVES: tuple[Goal, ...] = get_args(Goal)
STEPS = {"belief": 90, "action": 180, "reward": 60}
ONE_FRAME = VLMOptions(frames=1, frame_size=192)


@dataclass(frozen=True)
class Imitation:
    """Train a small network to act as the world's expert does, and play held-out episodes."""

    architecture: Literal["gru", "lstm", "memoryless"] = "gru"
    """The core that follows the convolutional encoder."""
    role: str | None = None
    """The role to learn; by default the world's first. The expert plays the others."""
    demonstrations: int = DEMONSTRATIONS
    """Expert episodes to learn from."""
    override: float | None = None
    """In the T-maze, the share in which the re-cue overrules a false cue; by default 0.1."""
    episodes: int = 300
    """Held-out episodes to play afterwards."""
    schedule: Schedule = field(default_factory=Schedule)
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)


@dataclass(frozen=True)
class Reinforcement:
    """Train with PPO on the world's reward, then play held-out layouts."""

    role: str | None = None
    """The role to train, with the expert as its partners; by default the world's first."""
    team: bool = False
    """Train one policy for all the roles. --role is then the one that is reported."""
    episodes: int = 120
    """Held-out episodes to play afterwards."""
    recipe: Recipe = field(default_factory=Recipe)
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)


@dataclass(frozen=True)
class TuneOptions:
    polish: int = 30
    """Further steps for action, on hard clips that are sought in three times the layouts."""
    steady: bool = field(default=False, metadata=ADDED)
    """For action: compare clips of one episode, and bring in the four cells by degrees."""
    seeing: int = field(default=0, metadata=ADDED)
    """Cheap first steps in which two layers are taught the belief itself. They then stay fixed."""
    examples: int = 16
    """Prompts in each step."""
    rate: float = 3e-3
    """The highest learning rate, for keys and values. The other maps get a tenth of it."""
    rank: int = 8
    """The rank of the adapter."""
    layouts: int = 600
    """Training episodes to draw clips from."""
    checkpoints: int = 4
    """Adapters kept along the way. Each is probed and questioned on validation pairs."""
    checkpoint_pairs: int = 10
    """Pairs of clips for that; the probes get three times as many."""

    def __post_init__(self) -> None:
        for name in ("examples", "rank", "checkpoints"):
            require_int(name, getattr(self, name), 1)
        require_int("seeing", self.seeing, 0)
        require_int("polish", self.polish, 0)
        require_int("layouts", self.layouts, 2)
        require_int("checkpoint_pairs", self.checkpoint_pairs, MIN_PAIRS // 2)
        if not 0 < self.rate <= 1:
            raise InputError(f"rate must be above 0 and at most 1, not {self.rate}")


@dataclass(frozen=True)
class Lora:
    """Tune a VLM with LoRA, then play it on held-out layouts. The run folder loads as --agent."""

    agent: str = DEMO_MODEL
    """A hub id or a folder."""
    objective: Goal = "action"
    """belief: the belief question only. action: the decision, in both wordings and under both
    rules. reward: policy gradient on the team's return alone."""
    steps: int | None = None
    """By default 90 for belief, 180 for action and 60 for reward."""
    episodes: int = 40
    """Held-out episodes to play afterwards."""
    role: str | None = None
    """The role that the model plays; by default the world's first."""
    tune: TuneOptions = field(default_factory=TuneOptions)
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)
    vlm: VLMOptions = ONE_FRAME
