"""Sections on what an edit does: by its strength, to single answers, and to the team."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from eval.core import contrasts
from eval.core.cases import belief_names, quiz_of
from eval.core.episode_statistics import with_shared_measures
from eval.core.methods.verdict import Margins
from eval.core.twins import cell_rates
from eval.report import charts
from eval.report.page import Page, Summary
from eval.report.tables import leaves, measure_cell, pivoted, spread
from interventions.interchange import follows_written
from probes import ProbeSet
from relay_env import Measure, WorldSpec
from relay_runs.cells import number, percent

TOKENS = {"vision": "the frames' tokens", "question": "the question's tokens"}
_DOSED = {
    "add": "the probes' direction",
    "offset": "constant offset",
    "random": "random directions",
}
_INTERCHANGED = {
    "none": "no edit",
    "interchange": "the twin's values in the subspace",
    "write": "the class mean in the subspace (write)",
    "random": "control: random subspaces, same rank and norm",
    "offset": "control: a constant offset on the answer",
    "shuffled labels": "control: write, learned on shuffled labels",
    "probe heads": "control: write, at as many sites chosen by probe accuracy",
    "class means": "control: write, along the class means' difference",
}
_WRITTEN = {
    "random": "'random' makes the same change in random subspaces.",
    "shuffled": "'shuffled' writes into a subspace that was learned on shuffled labels.",
    "probe": "'probe heads' writes at as many sites, chosen by probe accuracy.",
    "offset": "'offset' adds the write's mean effect to the answer's logit.",
    "reversed": "The reversed rule changes what the prompt asks for; the game stays the same.",
}


def dose_response(page: Page, conditions: Summary, title: str = "Dose and response") -> None:
    """The team's measures by the edit's strength, if it had at least two of each sign."""
    axis = next(iter(page.options.get("axis", ())), None)  # only the first is drawn
    draws = defaultdict(list)
    for figures in conditions.values():
        if (fields := figures["fields"]).get("edit") in _DOSED and fields.get("axis") == axis:
            draws[fields["edit"], fields["alpha"]].append(figures["all"])
    if "none" not in conditions or len({alpha for _, alpha in draws}) < 4:
        return
    plain = conditions["none"]["all"]
    titles = {name: m.title for name, m in page.world.measures.items() if name in plain}
    doses = {
        (panel, _DOSED[edit], alpha): number(each[0][name])
        if len(each) == 1
        else spread([figures[name]["value"] for figures in each])
        for (edit, alpha), each in (draws | {(edit, 0.0): [plain] for edit, _ in draws}).items()
        for name, panel in (titles | {"return": "return"}).items()
    }
    note = (
        "Closed loop, over all episodes. Each random direction has a ring. The offset adds the "
        "edit's mean effect to the answer's logit. A gap means that no episode gave the figure."
    )
    chart = charts.curves(doses, "alpha")
    page.figure("dose-response", f"{title}: {axis}" if axis else title, chart, note)


def place(probes: ProbeSet) -> str:
    """Where a learned subspace lies, in words."""
    source = probes.source
    if source["kind"] == "state":
        return " and ".join(probes.top)
    if probes.traced:
        return f"each of {len(probes.top)} traced sites, at strength {probes.strength:g}"
    return f"layer {source['layer']}, at {TOKENS.get(source['token'], source['token'])}"


def interchange(page: Page, margins: Margins, titles: Sequence[str] = ()) -> Summary:
    """How many answers follow a written belief, in each cell and under each edit or control.

    Returns each edit's figures: that share by cell, and the share of answers that `changed`.
    `titles` name the cells, unless the run's world does.
    """
    draws = defaultdict(list)
    for name, values in margins.of.items():
        draws[name.partition(" #")[0]].append(values)
    [plain], families = draws["none"], margins.families
    if "write" in draws:  # what each write does to the closed-loop answer, in every cell alike
        draws["offset"] = [plain + (draws["write"][0] - plain)[..., :1].mean(axis=0)]
    figures: dict[str, Any] = {}
    for name in filter(draws.get, _INTERCHANGED):
        changed = np.hstack([(edited > 0) != (plain > 0) for edited in draws[name]])
        figures[name] = {
            "follows": cell_rates(np.hstack(list(map(follows_written, draws[name]))), families),
            "changed": cell_rates(changed.reshape(len(plain), -1, 1), families)[0],
        }
    figures["none"]["right"] = cell_rates(follows_written(-plain), families)
    page.summary["interchange"] = figures
    lines = [
        {"edit": _INTERCHANGED[name]}
        | dict(zip(titles or quiz_of(page.run).titles, map(percent, edit["follows"]), strict=False))
        | {"answers changed": None if name == "none" else percent(edit["changed"])}
        for name, edit in figures.items()
    ]
    note = (
        f"{len(plain)} held-out pairs. Each clip gets the belief that it does "
        "not hold, so with no edit these are the agent's mistakes. An edit that erases the "
        "belief, or forces one answer, scores 50%."
    )
    if plain.shape[-1] > 1:
        note += " No subspace was fitted under the reversed rule."
    page.table("Answers that follow the written belief", lines, note, headline=True)
    return figures


def write_measures(world: WorldSpec) -> dict[str, Measure]:
    """What a write is judged by. The first is a rate: the world's first, or else its success."""
    rates = {name: measure for name, measure in world.measures.items() if not measure.form}
    first = dict(islice(rates.items(), 1)) or {"success": Measure("successes")}
    return first | dict(world.measures) | {"return": Measure("return", form=".2f")}


def write_outcomes(page: Page, episodes: pd.DataFrame) -> Summary:
    """From an `episode_table`, the `write_measures` by edit and rule. Random draws count as one."""
    measures, names = write_measures(page.world), belief_names(page.run)
    table, first = with_shared_measures(episodes, page.world), next(iter(measures))
    table = table.reindex(columns=[*dict.fromkeys([*table.columns, *measures, "rule", "written"])])
    table["rule"] = table["rule"].astype(object).fillna(page.world.settings.get("rule", "usual"))
    table["line"] = [
        row["condition"].removesuffix(f", {row['rule']} rule")
        if pd.isna(row["written"])
        else f"{row['edit'].replace('_', ' ')} {names[row['written']]}"
        for row in table.to_dict("records")
    ]
    plain = table[table["line"] == "none"].set_index(["episode", "rule"])[first]
    table = table.join(plain.astype(float).rename("unedited"), on=["episode", "rule"])
    table["change"] = table[first].astype(float) - table["unedited"]
    outcomes = page.summary["writing"] = defaultdict(dict)
    for (line, rule), rows in table.groupby(["line", "rule"], sort=False):
        outcomes[line][rule] = {
            name: (contrasts.mean if measure.form else contrasts.rate)(rows, name)
            for name, measure in measures.items()
        } | {"change": contrasts.mean(rows, "change")}
    return outcomes


def write_table(page: Page, title: str, outcomes: Summary, lead: bool = False) -> None:
    """The `write_outcomes`, with a line for each edit."""
    probes, by_rule = ProbeSet.load(page.run.path), leaves(outcomes, 2)
    measured = {
        (line, f"{rule} rule: {measure.title}"): measure_cell(figures[name], measure)
        for (line, rule), figures in by_rule.items()
        for name, measure in write_measures(page.world).items()
    }
    words = {word for names in by_rule for word in re.findall(r"\w+", " ".join(names))}
    notes = [
        f"The subspace has rank {probes.source['rank']}, in {place(probes)}.",
        *(meaning for word, meaning in _WRITTEN.items() if word in words),
    ]
    page.table(title, pivoted(measured, "condition"), " ".join(notes), headline=True, lead=lead)
