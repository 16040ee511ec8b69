"""What goes to wandb while a run is being made: its curve, its progress and its episodes."""

import html
import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from relay_runs.folder import Row
from relay_runs.sheets import slug
from relay_runs.tracking.connection import Sent
from relay_runs.tracking.results import TABLE_ROWS, numbers

_COLUMNS = ["episode", "condition", "outcome", "return"]


class _Tail:
    """Reads a table that any process may be adding to, or may replace by a sorted copy."""

    def __init__(self, file: Path) -> None:
        self._file, self._inode, self._end = file, 0, 0
        self.count = 0

    def new_rows(self) -> Iterator[Row]:
        """Those of a sorted copy all come again."""
        with suppress(FileNotFoundError), self._file.open("rb") as lines:
            if (inode := os.fstat(lines.fileno()).st_ino) != self._inode:
                self._inode, self._end, self.count = inode, 0, 0
            lines.seek(self._end)
            for line in lines:
                if not line.endswith(b"\n"):
                    return
                self._end += len(line)
                with suppress(ValueError):  # the study itself refuses a damaged line
                    yield json.loads(line)
                    self.count += 1


def _texts(point: Row) -> dict[str, Any]:
    """A point's texts, such as a sampled chain of thought. wandb shows each under a step slider."""
    import wandb

    return {
        f"curve/{name}": wandb.Html(f"<pre>{html.escape(text)}</pre>", data_is_not_path=True)
        for name, text in point.items()
        if isinstance(text, str)
    }


class Feed:
    def __init__(self, folder: Path) -> None:
        self._curve, self._rows = _Tail(folder / "curve.jsonl"), _Tail(folder / "rows.jsonl")
        self._progress: dict[str, float] = {}
        self._shown: dict[str, float] = {}
        self._table: Any = None
        self._began = self._table_due = time.monotonic()

    def note(self, description: str, share: float) -> None:
        """The study's thread says how much of a stage is done."""
        self._progress[f"progress/{slug(description).lower()}"] = share

    def send(self, session: Any, sent: Sent, last: bool = False) -> None:
        """Log what is new in the folder, and add it to `sent`."""
        # Where a release repeated a step, the later row counts.
        points = {row["step"]: row for row in self._curve.new_rows() if row["step"] > sent.step}
        for step in sorted(points):
            session.log(dict(numbers(points[step], "curve/")) | _texts(points[step]))
            sent.step = step
        if last or time.monotonic() >= self._table_due:
            self._send_episodes(session, sent)
        progress = self._progress.copy() | {"progress/rows": self._rows.count}
        if news := {key: n for key, n in progress.items() if n != self._shown.get(key, 0)}:
            session.log(news)
            self._shown = progress

    def _send_episodes(self, session: Any, sent: Sent) -> None:
        import wandb

        known, new = set(sent.episodes), {}
        for row in self._rows.new_rows():
            name = f"{row.get('episode')} {row.get('condition')}"
            if row.keys() >= {*_COLUMNS} and name not in known and len(known) < TABLE_ROWS:
                known.add(name)
                new[name] = [row[column] for column in _COLUMNS]
        if not new:
            return
        self._table = self._table or wandb.Table([*_COLUMNS], log_mode="INCREMENTAL")
        for line in new.values():
            self._table.add_data(*line)
        session.log({"episodes": self._table})
        sent.episodes = [*sent.episodes, *new]
        # wandb shows a table's latest 100 additions, so they come ever more rarely.
        now = time.monotonic()
        self._table_due = now + (now - self._began) / 7
