"""Options that several commands share. Each dataclass is both command line and stored config."""

from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any

from tyro.conf import Suppress

from agents.lm.options import ADDED as ADDED
from agents.lm.options import SERVER_OPTIONS
from relay_env.errors import InputError, require_int
from relay_env.worlds import DEFAULT
from relay_runs.files import user_path
from relay_runs.hardware import gpus

DEMO_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
STRONGEST = 1_000_000  # of an edit

# These change how results are reached or shown, and not what they are.
FREE = {"device", "engine", "out", "wandb", "batch_size", "artifacts", *SERVER_OPTIONS}


@dataclass(frozen=True)
class RunOptions:
    out: Path | None = None
    """The run folder; the same command resumes it. By default, a folder under runs/."""
    seed: int = 0
    """Picks the layouts and all other chance."""
    wandb: bool = False
    """Show the run in wandb as it is made: its curves, progress, episodes and clips."""
    batch_size: int = field(default_factory=lambda: 128 if gpus() else 8)
    """Episodes or cases in flight, and so between two saves: 8, or 128 where there is a GPU."""
    artifacts: Suppress[tuple[tuple[str, str], ...]] = ()
    """No flag: each wandb artifact that other options name, with the version it stands for."""

    def __post_init__(self) -> None:
        require_int("seed", self.seed, 0, 2**32 - 1)
        require_int("batch_size", self.batch_size, 1)
        if self.out is not None:
            object.__setattr__(self, "out", user_path(self.out))


@dataclass(frozen=True)
class WorldOptions:
    world: str = field(default=DEFAULT, metadata=ADDED)
    """The world to play: chain, recall, witness, tmaze, tmaze3, signalling, schelling, taste or
    directions; or module:factory for a Gymnasium or PettingZoo env of your own."""
    view_radius: int = 5
    """How far an agent sees in Relay Chain."""
    grace: int | None = 8
    """Steps from a crossing until the lever springs back; None for never."""
    max_cycles: int = 96
    """Steps until an episode of Relay Chain times out."""
    set: tuple[str, ...] = field(default=(), metadata=ADDED)
    """Any settings of the world, as KEY=VALUE, such as delay=9."""
    test_seed: int | None = field(default=None, metadata=ADDED)
    """Picks the held-out episodes, so that runs with different seeds can share them. By default
    --seed does."""


def stored(options: Any) -> dict[str, Any]:
    """The options that decide the results, by name, as a run folder keeps them."""
    found: dict[str, Any] = {}
    for option in fields(options):
        value = getattr(options, option.name)
        unused = option.metadata == ADDED and value == option.default
        if is_dataclass(value):
            found |= stored(value)
        elif option.name not in FREE and not unused:
            found[option.name] = str(value) if isinstance(value, Path) else value
    return found


def refuse_changed(options: Any, usual: Any, reason: str) -> None:
    """Refuse the first option that is not as in `usual`, since it would be ignored."""
    for name, value in vars(options).items():
        if value != getattr(usual, name):
            raise InputError(f"--{name.replace('_', '-')} {reason}; leave it out")
