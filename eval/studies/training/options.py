"""The options of `relay train`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import tyro

from agents import VLMOptions
from eval.core.methods.options import (
    MIN_PAIRS,
    GeneratorOptions,
    Goal,
    PatchingOptions,
    TuneOptions,
)
from eval.core.options import DEMO_MODEL, ONE_FRAME, RunOptions, WorldOptions
from relay_env.errors import require_int
from relay_env.stories.files import Format
from relay_runs.bounds import Checked, Count, LearningRate, OptionalCount, within
from train.recipes import DEMONSTRATIONS, Recipe, Schedule

TEXT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STOCK = "stock"
"""The condition, or the table of rows, of the model before tuning."""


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


@dataclass(frozen=True)
class StoryTuning(Checked):
    """Tune a language model with LoRA on generated stories. The run folder loads as --agent."""

    agent: str = TEXT_MODEL
    """A hub id or a folder."""
    steps: Count = 200
    """Gradient steps."""
    examples: Count = 3
    """Pairs of stories in each step."""
    rate: LearningRate = 6e-4
    """The highest learning rate."""
    rank: Count = 16
    """The rank of the adapter."""
    checkpoints: Count = 4
    """Adapters kept along the way, for curves."""
    pairs: Count = 18
    """Validation pairs that the tuned model is asked at the end."""
    run: RunOptions = field(default_factory=RunOptions)
    vlm: VLMOptions = field(default_factory=VLMOptions)


@dataclass(frozen=True)
class Sft(Checked):
    """Tune a text model or a VLM on the right answers. The run folder loads as --agent."""

    file: tyro.conf.Positional[Path | None] = None
    """Paired stories or unpaired questions, as for relay stories. Without one, see --world."""
    agent: str = DEMO_MODEL
    """A hub id or a folder."""
    stories: bool = False
    """Tune on generated stories, in place of a world."""
    format: Format = "columns"
    """columns: the file has a header. Each of the others reads that benchmark's own file."""
    questions: tuple[Literal["belief", "action", "reality"], ...] = ("belief", "action", "reality")
    """The questions about paired stories that are taught. All are tested."""
    role: str | None = None
    """The role that the model plays in a world; by default its first."""
    steps: Annotated[int, within(1, 100_000)] = 200
    """Gradient steps."""
    examples: Annotated[int, within(1, 4096)] = 16
    """Questions, decisions or episodes in each step."""
    rate: LearningRate = 5e-4
    """The highest learning rate. It falls to 0 along a cosine."""
    rank: Count = 8
    """The rank of the adapter."""
    frame_rank: Annotated[int, within(0, 1024)] = 0
    """In a world, also tune the map from a VLM's vision tower to its decoder, at this rank."""
    clip_questions: Annotated[int, within(0, 256)] = 0
    """In a world with a quiz, ask so many of its questions behind one pass over each clip: the
    belief, its other facts, and the decision in both wordings and under both rules."""
    shallow_steps: Annotated[int, within(0)] = 0
    """For sft: in the first so many steps only a third of the layers run, which is three times as
    fast. The whole model then learns in the other steps, from a fifth of the rate down."""
    episodes: Count = 100
    """Held-out episodes, pairs or questions, on which the tuned and the stock model are tested."""
    checkpoints: Count = 4
    """Adapters kept along the way."""
    validation: Annotated[int, within(0, 100_000)] = 64
    """Validation prompts that are asked at each checkpoint."""
    checkpoint_pairs: Annotated[int, within(0, 10_000)] = 8
    """Pairs on which each checkpoint is probed, where the task has them: 0, or at least 4. The
    probes are fitted on three times as many."""
    generator: GeneratorOptions = field(default_factory=GeneratorOptions)
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)
    vlm: VLMOptions = field(default_factory=VLMOptions)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.checkpoint_pairs:
            require_int("checkpoint_pairs", self.checkpoint_pairs, MIN_PAIRS // 2)


@dataclass(frozen=True)
class Grpo(Sft):
    """Tune a text model or a VLM on a reward, by GRPO. The run folder loads as --agent."""

    reward: Literal["correct", "return"] = "correct"
    """correct: 1 for the right answer. return: what the role earns in a whole episode, which needs
    no expert."""
    group: Annotated[int | None, within(2, 1024)] = None
    """Tries at each task. By default 8, or 32 where one pass serves them all."""
    entropy: Annotated[float | None, within(0, 100)] = None
    """The weight of a bonus for staying unsure among the options; by default 0.5, and 0 for the
    reward return."""
    shuffle_rewards: bool = False
    """A control: deal each group's rewards out to its tries at random."""


@dataclass(frozen=True)
class Transfer(Checked):
    """Tune on first-order stories by one method, and test what carries over."""

    agent: str = TEXT_MODEL
    """A hub id or a folder."""
    method: Literal["stock", "sft", "grpo", "grpo-chain"] = "sft"
    """stock: no tuning. grpo-chain: GRPO with a chain of thought, which the tests then use too."""
    question_set: Path | None = None
    """A file for relay stories, on which no model is tuned."""
    format: Format = "columns"
    """That file's format."""
    steps: Count = Sft.steps
    """Gradient steps."""
    examples: Count = Sft.examples
    """Questions in each step."""
    rate: LearningRate = Sft.rate
    """The highest learning rate."""
    chain_steps: OptionalCount = None
    """Gradient steps for grpo-chain, whose steps cost far more; by default --steps."""
    chain_group: Annotated[int | None, within(2, 1024)] = None
    """Its tries at each question; by default 8."""
    validation: Annotated[int, within(0, 100_000)] = Sft.validation
    """Validation prompts that are asked at each checkpoint."""
    pairs: Count = 108
    """Held-out pairs of the first order, and as many of the second and third."""
    routing_pairs: Annotated[int, within(MIN_PAIRS)] = 24
    """Pairs for the routing verdict."""
    patch: PatchingOptions = field(default_factory=PatchingOptions)
    run: RunOptions = field(default_factory=RunOptions)
    vlm: VLMOptions = field(default_factory=VLMOptions)
