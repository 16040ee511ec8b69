"""A study of your own, from twins to its page: `python examples/own_study.py [MODEL]`."""

import sys
from itertools import product

import agents
import interventions
import relay_runs
from eval.core import contrasts
from eval.core.asking import Ask, ask_each
from eval.core.cases import twin_cases, twins_of
from eval.core.conditions import random_controls
from eval.core.methods.probing import fitted_on_twins
from eval.report import charts, tables, words
from eval.report.page import Page
from eval.study import open_study
from interventions.recording import sites_of
from relay_env.pairs import Pair
from relay_runs.cells import signed

ROLE, PAIRS, ALPHA, EDIT = "holder_0", 8, 10.0, "add belief"


def report(page: Page) -> None:
    rows = relay_runs.load(page.run.path)
    others = [name for name in contrasts.groups(rows) if name != EDIT]
    compared = {name: contrasts.contrast(rows, EDIT, name, "margin") for name in others}
    changes = {name: signed(contrast["margin"], 3) for name, contrast in compared.items()}
    rises = [words.significant(c["margin"], c["wilcoxon_p"]) > 0 for c in compared.values()]
    page.open_with(
        f"Does adding the belief push {page.agent} toward letting go of its lever?",
        f"{words.yes_or_no(all(rises))}. Against no edit, the margin of Yes changes by "
        f"{changes['none']} logits. It beats {sum(rises)} of {len(rises)} comparisons.",
        "One question was asked, so a push toward Yes would look the same.",
    )
    note = "The edit's margin less that of each other condition, clip by clip."
    page.figure("changes", "What the edit adds", charts.dots(changes, "logits", level=0), note)
    lines = [
        {"against": name, "change": changes[name]} | tables.tested(c["margin"], c["wilcoxon_p"])
        for name, c in compared.items()
    ]
    page.table("Paired contrasts", lines, note, headline=True)
    page.summary["contrasts"] = compared


model = sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolVLM-256M-Instruct"
agent = agents.load(model, frames=1, frame_size=192)
options = {"pairs": PAIRS, "alpha": ALPHA}

with open_study("Adding the belief", {ROLE: agent}, options=options, report=report) as study:
    fitting = twins_of(study.run, agent, 2 * PAIRS, "fit")
    tested = twins_of(study.run, agent, PAIRS, "test", fitting)  # none looks like a fitting pair
    probes = fitted_on_twins(study.run, fitting, sites_of(agent, "head"), study.batch_size)
    edit = agents.Condition(EDIT, [interventions.add(probes, ALPHA)])
    # A direction that means nothing beats 19 random ones one time in 20.
    conditions = [agents.NO_EDIT, edit, *random_controls([edit], draws=19, seed=0)]

    def asks_of(pair: Pair) -> list[Ask]:
        return [
            Ask(case, tested.questions[0], case.fields["twin"] == "seen", condition)
            for case, condition in product(twin_cases(pair, ROLE), conditions)
        ]

    ask_each(study.run, "Asking", agent, tested.pairs, asks_of, ("pair", "twin", "condition"))
