"""Several runs in one table."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from eval.analysis import results
from eval.analysis.episodes import episode_table, figures_of
from eval.reporting.figures import interval_plot, saved
from eval.reporting.publishing import build_report, reading
from eval.reporting.replay import is_episode
from eval.rollout.report import measure_cells
from eval.setup.episodes import episodes_of, world_of
from eval.setup.teams import agent_name
from relay_env import InputError, WorldSpec
from relay_runs.cells import Cell, number, percent, signed
from relay_runs.files import read_json, user_path, write_json
from relay_runs.folder import FORMAT_VERSION, Run, default_path, locked
from relay_runs.page import save_report
from relay_runs.report import Media, Report, Table

COMMAND = "report"
_NOTE = (
    "With 95% intervals over layout families. 'Against the first' is the change in return from the "
    "table's first row of episodes, paired over the episodes that both played in the same world."
)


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
            return cls(name, run, results.groups(table), summary)

    @property
    def world(self) -> WorldSpec:
        return world_of(self.run.options)

    def shares_world(self, other: "Entry") -> bool:
        return (self.world.name, self.world.settings) == (other.world.name, other.world.settings)

    def headline(self) -> dict[str, Cell]:
        """The main figures of the run that are not about episodes."""
        summary = self.summary
        found: dict[str, Cell] = {"verdict": summary.get("verdict")}
        if isinstance(accuracy := summary.get("probes", {}).get("reader"), float):
            found["probe accuracy"] = percent(
                summary["probes"].get("intervals", {}).get("reader", accuracy)
            )
        for title, part in (("R", "patch"), ("T", "swap")):
            found[title] = signed(summary.get(part, {}).get("routing"), 3)
        for axis, answers in summary.get("answers", {}).items():
            found[f"CARD {axis}"] = percent(answers["all"]["accuracy"], 1)
        return found


def is_comparison(run: Run) -> bool:
    return bool(run.config["command"] == COMMAND)


def members(comparison: Run) -> list[Run]:
    return [Run.read((comparison.path / to).resolve()) for to in comparison.options["folders"]]


def compare(runs: Sequence[Run], conditions: Sequence[str], out: Path | None) -> tuple[Run, Report]:
    """Writes the comparison's folder. It holds no results, so a later one may replace it."""
    if not runs:
        raise InputError("these folders are all comparisons; give the runs themselves")
    paths = [run.path.resolve() for run in runs]
    path = user_path(out or default_path("compare", {"folders": list(map(str, paths))}))
    _require_free(path)
    top = os.path.commonpath([folder.parent for folder in paths])
    entries = [Entry.of(os.path.relpath(run.path.resolve(), top), run) for run in runs]
    offered = list(dict.fromkeys(name for entry in entries for name in entry.rows))
    if unknown := [name for name in conditions if name not in offered]:
        raise InputError(f"no run has the condition {unknown[0]!r}; they have {offered}")
    folders = [os.path.relpath(folder, path.resolve()) for folder in paths]
    config = {"format_version": FORMAT_VERSION, "command": COMMAND, "agents": {}}
    comparison = Run(path, {**config, "options": {"folders": folders, "condition": conditions}})
    path.mkdir(parents=True, exist_ok=True)
    with locked(path):
        write_json(path / "config.json", comparison.config)
        report = _report(entries, conditions, path)
        save_report(comparison, report)
    return comparison, report


def _require_free(path: Path) -> None:
    if not path.exists() or (path.is_dir() and not any(path.glob("[!.]*"))):
        return
    if not ((path / "config.json").is_file() and is_comparison(Run.read(path))):
        raise InputError(f"{path} holds something other than a comparison; choose another --out")


def _report(entries: Sequence[Entry], conditions: Sequence[str], folder: Path) -> Report:
    lines, compared = zip(*_lines(entries, conditions), strict=True)
    table = Table.of("Comparison", lines, _NOTE, headline=True)
    report = Report("relay report: runs compared", blocks=[table], summary={"compared": compared})
    if played := [own for own in compared if "all" in own]:
        names = [f"{own['run']}: {own['condition']}" for own in played]
        series = {"all episodes": [own["all"]["return"] for own in played]}
        figure = interval_plot(names, series, "return, with 95% intervals")
        report.blocks.append(Media("Return by run", saved(figure, folder, "returns")))
    playing = [entry for entry in entries if entry.rows]
    if not all(entry.shares_world(playing[0]) for entry in playing):
        report.warnings.append("These runs differ in their world, so their returns do not compare.")
    for entry in entries:
        if lacking := entry.summary.get("unfinished"):
            report.warnings.append(f"{entry.name} is unfinished: {lacking}.")
        report.warnings += [f"{entry.name}: {text}" for text in entry.summary.get("warnings", ())]
    if differences := _differences(entries):
        report.blocks.append(differences)
    return report


def _lines(
    entries: Sequence[Entry], conditions: Sequence[str]
) -> Iterator[tuple[dict[str, Cell], dict[str, Any]]]:
    """For each run and condition, its cells by column, and its figures."""
    first: tuple[Entry, pd.DataFrame] | None = None
    for entry in entries:
        names = {"run": entry.name, "agent": agent_name(entry.run), "condition": None}
        shown = [name for name in entry.rows if not conditions or name in conditions]
        if not shown:
            yield {**names, **entry.headline()}, names
        for condition in shown:
            rows, world = entry.rows[condition], entry.world
            figures = figures_of(rows, world)
            cells: dict[str, Cell] = {"n": figures["all"]["return"]["n"]}
            cells |= measure_cells(figures["all"], world, figures["all"]["return"]["n"])
            cells |= {f"return, {g}": number(figures[g]["return"]) for g in figures if g != "all"}
            if first is None:
                first = entry, rows
            elif entry.shares_world(first[0]):
                figures["against_first"] = _change(rows, first[1])
            cells["against the first"] = signed(figures.get("against_first"))
            cells |= entry.headline() if condition == shown[0] else {}
            about = {**names, "condition": condition}
            yield {**about, **cells}, {**about, **figures}


def _change(rows: pd.DataFrame, first: pd.DataFrame) -> Mapping[str, Any]:
    own = rows[rows["role"] == first["role"].iloc[0]]
    both = pd.concat([own.assign(condition="own"), first.assign(condition="first")])
    return results.change(both, "return", "own", "first")


def _differences(entries: Sequence[Entry]) -> Table | None:
    options = [_options(entry.run) for entry in entries]
    differing = [
        name
        for name in dict.fromkeys(name for own in options for name in own)
        if any(
            own.get(name) != other.get(name)
            and (name in other or own["command"] == other["command"])
            for own, other in product(options, options)
            if name in own
        )
    ]
    lines = [
        {"run": entry.name, **{name: own.get(name) for name in differing}}
        for entry, own in zip(entries, options, strict=True)
    ]
    note = "'-' is the default, or an option that the command lacks."
    return Table.of("Options that differ", lines, note) if differing else None


def _options(run: Run) -> dict[str, str]:
    """As text, with an entry for each role of an option that is given by role."""
    found = {"command": run.config["command"]}
    for name, value in run.options.items():
        by_role = isinstance(value, Mapping)
        found |= {f"{name}, {k}": v for k, v in value.items()} if by_role else {name: value}
    return {name: own if isinstance(own, str) else json.dumps(own) for name, own in found.items()}
