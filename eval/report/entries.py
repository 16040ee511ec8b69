"""One run, as it stands beside others."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from eval.core import contrasts
from eval.core.episode_statistics import episode_table
from eval.core.episodes import episodes_of, world_of
from eval.core.teams import agent_name
from eval.report.publishing import build_report, reading
from eval.report.replay import is_episode
from eval.studies.signalling.pairings import studied_pairings
from relay_env import WorldSpec
from relay_env.signalling.rules import PARTICIPANT, SUBJECT
from relay_runs.cells import Cell, Link, percent, signed
from relay_runs.files import read_json
from relay_runs.folder import Run, locked


@dataclass(frozen=True, eq=False)
class Entry:
    """A run, with its summary, and with its episode `rows` by condition if it has any."""

    name: str
    run: Run
    rows: Mapping[str, pd.DataFrame]
    summary: Mapping[str, Any]

    @classmethod
    def of(cls, name: str, run: Run) -> "Entry":
        """Figures of episodes come from the rows, and others from a summary that is up to date."""
        file = run.path / "summary.json"
        changed = max((table.stat().st_mtime for table in run.path.glob("*.jsonl")), default=0)
        with reading(run):
            if file.is_file() and file.stat().st_mtime >= changed:
                summary = read_json(file)
            else:
                with locked(run.path):
                    summary = build_report(run).summarised()
            # Where a study keeps the actions of only some rows, those are no fair sample.
            options = run.options
            if not (
                options.get("role") and next(run.rows(), None) and all(map(is_episode, run.rows()))
            ):
                return cls(name, run, {}, summary)
            table = episode_table(run.rows(), episodes_of(options, options["episodes"]))
            return cls(name, run, contrasts.groups(table), summary)

    @property
    def world(self) -> WorldSpec:
        return world_of(self.run.options)

    @property
    def warnings(self) -> list[str]:
        lacking = self.summary.get("unfinished")
        own = [f"{self.name}: {text}" for text in self.summary.get("warnings", ())]
        return [f"{self.name} is unfinished: {lacking}."] * bool(lacking) + own

    def shares_world(self, other: "Entry") -> bool:
        return (self.world.name, self.world.settings) == (other.world.name, other.world.settings)

    def headline(self) -> dict[str, Cell]:
        """The main figures of the run that are not about episodes."""
        summary = self.summary
        found: dict[str, Cell] = {"verdict": summary.get("verdict")}
        if self.run.config["command"].endswith("stories"):
            twins = summary.get("twin_accuracy", {})
            found = {f"{kind}, twin accuracy": percent(own) for kind, own in twins.items()} | found
        if isinstance(accuracy := summary.get("probes", {}).get("reader"), float):
            found["probe accuracy"] = percent(
                summary["probes"].get("intervals", {}).get("reader", accuracy)
            )
        for title, part in (("R", "patch"), ("T", "swap")):
            found[title] = signed(summary.get(part, {}).get("routing"), 3)
        for axis, answers in summary.get("answers", {}).items():
            found[f"CARD {axis}"] = percent(answers["all"]["accuracy"], 1)
        if "pairings" in summary:
            for side, pairing in studied_pairings(self.run.options).items():
                scores = summary["pairings"].get(pairing.name, {})
                found[f"TOCS as {side}"] = percent(scores.get("tocs"))
        return found

    def link(self, folder: Path) -> Link:
        """The run's name, leading from a page in `folder` to the run's own page."""
        page = self.run.path.resolve() / "report.html"
        target = os.path.relpath(page if page.exists() else page.parent, folder.resolve())
        return Link(self.name).to(quote(Path(target).as_posix()))

    def player(self, condition: str) -> str:
        """Who played under `condition`: a baseline, a pairing of players, or the run's agent."""
        if condition in self.summary.get("pairings", ()):
            cast = zip((SUBJECT, PARTICIPANT), condition.split(" to "), strict=True)
            agents = self.run.options["agent"]
            return " to ".join(name.replace("model", agents[role]) for role, name in cast)
        scripted = self.world.beside(self.run.options.get("role", ""))
        return condition if condition in scripted else agent_name(self.run)
