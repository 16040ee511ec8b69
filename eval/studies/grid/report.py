"""The report of `relay run`: each variant's figures, as means across its seeds."""

import math
from collections import defaultdict

from eval.report.entries import Entry
from eval.report.seeds import runs_table, seeds_report, standing
from eval.studies.grid.study import described
from eval.studies.grid.wording import wording_report
from relay_runs.folder import NoResultsError, Run
from relay_runs.report import Report


def grid_report(run: Run) -> Report:
    variants: dict[str, list[Entry]] = defaultdict(list)
    cells = [
        (row["cell"], Entry.of(row["folder"], Run.read(run.path / row["folder"])))
        for row in run.rows()
    ]
    for cell, entry in cells:
        variant = described({name: value for name, value in cell.items() if name != "seed"})
        variants[variant or "all"].append(entry)
    if not variants:
        raise NoResultsError(run)
    options, entries = run.options, [entry for own in variants.values() for entry in own]
    report, lines = seeds_report(variants, run.path)
    varied = ", ".join(options["grid"])
    shared = "the same test episodes" if options["shared_episodes"] else "test cases of its own"
    report.title = f"relay run: {options['command']}, over {varied or 'one run'}"
    report.setting = f"{len(entries)} runs of `relay {options['command']}`. Each seed has {shared}."
    if len(entries) < (planned := math.prod(map(len, options["grid"].values()))):
        report.unfinished = f"{len(entries)} of {planned} runs"
    if any(entry.rows and not entry.shares_world(entries[0]) for entry in entries):
        report.warnings.append(
            "These runs differ in their world or its settings, so a higher return need not mean "
            "better play."
        )
    report.blocks.append(runs_table(entries, run.path, figures=True))
    question = f"What does `relay {options['command']}` give"
    report.open_with(
        f"{question} for each {varied}?" if varied else f"{question}?", standing(lines)
    )
    if "prompts" in options["grid"] and (wordings := wording_report(cells)).findings:
        answer = wordings.findings.pop(0)
        report.extend(wordings)
        report.open_with(f"{question} under each wording?", answer, wordings.blocks[0])
    return report
