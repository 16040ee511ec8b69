"""A report as plain data, so that the terminal, the page and wandb show the same thing."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from relay_env.world import Episode


@dataclass(frozen=True)
class Table:
    """`headline` tables are printed in the terminal too."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    headline: bool = False


@dataclass(frozen=True)
class Media:
    """A PNG figure or an MP4 clip in the run folder."""

    title: str
    path: Path
    note: str = ""

    @property
    def is_clip(self) -> bool:
        return self.path.suffix == ".mp4"


@dataclass
class Report:
    title: str
    findings: list[str] = field(default_factory=list)
    blocks: list[Table | Media] = field(default_factory=list)
    summary: dict[str, Any] = field(default_factory=dict)
    episodes: list[Episode] = field(default_factory=list)  # those that the rows can replay

    def extend(self, other: "Report") -> None:
        self.findings += other.findings
        self.blocks += other.blocks
        self.summary |= other.summary
        self.episodes += other.episodes
