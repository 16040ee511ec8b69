"""`relay report`: one run's report, from what its folder holds, or several runs in one table."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from eval.core import contrasts
from eval.core.episode_statistics import figures_of
from eval.core.teams import agent_name
from eval.core.tools import Reporting
from eval.report.entries import Entry, changes
from eval.report.kept import trusting
from eval.report.page import Page
from eval.report.publishing import publish, send
from eval.report.seeds import agents_of, explain, runs_table, seed_means, standing
from eval.report.tables import cells, measure_cells
from eval.report.words import listed
from relay_env import InputError
from relay_runs import tracking
from relay_runs.cells import number, signed
from relay_runs.files import user_path, write_json
from relay_runs.folder import FORMAT_VERSION, Run, default_path, locked
from relay_runs.nesting import group_of, runs_at
from relay_runs.page import save_report
from relay_runs.report import Line, Report


def report(options: Reporting) -> tuple[Report, Path]:
    """The report, and the folder that holds it."""
    with trusting(options.world):
        return _report(options)


def _report(options: Reporting) -> tuple[Report, Path]:
    paths = map(user_path, (options.folder, *options.others))
    runs = list({run.path.resolve(): run for path in paths for run in runs_at(path)}.values())
    out, conditions = options.out, options.condition
    if len(runs) == 1 and _is_comparison(earlier := runs[0]):
        out, conditions = out or earlier.path, conditions or earlier.options["condition"]
        runs = [Run.read((earlier.path / to).resolve()) for to in earlier.options["folders"]]
    elif len(runs) == 1 and out is None:
        if conditions:
            raise InputError("--condition is for comparing: give several run folders, or --out")
        return publish(runs[0], options.wandb, options.episode), runs[0].path
    if options.episode:
        raise InputError("--episode replays from one run: give one run folder, and no --out")
    # A pattern such as runs/* also matches earlier comparisons.
    if not (runs := [run for run in runs if not _is_comparison(run)]):
        raise InputError("these folders are all comparisons; give the runs themselves")
    page = _compare(runs, conditions, out)
    if options.wandb and tracking.send(page.run, page, group=(group := group_of(page.run))):
        all(send(run, None, group) for run in runs)
    return page, page.run.path


def _is_comparison(run: Run) -> bool:
    return bool(run.config["command"] == "report")


def _compare(runs: Sequence[Run], conditions: Sequence[str], out: Path | None) -> Page:
    """Writes the comparison's folder. It holds no results, so a later one may replace it."""
    paths = [run.path.resolve() for run in runs]
    path = user_path(out or default_path("compare", {"folders": list(map(str, paths))}))
    taken = path.is_file() or any(path.glob("[!.]*"))
    if taken and not ((path / "config.json").is_file() and _is_comparison(Run.read(path))):
        raise InputError(f"{path} holds something other than a comparison; choose another --out")
    top = os.path.commonpath([folder.parent for folder in paths])
    entries = [Entry.of(os.path.relpath(run.path.resolve(), top), run) for run in runs]
    offered = list(dict.fromkeys(name for entry in entries for name in entry.rows))
    if unknown := [name for name in conditions if name not in offered]:
        raise InputError(f"no run has the condition {unknown[0]!r}; they have {offered}")
    folders = [os.path.relpath(folder, path.resolve()) for folder in paths]
    config = {"format_version": FORMAT_VERSION, "command": "report", "agents": {}}
    page = Page(Run(path, {**config, "options": {"folders": folders, "condition": conditions}}))
    path.mkdir(parents=True, exist_ok=True)
    with locked(path):
        write_json(path / "config.json", page.run.config)
        for stale in (*path.glob("tables/*"), *path.glob("figures/*")):
            stale.unlink()
        _comparison_report(page, entries, conditions)
        save_report(page.run, page)
    return page


def _comparison_report(page: Page, entries: Sequence[Entry], conditions: Sequence[str]) -> None:
    lines, page.summary["compared"] = zip(*_lines(entries, conditions, page.run.path), strict=True)
    playing = [entry for entry in entries if entry.rows]
    page.title = "relay report: runs compared"
    explain(page, entries)
    if apart := {entry.name for entry in playing if not entry.shares_world(playing[0])}:
        page.warn(
            "These runs differ in their world, so their returns do not compare. The answer "
            f"leaves out {listed(sorted(apart))}."
        )
    if len(variants := _variants(entries)) < len(entries):
        means, over = seed_means(page, variants, conditions), "across seeds"
        ranked = [line for line in means if variants[str(line["variant"])][0].name not in apart]
    else:
        page.warnings += [text for entry in entries for text in entry.warnings]
        ranked, over = [line for line in lines if line["run"] not in apart], "over episodes"
        ranked += [
            {"run": entry.name, "condition": None, **entry.headline()}
            for entry in playing
            if "none" not in entry.rows
        ]
    note = (
        "'Against the first' is the change in return from the table's first row of episodes, "
        "paired over the episodes that both played in the same world."
    )
    page.table("Comparison", lines, note, headline=True)
    runs_table(page, entries, figures=False)
    _differences(page, entries)
    question = f"How do these {len(entries)} runs of {agents_of(entries)} compare?"
    page.open_with(question, standing(page, ranked, entries, over))


def _variants(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """The runs that differ only in their seed, under one name. A seed counts once in each."""
    alike: dict[str, list[Entry]] = defaultdict(list)
    repeats: Counter[str] = Counter()
    for entry in entries:
        options = _options(entry.run)
        repeats[whole := json.dumps(options, sort_keys=True)] += 1
        alike[json.dumps({**options, "seed": repeats[whole]}, sort_keys=True)].append(entry)
    return {
        f"{first.name} and {len(others)} more" if others else first.name: [first, *others]
        for first, *others in alike.values()
    }


def _lines(
    entries: Sequence[Entry], conditions: Sequence[str], folder: Path
) -> Iterator[tuple[Line, dict[str, Any]]]:
    """For each run and condition, its cells by column, and its figures."""
    first = None
    for entry in entries:
        names = {"run": entry.name, "agent": agent_name(entry.run), "condition": None}
        shown = [name for name in entry.rows if not conditions or name in conditions]
        linked: Line = {**names, "run": entry.link(folder)}
        if not shown:
            yield linked | entry.headline(), names
        for condition in shown:
            figures = figures_of(rows := entry.rows[condition], entry.world)
            count = figures["all"]["return"]["n"]
            line = linked | {"agent": entry.player(condition), "condition": condition, "n": count}
            line |= measure_cells(figures["all"], entry.world, count)
            line |= {f"return, {g}": number(figures[g]["return"]) for g in figures if g != "all"}
            line |= cells(entry.summary.get("pairings", {}).get(condition, {}), "sss")
            if first and entry.shares_world(first[0]):
                figures["against_first"] = contrasts.mean(changes(rows, first[1]), "change")
            first = first or (entry, rows)
            line["against the first"] = signed(figures.get("against_first"))
            line |= entry.headline() if condition == shown[0] else {}
            yield line, {**names, "condition": condition, **figures}


def _differences(page: Page, entries: Sequence[Entry]) -> None:
    options = [_options(entry.run) for entry in entries]
    differing = dict.fromkeys(
        name
        for one, other in product(options, options)
        for name in one
        if one[name] != other.get(name) and (name in other or one["command"] == other["command"])
    )
    lines = [
        {"run": entry.name, **{name: given.get(name) for name in differing}}
        for entry, given in zip(entries, options, strict=True)
        if differing
    ]
    page.table("Options that differ", lines, "'-' is the default, or no option of that command.")


def _options(run: Run) -> dict[str, str]:
    """As text, with an entry for each role of an option that is given by role."""
    flat = {"command": run.config["command"]}
    for name, value in run.options.items():
        by_role = isinstance(value, Mapping)
        flat |= {f"{name}, {k}": v for k, v in value.items()} if by_role else {name: value}
    return {name: v if isinstance(v, str) else json.dumps(v) for name, v in flat.items()}
