"""What a written belief does to the team, under each rule."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import pandas as pd

from eval.core import contrasts
from eval.core.cases import belief_names
from eval.core.episode_statistics import episode_table, with_shared_measures
from eval.core.episodes import episodes_of, world_of
from eval.report.twins import twin_sentence
from eval.studies.probing.learned_report import place
from probes import ProbeSet
from relay_env.spec import Measure, WorldSpec
from relay_runs.cells import number, percent, points
from relay_runs.folder import Run
from relay_runs.report import Report, Table

Outcomes = dict[str, dict[str, dict[str, Any]]]
"""Figures by edit, and then by rule."""

_MEANINGS = {
    "random": "'random' makes the same change in random subspaces.",
    "shuffled": "'shuffled' writes into a subspace that was learned on shuffled labels.",
    "offset": "'offset' adds the write's mean effect to the answer's logit.",
    "reversed": "The reversed rule changes what the prompt asks for; the game stays the same.",
}


def measures_of(world: WorldSpec) -> dict[str, Measure]:
    """What a write is judged by. The first is a rate: the world's first, or else its success."""
    rates = {name: measure for name, measure in world.measures.items() if not measure.form}
    first = dict(islice(rates.items(), 1)) or {"success": Measure("successes")}
    return first | dict(world.measures) | {"return": Measure("return", form=".2f")}


def outcomes(run: Run) -> Outcomes:
    """Each condition's measures. The draws of a random control count as one."""
    world = world_of(run.options)
    lead = next(iter(measures := measures_of(world)))
    episodes = episodes_of(run.options, run.options["episodes"])
    table, names = episode_table(run.rows(), episodes), belief_names(run)
    table = with_shared_measures(table, world)
    table = table.reindex(columns=[*dict.fromkeys([*table.columns, *measures, "rule", "written"])])
    own_rule = world.settings.get("rule", "usual")
    table["rule"] = table["rule"].astype(object).fillna(own_rule)
    table["line"] = [
        row["condition"].removesuffix(f", {row['rule']} rule")
        if pd.isna(row["written"])
        else f"{row['edit']} {names[row['written']]}"
        for row in table.to_dict("records")
    ]
    plain = table[table["line"] == "none"].set_index(["episode", "rule"])[lead]
    table = table.join(plain.astype(float).rename("unedited"), on=["episode", "rule"])
    table["change"] = table[lead].astype(float) - table["unedited"]
    return {
        line: {
            rule: {
                name: (contrasts.mean if measure.form else contrasts.rate)(rows, name)
                for name, measure in measures.items()
            }
            | {"change": contrasts.mean(rows, "change")}
            for rule, rows in contrasts.groups(own, "rule").items()
        }
        for line, own in contrasts.groups(table, "line").items()
    }


def outcomes_table(run: Run, title: str, found: Outcomes, headline: bool = True) -> Table:
    measures, probes = measures_of(world_of(run.options)), ProbeSet.load(run.path)
    lines = [
        {"condition": line}
        | {
            f"{rule} rule: {measure.title}": (
                number(own[name], measure.form) if measure.form else percent(own[name])
            )
            for rule, own in by_rule.items()
            for name, measure in measures.items()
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
    found, [lead, *_] = outcomes(run), measures_of(world_of(run.options)).values()
    details = [replace(b, headline=False) if isinstance(b, Table) else b for b in report.blocks]
    report.blocks = details
    report.open_with(
        "What becomes of the team when a belief is written into this agent?",
        twin_sentence(report.summary["conditions"], world_of(run.options))
        + " ".join(_findings(found, belief_names(run), lead.title)),
        outcomes_table(run, "Writing a belief", found),
    )
    report.summary["writing"] = found
    return report


def _findings(found: Outcomes, names: dict[bool, str], measure: str) -> Iterator[str]:
    for rule in found.get("none", ()):
        changes = []
        for word in names.values():
            edit, control = (
                found.get(f"{kind} {word}", {}).get(rule) for kind in ("write", "random")
            )
            if edit:
                beside = f" (random subspaces: {points(control['change'], 0)})" if control else ""
                changes.append(f"by {points(edit['change'], 0)} points for '{word}'{beside}")
        yield f"Under the {rule} rule, writing changes {measure} {', and '.join(changes)}."
