"""The section on writing two labels in turn: which answers change, and what becomes of the team."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from eval.core import contrasts
from eval.core.cases import quiz_of
from eval.core.episodes import episodes_of
from eval.core.twins import twin_accuracy
from eval.report.page import Page, Summary
from eval.report.replay import clip
from eval.report.tables import leaves, pivoted
from eval.report.words import span
from probes import ProbeSet
from relay_env.pairs import label, to_decision
from relay_runs.cells import percent
from relay_runs.folder import Run

ANSWERS = "answers"
ACTION = "action"
"""What a decision is about, where any other question is about a label."""
CHANGES, LEAVES = 0.85, 0.15  # the shares of changed answers that show a dissociation
_RULES = {1: "usual", -1: "reversed"}


def write_file(name: str) -> str:
    """The file in which a run keeps the write of one label."""
    return f"{name}.safetensors"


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


def dissociation(page: Page, run: Run, true_belief: str | None = None) -> Summary:
    """Adds the table and the clip of a run of `relay dissociate` at the top, and opens the page.

    Args:
        true_belief: What the clip calls the write that makes a false belief true.
    """
    belief, fact, changed = quiz_of(run).belief.label, run.options["fact"], changes(run)
    sites, right = ProbeSet.load(run.path / write_file(belief)).top, changed.pop("none")
    episodes = pd.DataFrame(run.rows())
    won = {
        name: contrasts.rate(rows.assign(won=rows["outcome"] == "success"), "won")
        for name, rows in contrasts.groups(episodes).items()
    }
    page.terms |= {"write": "An edit that moves a label's value inside the agent."}
    cells = {
        (edit, rule, f"changes: {about}"): percent(share)
        for (edit, rule, about), share in leaves(changed, 3).items()
    }
    note = (
        f"The share of answers that change, on {run.options['pairs']} held-out pairs. A write sets "
        f"one direction in each of {len(sites)} sites, at the question's tokens, to its mean in "
        "the clips with the opposite value. It is the same for every question and rule, and was "
        "fitted under the usual rule only. 'Same' writes the clip's own value, and 'random' moves "
        "each token as far as the write does, in directions drawn anew for each pair. The "
        f"labels count as apart if each write changes {CHANGES:.0%} of the answers that go by its "
        f"label, and no other cell exceeds {LEAVES:.0%}."
    )
    lines = pivoted(cells, "edit", "rule")
    page.table("What each write changes", lines, note, headline=True, lead=True)
    _clip(page, run, belief, fact, true_belief or f"the true {belief}")
    figures = {"right": right, "changed": changed, "won": won}
    figures["twin_accuracy"] = twin_accuracy(episodes[episodes["condition"] == "none"])
    holds, claims = zip(*_claims(figures, belief, fact), strict=True)
    verdict = "Yes" if all(holds) else "In part" if all(holds[:2]) else "Not in this run"
    page.open_with(
        f"Does {run.options['agent'][run.options['role']]} act on its partner's {belief}, and can "
        "we change that alone?",
        "\n".join([f"{verdict}.", *claims]),
        "The writes were fitted to have these effects on other clips. So this shows that the two "
        "labels can be set apart, and not that the model has no other way to an answer.",
    )
    return figures | {"dissociated": all(holds), "sites": sites}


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
    chance, same = (
        [s for name in (belief, fact) for s in shares(f"{control} {name}", ACTION, belief, fact)]
        for control in ("random", "same")
    )
    holds = max(*chance, *same) <= LEAVES
    evidence = f"random edits of that size change {span(chance)} of the answers, and writing what "
    evidence += f"holds already {span(same)}"
    yield holds, claim(holds, "The controls do little", evidence)


def _clip(page: Page, run: Run, belief: str, fact: str, true_belief: str) -> None:
    """The first episode in which the belief is false, with no edit and under each write."""
    rows = {(row["episode"], row["condition"]): row for row in run.rows()}
    titles = {"none": "no edit", f"write {belief}": f"write {true_belief}"}
    titles[f"write {fact}"] = f"write the other {fact}"
    for episode in episodes_of(run.options, run.options["episodes"]):
        seen, _ = to_decision(episode, run.options["role"])
        columns = [rows.get((episode.name, name)) for name in titles]
        if label(seen, belief) != label(seen, fact) and all(columns):
            shown = [{**row, "condition": titles[row["condition"]]} for row in columns if row]
            note = f"This is the run's first episode in which the {belief} is false. The "
            note += f"agent decides, and where the world asks it, then answers on the {fact}."
            clip(page, "Acting on a false belief", "false belief", episode, shown, note)
            page.blocks.insert(0, page.blocks.pop())
            page.leading += 1
            return
