"""The flags that say where a study runs. None of them changes its results."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, make_dataclass
from typing import Annotated, Any

from eval.commands import COMMANDS
from eval.core.parsing import from_arguments
from relay_env.errors import InputError
from relay_runs.bounds import Checked, Count, OptionalCount, within
from relay_runs.shards import MOST


@dataclass(frozen=True)
class Slurm(Checked):
    slurm: bool = False
    """Submit --workers jobs to SLURM, and return. It needs --out, on a disk that all nodes see."""
    partition: str | None = None
    """The partition of the jobs."""
    gpus: Annotated[int, within(0)] = 0
    """GPUs for each job."""
    cpus: OptionalCount = None
    """Cores for each job."""
    time_limit: Annotated[int, within(2)] = 240
    """Minutes for each job."""
    at_once: Count = 256
    """The most jobs that run at the same time."""
    requeue: Annotated[int, within(0)] = 3
    """How often a job that runs out of time is queued again."""
    sbatch: tuple[str, ...] = ()
    """Further options of sbatch, such as mem=64G account=lab."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for option in self.sbatch:
            if not re.fullmatch(r"[a-z][a-z-]*(=.+)?", option):
                raise InputError(f"--sbatch takes NAME or NAME=VALUE, not {option!r}")
        given = [flag.name for flag in fields(self) if getattr(self, flag.name) != flag.default]
        if given and not self.slurm:
            raise InputError(f"--{given[0].replace('_', '-')} is for SLURM; add --slurm")


@dataclass(frozen=True)
class Launch(Checked):
    workers: Annotated[int, within(1, MOST)] = 1
    """Split the study over up to this many processes (at most 4 a core), or SLURM jobs."""
    shard: str | None = None
    """Do only share I of N, written I/N. All shards need the same --out."""
    slurm: Slurm = field(default_factory=Slurm)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.share() and (self.workers > 1 or self.slurm.slurm):
            raise InputError("--workers and --slurm start all the shards; leave out --shard")

    def share(self) -> tuple[int, int] | None:
        if self.shard is None:
            return None
        match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", self.shard)
        if not match or not max(1, int(match[1])) <= int(match[2]) <= MOST:
            raise InputError(
                f"--shard must be I/N, such as 2/4, with I at most N and N from 1 to {MOST}, "
                f"not {self.shard!r}"
            )
        return int(match[1]), int(match[2])


def parse_with_launch(command: str, arguments: Sequence[str]) -> tuple[Any, Launch]:
    """A command's options and the launch flags, from one command line with one help page."""
    kind, program = COMMANDS[command].kind, f"relay {command}"
    if not COMMANDS[command].splits:
        return from_arguments(kind, arguments, program), Launch()
    both = make_dataclass(
        kind.__name__,
        [("launch", Launch, field(default_factory=Launch))],
        bases=(kind,),
        namespace={"__doc__": kind.__doc__},
        frozen=True,
    )
    values = dict(vars(from_arguments(both, arguments, program)))
    launch = values.pop("launch")
    return kind(**values), launch
