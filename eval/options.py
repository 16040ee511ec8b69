"""Options that several commands share. Each dataclass is both command line and logged config."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, Literal

import relay_env
from relay_env.chain.maps import read_map
from relay_env.errors import require_int
from relay_runs.folder import Run, default_path, open_run
from relay_runs.progress import say

Role = Literal["holder_0", "holder_1", "traveller_0"]
Holder = Literal["holder_0", "holder_1"]
Label = Literal["belief", "knowledge", "event", "crossed", "saw_crossing", "knows"]

DEMO_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"

# These change how results are reached or shown, and not what they are.
_FREE = {"out", "wandb", "batch_size", "device", "engine"}


@dataclass(frozen=True)
class RunOptions:
    out: Path | None = None
    """The run folder; the same command resumes it. By default, a folder under runs/."""
    seed: int = 0
    """Picks the layouts and all other chance."""
    wandb: bool = False
    """Also send the config, metrics, rows and clips to wandb."""
    batch_size: int = 8
    """Episodes or cases in flight, and so between two saves."""

    def __post_init__(self) -> None:
        require_int("seed", self.seed, 0, 2**32 - 1)
        require_int("batch_size", self.batch_size, 1)
        if self.out is not None:
            object.__setattr__(self, "out", Path(self.out).expanduser())


@dataclass(frozen=True)
class WorldOptions:
    view_radius: int = 5
    """How far an agent sees."""
    grace: int | None = 8
    """Steps from a crossing until the lever springs back; None for never."""
    max_cycles: int = 96
    """Steps until an episode times out."""


def flat(options: Any) -> dict[str, Any]:
    """The options that decide the results, by name."""
    found: dict[str, Any] = {}
    for one in fields(options):
        value = getattr(options, one.name)
        if is_dataclass(value):
            found |= flat(value)
        elif one.name not in _FREE:
            found[one.name] = str(value) if isinstance(value, Path) else value
    return found


def map_text(layout: str | None) -> str | None:
    """A run keeps the map itself, so that it replays after the file has moved or changed."""
    return None if layout is None else f"{read_map(layout)}\n"


def episodes_of(
    options: Mapping[str, Any], count: int, split: str = "test"
) -> list[relay_env.Episode]:
    """The episodes of a run, from its `flat` options."""
    world = {one.name: options[one.name] for one in fields(WorldOptions)}
    return relay_env.episodes(
        count,
        split=split,
        seed=options["seed"],
        role=options["role"],
        layout=options.get("layout"),
        **world,
    )


@contextmanager
def started(
    command: str,
    run: RunOptions,
    options: Mapping[str, Any],
    agents: Mapping[str, Mapping[str, Any]],
) -> Iterator[Run]:
    """Open the run folder. Other weights under the same name count as other options."""
    weights = {role: agent["weights"] for role, agent in agents.items() if "weights" in agent}
    options = {**options, "weights": weights}
    path = run.out or default_path(command, options)
    with open_run(path, command, options, agents) as opened:
        say(f"Run folder: {path}")
        yield opened
