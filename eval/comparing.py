"""Several runs in one table."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import product
from pathlib import Path
from typing import Any

from eval import statistics
from eval.commands import build_report
from eval.episode_report import agent_name
from eval.episode_summary import Table as Rows
from eval.episode_summary import figures_of, tabulate
from eval.figures import interval_plot, saved
from eval.options import WorldOptions
from eval.replay import is_episode
from eval.statistics import percent, written
from relay_env import InputError
from relay_runs.files import read_json, write_json
from relay_runs.folder import FORMAT_VERSION, Row, Run, default_path, locked
from relay_runs.page import save_report
from relay_runs.report import Media, Report, Table

COMMAND = "report"
_NOTE = (
    "With 95% intervals over layout families. 'Against the first' is the change in return from the "
    "table's first row of episodes, paired over the episodes that both played in the same world."
)


@dataclass(frozen=True)
class _Entry:
    name: str
    run: Run
    rows: Rows
    summary: Mapping[str, Any]


def is_comparison(run: Run) -> bool:
    return bool(run.config["command"] == COMMAND)


def members(comparison: Run) -> list[Run]:
    return [Run.read((comparison.path / one).resolve()) for one in comparison.options["folders"]]


def compare(runs: Sequence[Run], conditions: Sequence[str], out: Path | None) -> tuple[Run, Report]:
    """Writes the comparison's folder. It holds no results, so a later one may replace it."""
    if not runs:
        raise InputError("these folders are all comparisons; give the runs themselves")
    paths = [run.path.resolve() for run in runs]
    path = (out or default_path("compare", {"folders": list(map(str, paths))})).expanduser()
    _require_free(path)
    top = os.path.commonpath([one.parent for one in paths])
    entries = [_entry(os.path.relpath(one, top), run) for one, run in zip(paths, runs, strict=True)]
    offered = list(dict.fromkeys(name for entry in entries for name in entry.rows))
    if unknown := [name for name in conditions if name not in offered]:
        raise InputError(f"no run has the condition {unknown[0]!r}; they have {offered}")
    folders = [os.path.relpath(one, path.resolve()) for one in paths]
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


def _entry(name: str, run: Run) -> _Entry:
    """Figures of episodes come from the rows, and others from a summary that is up to date."""
    stored = run.path / "summary.json"
    changed = max((one.stat().st_mtime for one in run.path.glob("*.jsonl")), default=0)
    try:
        if stored.is_file() and stored.stat().st_mtime >= changed:
            summary = read_json(stored)
        else:
            with locked(run.path):
                built = build_report(run)
            summary = {**built.summary, "findings": built.findings}
        # Where a study keeps the actions of only some rows, those are no fair sample.
        rows = tabulate(run.rows()) if all(map(is_episode, run.rows())) else {}
        return _Entry(name, run, rows, summary)
    except KeyError as error:
        raise InputError(f"the config or a row in {run.path} lacks the field {error}") from error


def _report(entries: Sequence[_Entry], conditions: Sequence[str], folder: Path) -> Report:
    lines = list(_lines(entries, conditions))
    cells = [line for line, _ in lines]
    columns = [
        name
        for name in dict.fromkeys(name for line in cells for name in line)
        if any(line.get(name, "-") != "-" for line in cells)
    ]
    front = [name for name in ("run", "agent", "condition") if name in columns]
    columns = [*front, *(name for name in columns if name not in front)]
    rows = [[line.get(name, "-") for name in columns] for line in cells]
    report = Report(
        "relay report: runs compared",
        blocks=[Table("Comparison", columns, rows, _NOTE, headline=True)],
        summary={"compared": [{**{n: line.get(n) for n in front}, **one} for line, one in lines]},
    )
    if played := [(line, one["all"]["return"]) for line, one in lines if "all" in one]:
        names = [f"{line['run']}: {line['condition']}" for line, _ in played]
        series = {"all episodes": [estimate for _, estimate in played]}
        figure = interval_plot(names, series, "return, with 95% intervals")
        report.blocks.append(Media("Return by run", saved(figure, folder, "returns")))
    if len({_world(entry.run) for entry in entries if entry.rows}) > 1:
        report.findings.append("These runs differ in their world, so their returns do not compare.")
    for entry in entries:
        stated = entry.summary.get("findings", ())
        report.findings += [f"{entry.name}: {s}" for s in stated if s.startswith("Unfinished")]
    if differences := _differences(entries):
        report.blocks.append(differences)
    return report


def _lines(
    entries: Sequence[_Entry], conditions: Sequence[str]
) -> Iterator[tuple[dict[str, str], dict[str, Any]]]:
    """For each run and condition, its cells by column, and its figures."""
    first: tuple[str, Mapping[str, Row]] | None = None
    for entry in entries:
        start = {"run": entry.name, "agent": agent_name(entry.run)}
        whole = _about_the_run(entry.summary)
        shown = [name for name in entry.rows if not conditions or name in conditions]
        if not shown:
            yield {**start, **whole}, {}
        for condition in shown:
            rows = entry.rows[condition]
            figures = figures_of(list(rows.values()))
            if first is None:
                first = _world(entry.run), rows
            elif first[0] == _world(entry.run):
                figures["against_first"] = _change(rows, first[1])
            own = whole if condition == shown[0] else {}
            yield {**start, "condition": condition, **_about_episodes(figures), **own}, figures


def _world(run: Run) -> str:
    usual = {one.name: one.default for one in fields(WorldOptions)} | {"layout": None}
    return json.dumps([run.options.get(name, value) for name, value in usual.items()])


def _change(rows: Mapping[str, Row], first: Mapping[str, Row]) -> statistics.Estimate:
    pairs = [
        (row, first[name])
        for name, row in rows.items()
        if name in first and all(first[name][key] == row[key] for key in ("family", "role"))
    ]
    changes = [new["return"] - old["return"] for new, old in pairs]
    return statistics.mean(changes, [new["family"] for new, _ in pairs])


def _about_episodes(figures: Mapping[str, Any]) -> dict[str, str]:
    whole = figures["all"]
    accesses = [name for name in figures if name not in ("all", "against_first")]
    return {
        "n": str(whole["return"]["n"]),
        "return": written(whole["return"]),
        "against the first": written(figures.get("against_first"), "+.2f"),
        **{f"return, {name}": written(figures[name]["return"]) for name in accesses},
        "delay": written(whole["delay"], ".1f"),
        "early releases": percent(whole["early_release"]),
        "success": percent(whole["success"]),
    }


def _about_the_run(summary: Mapping[str, Any]) -> dict[str, str]:
    found = {}
    if isinstance(accuracy := summary.get("probes", {}).get("reader"), float):
        found["probe accuracy"] = f"{accuracy:.1%}"
    for axis, answers in summary.get("answers", {}).items() if "cases" in summary else ():
        found[f"CARD {axis}"] = written(answers["all"]["accuracy"], ".1f", 100, "%")
    if isinstance(verdict := summary.get("verdict"), str):
        found["verdict"] = verdict
    return found


def _differences(entries: Sequence[_Entry]) -> Table | None:
    options = [_options(one.run) for one in entries]
    columns = [
        name
        for name in dict.fromkeys(name for one in options for name in one)
        if len({one[name] for one in options if name in one}) > 1
        or any(
            name in one and name not in other and one["command"] == other["command"]
            for one, other in product(options, options)
        )
    ]
    rows = [
        [entry.name, *(one.get(name, "-") for name in columns)]
        for entry, one in zip(entries, options, strict=True)
    ]
    note = "'-' is the default, or an option that the command lacks."
    return Table("Options that differ", ["run", *columns], rows, note) if columns else None


def _options(run: Run) -> dict[str, str]:
    """As text, with an entry for each role of an option that is given by role."""
    found = {"command": run.config["command"]}
    for name, value in run.options.items():
        by_role = isinstance(value, Mapping)
        found |= {f"{name}, {k}": v for k, v in value.items()} if by_role else {name: value}
    return {name: one if isinstance(one, str) else json.dumps(one) for name, one in found.items()}
