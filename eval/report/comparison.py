"""Several runs in one table."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from eval.core import contrasts
from eval.core.episode_statistics import figures_of
from eval.core.teams import agent_name
from eval.report.caveats import listed
from eval.report.entries import Entry
from eval.report.episodes import measure_cells
from eval.report.glossary import glossary
from eval.report.seeds import return_figure, runs_table, seeds_report, standing
from relay_env import InputError
from relay_runs.cells import Cell, number, signed
from relay_runs.files import user_path, write_json
from relay_runs.folder import FORMAT_VERSION, Run, default_path, locked
from relay_runs.page import save_report
from relay_runs.report import Report, Table

COMMAND = "report"
_NOTE = (
    "With 95% intervals over layout families. 'Against the first' is the change in return from the "
    "table's first row of episodes, paired over the episodes that both played in the same world."
)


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
        for stale in (*path.glob("tables/*.csv"), *path.glob("figures/returns.*")):
            stale.unlink()
        report = _report(entries, conditions, path)
        save_report(comparison, report)
    return comparison, report


def _require_free(path: Path) -> None:
    if not path.exists() or (path.is_dir() and not any(path.glob("[!.]*"))):
        return
    if not ((path / "config.json").is_file() and is_comparison(Run.read(path))):
        raise InputError(f"{path} holds something other than a comparison; choose another --out")


def _report(entries: Sequence[Entry], conditions: Sequence[str], folder: Path) -> Report:
    lines, compared = zip(*_lines(entries, conditions, folder), strict=True)
    report = Report("relay report: runs compared", summary={"compared": compared}, terms=glossary())
    playing = [entry for entry in entries if entry.rows]
    if apart := {entry.name for entry in playing if not entry.shares_world(playing[0])}:
        report.warnings.append(
            "These runs differ in their world, so their returns do not compare. The answer "
            f"leaves out {listed(sorted(apart))}."
        )
    if len(variants := _variants(entries)) < len(entries):
        means, ranked = seeds_report(variants, folder, conditions)
        report.extend(means)
        ranked = [line for line in ranked if variants[str(line["variant"])][0].name not in apart]
    else:
        report.blocks += return_figure(lines, "over layout families", folder)
        report.warnings += [text for entry in entries for text in entry.warnings]
        ranked = [line for line in lines if line["run"] not in apart]
        ranked += [
            {"run": entry.name, "condition": None, **entry.headline()}
            for entry in playing
            if "none" not in entry.rows
        ]
    report.blocks.append(Table.of("Comparison", lines, _NOTE, headline=True))
    report.blocks.append(runs_table(entries, folder, figures=False))
    report.blocks += filter(None, [_differences(entries)])
    report.open_with(f"How do these {len(entries)} runs compare?", standing(ranked))
    return report


def _variants(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """The runs that differ only in their seed, under one name. A seed counts once in each."""
    found: dict[str, list[Entry]] = defaultdict(list)
    repeats: Counter[str] = Counter()
    for entry in entries:
        options = _options(entry.run)
        repeats[whole := json.dumps(options, sort_keys=True)] += 1
        found[json.dumps({**options, "seed": repeats[whole]}, sort_keys=True)].append(entry)
    return {
        seeds[0].name + f" and {len(seeds) - 1} more" * (len(seeds) > 1): seeds
        for seeds in found.values()
    }


def _lines(
    entries: Sequence[Entry], conditions: Sequence[str], folder: Path
) -> Iterator[tuple[dict[str, Cell], dict[str, Any]]]:
    """For each run and condition, its cells by column, and its figures."""
    first: tuple[Entry, pd.DataFrame] | None = None
    for entry in entries:
        names = {"run": entry.name, "agent": agent_name(entry.run), "condition": None}
        shown = [name for name in entry.rows if not conditions or name in conditions]
        if not shown:
            yield {**names, "run": entry.link(folder), **entry.headline()}, names
        for condition in shown:
            rows, world = entry.rows[condition], entry.world
            figures = figures_of(rows, world)
            cells: dict[str, Cell] = {"n": figures["all"]["return"]["n"]}
            cells |= measure_cells(figures["all"], world, figures["all"]["return"]["n"])
            cells |= {f"return, {g}": number(figures[g]["return"]) for g in figures if g != "all"}
            cells["SSS"] = signed(entry.summary.get("pairings", {}).get(condition, {}).get("sss"))
            if first is None:
                first = entry, rows
            elif entry.shares_world(first[0]):
                figures["against_first"] = _change(rows, first[1])
            cells["against the first"] = signed(figures.get("against_first"))
            cells |= entry.headline() if condition == shown[0] else {}
            about = {**names, "condition": condition}
            shown_as = {"run": entry.link(folder), "agent": entry.player(condition)}
            yield {**about, **shown_as, **cells}, {**about, **figures}


def _change(rows: pd.DataFrame, first: pd.DataFrame) -> Mapping[str, Any]:
    own = rows[rows["role"] == first["role"].iloc[0]]
    both = pd.concat([own.assign(condition="own"), first.assign(condition="first")])
    return contrasts.change(both, "return", "own", "first")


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
