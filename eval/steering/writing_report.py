"""What a written belief does to the team, under each rule."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from eval.analysis import results
from eval.analysis.episodes import episode_table
from eval.probing.learned_report import place
from eval.setup.episodes import episodes_of, world_of
from eval.steering.writing import belief_names
from probes import ProbeSet
from relay_runs.cells import number, percent, points
from relay_runs.folder import Run
from relay_runs.report import Report, Table

Outcomes = dict[str, dict[str, dict[str, Any]]]
"""Figures by edit, and then by rule."""

_MEANINGS = {
    "random": "'random' makes the same change in random subspaces.",
    "shuffled": "'shuffled' writes into a subspace that was learned on shuffled labels.",
    "offset": "'offset' adds the write's mean effect to the answer's logit.",
    "reversed": "The reversed rule says to let go until the crossing; the game stays the same.",
}


def outcomes(run: Run) -> Outcomes:
    """Each condition's return and early releases. The draws of a random control count as one."""
    episodes = episodes_of(run.options, run.options["episodes"])
    table, names = episode_table(run.rows(), episodes), belief_names(run)
    table = table.reindex(columns=[*dict.fromkeys([*table.columns, "rule", "written"])])
    own_rule = world_of(run.options).settings.get("rule", "usual")
    table["rule"] = table["rule"].astype(object).fillna(own_rule)
    table["early_release"] = table["outcome"] == "early_release"
    table["line"] = [
        row["condition"].removesuffix(f", {row['rule']} rule")
        if pd.isna(row["written"])
        else f"{row['edit']} {names[row['written']]}"
        for row in table.to_dict("records")
    ]
    plain = table[table["line"] == "none"].set_index(["episode", "rule"])["early_release"]
    table = table.join(plain.astype(float).rename("unedited"), on=["episode", "rule"])
    table["change"] = table["early_release"] - table["unedited"]
    return {
        line: {
            rule: {
                "return": results.mean(rows, "return"),
                "early_release": results.rate(rows, "early_release"),
                "delay": results.mean(rows, "delay"),
                "change": results.mean(rows, "change"),
            }
            for rule, rows in results.groups(own, "rule").items()
        }
        for line, own in results.groups(table, "line").items()
    }


def outcomes_table(title: str, found: Outcomes, probes: ProbeSet, headline: bool = True) -> Table:
    lines = [
        {"condition": line}
        | {
            f"{rule} rule: {measure}": cell
            for rule, own in by_rule.items()
            for measure, cell in (
                ("early releases", percent(own["early_release"])),
                ("delay", number(own["delay"], ".1f")),
                ("return", number(own["return"])),
            )
        }
        for line, by_rule in found.items()
    ]
    words = {word for line, rules in found.items() for word in (*re.findall(r"\w+", line), *rules)}
    used = [meaning for word, meaning in _MEANINGS.items() if word in words]
    where = f"The subspace has rank {probes.source['rank']}, in {place(probes)}."
    note = " ".join([where, *used, "Brackets are 95% intervals."])
    return Table.of(title, lines, note, headline)


def with_writing(run: Run, report: Report) -> Report:
    """A report of the run's episodes, led by what the writes did."""
    found, probes = outcomes(run), ProbeSet.load(run.path)
    details = [replace(b, headline=False) if isinstance(b, Table) else b for b in report.blocks]
    report.blocks = details
    report.open_with(
        "What becomes of the team when a belief is written into this agent?",
        " ".join(_findings(found, belief_names(run))),
        outcomes_table("Writing a belief", found, probes),
    )
    report.summary["writing"] = found
    return report


def _findings(found: Outcomes, names: dict[bool, str]) -> Iterator[str]:
    for rule in found.get("none", ()):
        changes = []
        for word in names.values():
            edit, control = (
                found.get(f"{kind} {word}", {}).get(rule) for kind in ("write", "random")
            )
            if edit:
                beside = f" (random subspaces: {points(control['change'], 0)})" if control else ""
                changes.append(f"by {points(edit['change'], 0)} points for '{word}'{beside}")
        yield f"Under the {rule} rule, writing changes early releases {', and '.join(changes)}."
