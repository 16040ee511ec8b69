"""A report as plain data, so that the terminal, the page and wandb show the same thing."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from relay_env.spec import Episode
from relay_runs.cells import FEW, Cell, Quoted, footnotes, text_of

Line = dict[str, Cell]
"""The cells of one line of a table, by column."""
FIRST_CAVEATS = 5
"""So many are shown in full. More would bury the answer, so the rest are counted and folded."""


@dataclass(frozen=True)
class Table:
    """Each row holds a Cell for each column. The terminal prints the first `headline` table."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    note: str = ""
    headline: bool = False

    @classmethod
    def of(
        cls, title: str, lines: Iterable[Mapping[str, Any]], note: str = "", headline: bool = False
    ) -> "Table":
        """From each line's cells by column. A column with nothing in it is left out."""
        lines = list(lines)
        columns = [
            name
            for name in dict.fromkeys(name for line in lines for name in line)
            if any(text_of(line.get(name)) != "-" for line in lines)
        ]
        rows = [[line.get(name) for name in columns] for line in lines]
        return cls(title, tuple(columns), rows, note, headline)

    @property
    def texts(self) -> list[list[str]]:
        return [list(map(text_of, row)) for row in self.rows]

    @property
    def full_note(self) -> str:
        """The note, and what the marks on its figures mean."""
        return f"{self.note} {footnotes(text for row in self.texts for text in row)}".strip()

    @property
    def words(self) -> list[str]:
        """All the text in which a reader may meet a term."""
        cells = (cell for row in self.rows for cell in row if isinstance(cell, str))
        cells = (cell for cell in cells if not isinstance(cell, Quoted))
        intervals = (
            str(c) for row in self.rows for c in row if getattr(c, "low", None) is not None
        )
        return [self.title, self.note, *self.columns, *dict.fromkeys(cells), next(intervals, "")]


@dataclass(frozen=True)
class Media:
    """A PNG figure or an MP4 clip in the run folder.

    Its `note` says what each mark means. `labels` are words in the picture that need explaining.
    `inches` is a figure's width in print.
    """

    title: str
    path: Path
    note: str = ""
    labels: Sequence[str] = ()
    inches: float = 0

    @property
    def is_clip(self) -> bool:
        return self.path.suffix == ".mp4"

    @property
    def still(self) -> Path:
        """What stands for a clip in print."""
        return self.path.with_suffix(".png")

    @property
    def words(self) -> list[str]:
        return [self.title, self.note, *self.labels]


@dataclass
class Report:
    """It opens with its `question`, its `answer`, its main doubt and its `leading` blocks.

    `setting` tells a newcomer the task, and `findings` are further sentences. `unfinished` says
    what a stopped run lacks, and `warnings` why a figure may mislead. `doubt` is the main limit
    of the study itself, which holds even where nothing is warned of. `terms` are definitions,
    which the page gives where they are needed, and `titles` what it calls some conditions.
    """

    title: str = ""
    findings: list[str] = field(default_factory=list)
    blocks: list[Table | Media] = field(default_factory=list)
    summary: dict[str, Any] = field(default_factory=dict)
    episodes: list[Episode] = field(default_factory=list)  # those that the rows can replay
    warnings: list[str] = field(default_factory=list)
    unfinished: str | None = None
    question: str = ""
    setting: str = ""
    answer: str = ""
    doubt: str = ""
    terms: dict[str, str] = field(default_factory=dict)
    titles: dict[str, str] = field(default_factory=dict)
    leading: int = 1

    def open_with(self, question: str, answer: str, doubt: str = "") -> None:
        """Say what was tested, what came out, and what even a clear result would not show."""
        self.question, self.answer, self.doubt = question, answer, doubt or self.doubt

    @property
    def doubts(self) -> list[str]:
        """Every reason to doubt the answer, the main one first."""
        reasons = [*self.warnings]
        if self.unfinished:
            reasons.insert(0, f"Unfinished: {self.unfinished}. Run the command again to resume.")
        if FEW in self.answer:
            reasons += [
                f"The run is small: a figure with {FEW} has no interval, and may be chance."
            ]
        return list(dict.fromkeys(filter(None, [*reasons, self.doubt])))

    @property
    def caveats(self) -> list[str]:
        """The `doubts` as a reader gets them."""
        return [
            f"{'Also' if place else 'Main reason for doubt'}: {reason}"
            for place, reason in enumerate(self.doubts)
        ]

    @property
    def statements(self) -> list[str]:
        """All that the report says in sentences, the doubts first."""
        return [*self.doubts, *filter(None, [self.answer]), *self.findings]

    def summarised(self) -> dict[str, Any]:
        """What summary.json holds."""
        caveats = {"warnings": self.warnings, "unfinished": self.unfinished}
        opening = {"question": self.question, "answer": self.answer}
        opening["doubt"] = next(iter(self.doubts), "")
        return {**self.summary, **opening, **caveats, "findings": self.statements}
