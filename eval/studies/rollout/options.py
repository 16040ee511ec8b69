"""The options of `relay rollout` and `relay play`."""

from dataclasses import dataclass, field
from pathlib import Path

from agents import VLMOptions
from eval.core.options import RunOptions, WorldOptions
from eval.core.teams import DEFAULT_AGENT
from relay_runs.bounds import Checked, Count


@dataclass(frozen=True)
class Rollout(Checked):
    """Play a world with any agents, and report the return and the world's own measures."""

    agent: tuple[str, ...] = DEFAULT_AGENT
    """NAME for all roles, or ROLE=NAME for one; roles left out go to the oracle. A name is oracle,
    random, always-no, always-yes, timer, timer:N, world-tracker, tuned, a hub id, a folder or
    module:factory. In a world without an expert, random takes the oracle's place."""
    episodes: Count = 20
    """Episodes to play. Twins stand side by side."""
    role: str | None = None
    """The role whose figures are reported; by default the first, such as holder_0."""
    layout: str | None = None
    """A text map to play, in place of generated layouts."""
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)
    vlm: VLMOptions = field(default_factory=VLMOptions)


@dataclass(frozen=True)
class Play(Checked):
    """Take a role with the keyboard. You see what that role sees, and the world waits for you."""

    role: str | None = None
    """Your role; by default the first, such as holder_0."""
    agent: tuple[str, ...] = DEFAULT_AGENT
    """Your partners: NAME for all of them, or ROLE=NAME for one, as in `relay rollout`."""
    episodes: Count = 10
    """Escape stops sooner."""
    decisions: bool = False
    """A script walks, and you answer only the role's question, as a model does by default."""
    layout: str | None = None
    """A text map to play, in place of generated layouts."""
    out: Path | None = None
    """Record the episodes in this run folder; the same command resumes it."""
    seed: int = 0
    """Picks the layouts and all other chance."""
    wandb: bool = False
    """Record the episodes, and send them to wandb."""
    world: WorldOptions = field(default_factory=WorldOptions)
    vlm: VLMOptions = field(default_factory=VLMOptions)

    @property
    def run(self) -> RunOptions:
        return RunOptions(out=self.out, seed=self.seed, wandb=self.wandb)
