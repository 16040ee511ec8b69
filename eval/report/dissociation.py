"""The section on writing two labels in turn: which answers change, and what becomes of the team."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from eval.core import contrasts
from eval.core.episodes import episodes_of, world_of
from eval.core.twins import twin_accuracy
from eval.report.page import Page, Summary
from eval.report.replay import clip
from eval.report.tables import leaves, pivoted
from eval.report.words import span
from relay_env.pairs import label, to_decision
from relay_runs.cells import percent
from relay_runs.files import read_json
from relay_runs.folder import Run

WRITES_FILE, ANSWERS = "writes.json", "answers"
ACTION = "action"
"""What a decision is about, where any other question is about a label."""
CHANGES, LEAVES = 0.85, 0.15  # the shares of changed answers that show a dissociation
_RULES = {1: "usual", -1: "reversed"}


def changes(run: Run) -> dict[str, Any]:
    """By edit, rule and what was asked about, the share of answers that change. For the edit
    `none` it is the share that are right."""
    rows = contrasts.complete(
        pd.DataFrame(run.rows(ANSWERS)), "pair", ("twin", "question", "condition")
    )
    asked = ["pair", "twin", "question"]
    plain = rows[rows["condition"] == "none"].set_index(asked)["correct"].rename("unedited")
    rows = rows.join(plain, on=asked)
    rows["changed"] = rows["correct"] != rows["unedited"]
    rows["edit"] = rows["condition"].str.partition(" #")[0]
    return {
        edit: {
            _RULES[rule]: {
                about: contrasts.rate(answers, "correct" if edit == "none" else "changed")
                for about, answers in contrasts.groups(under_rule, "about").items()
            }
            for rule, under_rule in contrasts.groups(edited, "rule").items()
        }
        for edit, edited in contrasts.groups(rows, "edit").items()
    }


def dissociation(page: Page, run: Run) -> Summary:
    """Adds the table and the clip of a run of `relay dissociate` at the top, and opens the page."""
    writes, changed = read_json(run.path / WRITES_FILE), changes(run)
    (belief, fact), right = writes["vectors"], changed.pop("none")
    episodes = pd.DataFrame(run.rows())
    won = {
        name: contrasts.rate(rows.assign(won=rows["outcome"] == "success"), "won")
        for name, rows in contrasts.groups(episodes).items()
    }
    page.terms |= {"write": "An edit that moves a label's value inside the agent."}
    _clip(page, run, belief, fact)
    cells = {
        (edit, rule, f"changes: {about}"): percent(share)
        for (edit, rule, about), share in leaves(changed, 3).items()
    }
    note = (
        f"The share of answers that change, on {run.options['pairs']} held-out pairs. A write adds "
        f"one vector to the output of layer {writes['layer']}, at the tokens '{writes['tokens']}', "
        "toward the opposite of the clip's own value. It is the same for every question and rule, "
        "and was fitted under the usual rule only. 'Random' is a vector of the same length. The "
        f"labels count as apart if each write changes {CHANGES:.0%} of the answers that go by its "
        f"label, and no other cell exceeds {LEAVES:.0%}."
    )
    lines = pivoted(cells, "edit", "rule")
    page.table("What each write changes", lines, note, headline=True, lead=True)
    figures = {"right": right, "changed": changed, "won": won}
    figures["twin_accuracy"] = twin_accuracy(episodes[episodes["condition"] == "none"])
    holds, claims = zip(*_claims(figures, belief, fact), strict=True)
    verdict = "Yes" if all(holds) else "In part" if all(holds[:2]) else "Not in this run"
    page.open_with(
        f"Does {run.options['agent'][run.options['role']]} act on its partner's {belief}, and can "
        "we change that alone?",
        "\n".join([f"{verdict}.", *claims]),
        "The vectors were fitted to have these effects on other clips. So this shows that the two "
        "labels can be set apart, and not that the model has no other way to an answer.",
    )
    return figures | {"dissociated": all(holds), "site": writes["site"], "tokens": writes["tokens"]}


def claim(holds: bool, statement: str, evidence: str) -> str:
    """A sentence of an answer, which is made only where the run's figures bear it out."""
    return (
        f"{statement}: {evidence}."
        if holds
        else f"Not shown in this run ({statement}): {evidence}."
    )


def _claims(figures: Summary, belief: str, fact: str) -> Iterator[tuple[bool, str]]:
    def shares(edit: str, *asked: str) -> list[float]:
        by_rule = figures["right"] if edit == "none" else figures["changed"][edit]
        return [each[about]["value"] for each in by_rule.values() for about in asked]

    right = shares("none", ACTION, belief, fact)
    holds = min(right) >= CHANGES
    evidence = f"{span(shares('none', ACTION))} of its decisions are right, and "
    evidence += f"{span(shares('none', fact))} of its answers on {fact}"
    yield holds, claim(holds, f"It goes by the {belief}, and knows the {fact} too", evidence)
    for name, other, own, rest in (
        (belief, fact, (ACTION, belief), (fact,)),
        (fact, "decisions", (fact,), (ACTION, belief)),
    ):
        edit = f"write {name}"
        holds = min(shares(edit, *own)) >= CHANGES and max(shares(edit, *rest)) <= LEAVES
        evidence = (
            f"it changes {span(shares(edit, ACTION))} of the decisions, and "
            f"{span(shares(edit, fact))} of the answers on {fact}"
        )
        if wins := figures["won"].get(edit):
            evidence += f". The team wins {wins['value']:.0%} of its episodes, against "
            evidence += f"{figures['won']['none']['value']:.0%}"
        yield holds, claim(holds, f"Writing the {name} leaves the {other} alone", evidence)
    chance = [s for name in (belief, fact) for s in shares(f"random {name}", ACTION, belief, fact)]
    holds = max(chance) <= LEAVES
    yield holds, claim(holds, "Random edits of that size do little", f"they change {span(chance)}")


def _clip(page: Page, run: Run, belief: str, fact: str) -> None:
    """The first episode in which the belief is false, with no edit and under each write."""
    rows, role = (
        {(row["episode"], row["condition"]): row for row in run.rows()},
        run.options["role"],
    )
    titles = {"none": "no edit", f"write {belief}": 'write "it saw the move"'}
    titles[f"write {fact}"] = f"write the other {fact}"
    if world_of(run.options).name != "witness":
        titles[f"write {belief}"] = f"write the true {belief}"
    for episode in episodes_of(run.options, run.options["episodes"]):
        seen, _ = to_decision(episode, role)
        columns = [rows.get((episode.name, name)) for name in titles]
        if label(seen, belief) != label(seen, fact) and all(columns):
            shown = [{**row, "condition": titles[row["condition"]]} for row in columns if row]
            note = f"This is the run's first episode in which the {belief} is false."
            clip(page, "Acting on a false belief", "false belief", episode, shown, note)
            page.blocks.insert(0, page.blocks.pop())
            return
