"""Options that several commands share. Each dataclass is both command line and stored config."""

import json
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any

from tyro.conf import Suppress

from agents.lm.options import SERVER_OPTIONS, VLMOptions
from relay_env.errors import InputError
from relay_env.worlds import DEFAULT
from relay_runs.bounds import Checked, Count, within
from relay_runs.files import user_path
from relay_runs.hardware import gpus

DEMO_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
ONE_FRAME = VLMOptions(frames=1, frame_size=192)
_STRONGEST = 1_000_000  # of an edit
Strength = Annotated[float, within(0, _STRONGEST, above=True)]
Strengths = Annotated[tuple[float, ...], within(-_STRONGEST, _STRONGEST)]

# These change how results are reached or shown, and not what they are.
FREE = {"device", "engine", "out", "wandb", "batch_size", "artifacts", *SERVER_OPTIONS}


@dataclass(frozen=True)
class RunOptions(Checked):
    out: Path | None = None
    """The run folder; the same command resumes it. By default, a folder under runs/."""
    seed: Annotated[int, within(0, 2**32 - 1)] = 0
    """Picks the layouts and all other chance."""
    wandb: bool = False
    """Show the run in wandb as it is made: its curves, progress, episodes and clips."""
    batch_size: Count = field(default_factory=lambda: 128 if gpus() else 8)
    """Episodes or cases in flight, and so between two saves: 8, or 128 where there is a GPU."""
    artifacts: Suppress[tuple[tuple[str, str], ...]] = ()
    """No flag: each wandb artifact that other options name, with the version it stands for."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.out is not None:
            object.__setattr__(self, "out", user_path(self.out))


@dataclass(frozen=True)
class WorldOptions:
    world: str = DEFAULT
    """The world to play: chain, recall, witness, tmaze, tmaze3, signalling, schelling, taste or
    directions; or module:factory for a Gymnasium or PettingZoo env of your own."""
    view_radius: int = 5
    """How far an agent sees in Relay Chain."""
    grace: int | None = 8
    """Steps from a crossing until the lever springs back; None for never."""
    max_cycles: int = 96
    """Steps until an episode of Relay Chain times out."""
    set: tuple[str, ...] = ()
    """Any settings of the world, as KEY=VALUE, such as delay=9."""
    test_seed: int | None = None
    """Picks the held-out episodes, so that runs with different seeds can share them. By default
    --seed does."""


def by_name(options: Any) -> dict[str, Any]:
    """Each option's value by its name, those of inner dataclasses too."""
    values: dict[str, Any] = {}
    for name, value in vars(options).items():
        values |= by_name(value) if is_dataclass(value) else {name: value}
    return values


def stored(options: Any) -> dict[str, Any]:
    """The options that decide the results, by name, as a run folder keeps them."""
    values = {name: value for name, value in by_name(options).items() if name not in FREE}
    return {
        name: str(option) if isinstance(option, Path) else option for name, option in values.items()
    }


@cache
def defaults_of(kind: Any) -> dict[str, Any]:
    """The stored form of each option's default. A folder that lacks an option is read with it, so
    the default of a new option must do what the command did before."""
    usual = {
        option.name: option.default for option in fields(kind) if option.default is not MISSING
    }
    usual |= {
        option.name: option.default_factory()
        for option in fields(kind)
        if callable(option.default_factory)
    }
    defaults: dict[str, Any] = json.loads(json.dumps(stored(SimpleNamespace(**usual))))
    return defaults | {"set": {}} if "set" in defaults else defaults


def refuse_changed(options: Any, usual: Any, reason: str) -> None:
    """Refuse the first option that is not as in `usual`, since it would be ignored."""
    for name, value in vars(options).items():
        if value != getattr(usual, name):
            raise InputError(f"--{name.replace('_', '-')} {reason}; leave it out")
