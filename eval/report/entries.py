"""One run, as it stands beside others."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import pandas as pd

from eval.core import contrasts
from eval.core.episode_statistics import episode_table
from eval.core.episodes import episodes_of, world_of
from eval.core.teams import agent_name
from eval.report.kept import has_episodes, kept_report, stand_in
from eval.report.page import Summary
from eval.report.publishing import build_report, reading
from relay_env import WorldSpec
from relay_runs.cells import Link, Number, percent, signed
from relay_runs.files import read_json
from relay_runs.folder import Run, locked
from relay_runs.kept_report import KeptWorld
from relay_runs.report import Line

_SEVERAL_PLAYERS = ("signal", "showcase", "tuning")  # their older summaries do not name them


@dataclass(frozen=True, eq=False)
class Entry:
    """A run, with its summary, and with its episode `rows` by condition if it has any."""

    name: str
    run: Run
    rows: Mapping[str, pd.DataFrame]
    summary: Summary
    kept_world: KeptWorld | None = None

    @classmethod
    def of(cls, name: str, run: Run) -> "Entry":
        """Figures of episodes come from the rows, and others from a summary that is up to date."""
        file, options = run.path / "summary.json", run.options
        if kept := kept_report(run):
            rows = episode_table(run.rows()).assign(copy=kept.world.copies) if kept.world else None
            groups = {} if rows is None else contrasts.groups(rows)
            return cls(name, run, groups, kept.report.summarised(), kept.world)
        changed = max((table.stat().st_mtime for table in run.path.glob("*.jsonl")), default=0)
        with reading(run):
            fresh = file.is_file() and file.stat().st_mtime >= changed
            summary = read_json(file) if fresh else {}
            if not fresh or (
                run.config["command"] in _SEVERAL_PLAYERS and "players" not in summary
            ):
                with locked(run.path):
                    summary = build_report(run).summarised()
            if has_episodes(run):
                table = episode_table(run.rows(), episodes_of(options, options["episodes"]))
                return cls(name, run, contrasts.groups(table), summary)
            return cls(name, run, {}, summary)

    @property
    def world(self) -> WorldSpec:
        """The run's world, with its settings."""
        return stand_in(self.kept_world) if self.kept_world else world_of(self.run.options)

    @property
    def warnings(self) -> list[str]:
        """The run's caveats, each under its name."""
        warnings = [f"{self.name}: {text}" for text in self.summary.get("warnings", ())]
        lacking = self.summary.get("unfinished")
        return [f"{self.name} is unfinished: {lacking}.", *warnings] if lacking else warnings

    def shares_world(self, other: "Entry") -> bool:
        """Whether both ran in one world, with the same settings."""
        return (self.world.name, self.world.settings) == (other.world.name, other.world.settings)

    def headline(self) -> Line:
        """The main figures of the run that are not about one condition's episodes."""
        summary, probes = self.summary, self.summary.get("probes", {})
        line: Line = {title: Number(**cell) for title, cell in summary.get("headline", {}).items()}
        if self.run.config["command"].endswith("stories"):
            twins = summary.get("twin_accuracy", {})
            line |= {f"{kind}, twin accuracy": percent(share) for kind, share in twins.items()}
        line["verdict"] = summary.get("verdict")
        for title, part in (("R", "patch"), ("T", "swap")):
            line[title] = signed(summary.get(part, {}).get("routing"), 3)
        if isinstance(accuracy := probes.get("reader"), float):
            line["probe accuracy"] = percent(probes.get("intervals", {}).get("reader", accuracy))
        for axis, answers in summary.get("answers", {}).items():
            line[f"CARD {axis}"] = percent(answers["all"]["accuracy"], 1)
        return line

    def link(self, folder: Path) -> Link:
        """The run's name, leading from a page in `folder` to the run's own page."""
        page = self.run.path.resolve() / "report.html"
        target = os.path.relpath(page if page.exists() else page.parent, folder.resolve())
        return Link(self.name).to(quote(Path(target).as_posix()))

    def player(self, condition: str) -> str:
        """Who played under `condition`: one of several `players`, a baseline, or the one agent."""
        scripted = self.world.beside(self.run.options.get("role", ""))
        usual = condition if condition in scripted else agent_name(self.run)
        return str(self.summary.get("players", {}).get(condition, usual))


def changes(rows: pd.DataFrame, base: pd.DataFrame, column: str = "return") -> pd.DataFrame:
    """The `change` in a column from `base` to `rows`, in the episodes that both played."""
    rows = rows[rows["role"] == base["role"].iloc[0]]
    both = pd.concat([rows.assign(condition="rows"), base.assign(condition="base")])
    both["course"] = pd.factorize(both["course"])[0]  # a hash does not survive a change to floats
    return contrasts.changes(both, column, "rows", "base")
