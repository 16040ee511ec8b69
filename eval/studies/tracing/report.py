"""The page of `relay trace`. It claims a route only as far as the held-out pairs bear one out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from eval.core import contrasts, statistics
from eval.core.methods.verdict import Margins
from eval.core.statistics import Estimate, direction
from eval.report import caveats, charts, edits, route
from eval.report.page import Page, Summary
from eval.report.words import listed, span
from interventions.interchange import toward_written
from probes import ProbeSet
from probes.defaults import SURVEY_FILE
from relay_runs.cells import number, percent, signed
from relay_runs.files import read_json

_OF_STORIES = (
    "Each story has two endings: a character knows the truth in one, and not in its twin. The "
    "reversed rule is the negated question."
)
_DOUBT = "A route carries whatever the twins differ in. That may be perception, and no memory."
_NO_ROUTE = "The maps show some effect in any model. Here they are no evidence of a belief in use."


def trace_report(page: Page) -> None:
    """The verdict, the held-out figures behind it, and the maps."""
    margins, folder = Margins(page.run.rows()), page.run.path
    page.require(margins.families)
    sets, patches = (pd.DataFrame(page.run.rows(table)) for table in ("sets", "patches"))
    page.expect(len(margins.families), sets["pair"].nunique(), "pairs")
    survey, prompt = (read_json(folder / name) for name in (SURVEY_FILE, "prompt.json"))
    write, unedited = ProbeSet.load(folder), toward_written(margins.of["none"])

    def by_cell(logits: Any) -> list[Estimate]:
        """From (pairs, 2, cells)."""
        return [margins.mean(cell) for cell in logits.mean(axis=1).T]

    summary = page.summary["trace"] = {
        "sites": list(write.top),
        "of": len(survey["belief"]),
        "strength": write.strength,
        "gap": by_cell(-2 * unedited),
        "shift": by_cell(toward_written(margins.of["write"]) - unedited),
        "faithfulness": {
            name: statistics.ratio(rows["effect"], rows["total"], list(rows["family"]))
            for name, rows in contrasts.groups(sets).items()
        },
    }
    summary["verdict"], answer = _verdict(summary, caveats.noise_of(page.run).get("margin", 0))
    chosen = () if summary["verdict"] == "no route" else write.top
    page.title = f"Trace: {page.agent}"
    told = page.options["file"] or page.options["stories"]
    page.setting = _OF_STORIES if told else page.world.briefing
    question = f"Do a few places inside '{page.agent}' carry its belief to its action?"
    page.open_with(question, answer, _DOUBT if chosen else _NO_ROUTE)
    route.head_map(page, survey, chosen)
    if chosen:
        page.headline("faithfulness", number(summary["faithfulness"][f"trace {len(chosen)}"]))
        _faithfulness(page, summary["faithfulness"])
    follows = edits.interchange(page, margins, prompt["cells"])["write"]["follows"]
    page.say(
        f"After a write at the best sites, at strength {write.strength:g}, {span(follows)} of the "
        "answers follow the written belief. All questions took part in choosing sites and strength."
    )
    exact = patches.groupby("condition", sort=False)["effect"].mean()
    route.route_diagram(page, dict(exact), survey["places"])
    if survey["token_map"]:
        route.token_map(page, survey["token_map"], prompt)
    read = {site: probe.test for site, probe in ProbeSet.load(folder / "probes").probes.items()}
    route.read_against_used(page, read, survey["effect"], chosen)
    _single_sites(page, survey, exact)
    caveats.noise(page, {}, np.ravel(list(margins.of.values())))


def _verdict(summary: Summary, noise: float) -> tuple[str, str]:
    sites, gap = summary["sites"], span(summary["gap"], lambda figure: signed(figure, 3))
    if not all(direction(cell, noise) > 0 for cell in summary["gap"]):
        return "no route", (
            "No, there is no route to trace: the answers are not shown to follow the belief under "
            f"every question. The twins' margins differ by {gap} logits in the right direction."
        )
    traced, probed, chance = (
        summary["faithfulness"][f"{order} {len(sites)}"]
        for order in ("trace", "probe accuracy", "chance")
    )
    evidence = (
        f"We give {len(sites)} of {summary['of']} sites ({listed(sites, 4)}) their values from a "
        f"twin case with the opposite belief. That moves the answer {percent(traced)} of the way "
        f"to the twin's. The sites with the best probes move it {percent(probed)}, and random ones "
        f"{percent(chance)}."
    )
    if direction(traced, 0.5) <= 0:
        return "spread", f"No small set of sites is shown to carry the belief. {evidence}"
    if len(summary["gap"]) == 1:
        return "route", f"Yes. {evidence} But it reads no question, so that may be a command."
    # Half of the way in the mean of both beliefs, so that a push toward one answer cannot pass.
    cells = zip(summary["shift"], summary["gap"], strict=True)
    if not all(direction(shift, whole["value"] / 2) > 0 for shift, whole in cells):
        return "answer", (
            f"Perhaps. {evidence} But a write there is not shown to move the answer halfway under "
            "every question, so they may carry the answer or a plan, and not the belief."
        )
    return "belief", (
        f"Yes. {evidence} Writing a belief there works even if the prompt reverses the rule, as no "
        "push on the answer could."
    )


def _faithfulness(page: Page, curve: Mapping[str, Estimate]) -> None:
    points = {tuple(f"chosen by {name}".rsplit(" ", 1)): curve[name] for name in curve}
    note = (
        "The share of the twins' difference in margin that is restored when a set of sites takes "
        "the twin's values, on held-out pairs."
    )
    chart = charts.curves(points, "sites in the set", "faithfulness", level=1)
    page.figure("faithfulness", "How much a few sites carry", chart, note)


def _single_sites(page: Page, survey: Summary, exact: Any) -> None:
    scores = {"estimated effect": survey["effect"], "carries the belief": survey["belief"]}
    table: Any = pd.DataFrame({"exact effect": exact, **scores}).dropna()
    table = table.sort_values("exact effect", ascending=False)
    if np.isfinite(agreement := table.corr("spearman").iloc[0, 1]):
        page.summary["trace"]["agreement"] = float(agreement)
        page.say(
            f"On {len(table)} sites, the best and some drawn from the rest, the estimates and the "
            f"exact patches have a rank correlation of {agreement:.2f}."
        )
    note = (
        "Effects are in logits, on the pairs that ranked the sites. The last column ranks them: "
        "the effect of the usual rule's values under the question where it is least, with 1 for "
        "that question's strongest site. Below 0, a site carries an answer or a plan."
    )
    lines = [{"site": site, **row.map(lambda x: signed(x, 3))} for site, row in table.iterrows()]
    page.table("Single sites", lines, note)
