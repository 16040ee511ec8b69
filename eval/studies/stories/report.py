"""The report of `relay stories`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import pandas as pd

from agents.chat.cache import tokens_in
from agents.menus import menu_of
from eval.core import contrasts, statistics
from eval.core.methods import behaviour
from eval.core.methods.verdict import Margins
from eval.core.splits import left_out
from eval.core.statistics import direction
from eval.core.stories import GENERATED_FACTORS, by_item, scores
from eval.core.twins import COIN
from eval.report import caveats, charts, probes, stories, verdict
from eval.report.entries import Entry
from eval.report.page import Page, Summary
from eval.report.tables import contrast_lines, estimates
from eval.studies.stories.folder import AUDIT_FILE, CELLS_ONLY, PATCHES, members
from eval.studies.stories.question_report import question_sections
from eval.studies.stories.slot_report import slot_sections
from probes import ProbeSet
from relay_env.stories import generated, trials_of
from relay_env.stories.files import CLEAN_FILE, read_stories
from relay_runs.cells import Quoted, percent, points
from relay_runs.files import read_json
from relay_runs.frames import frame_of
from relay_runs.nesting import run_at

_OF_ROUTING = ("verdict", "R", "T", "probe accuracy")


def stories_report(page: Page) -> None:
    """The answers of one agent or of several, the audit, and the first item."""
    page.require((page.run.path / AUDIT_FILE).exists())
    audit = page.summary["audit"] = read_json(page.run.path / AUDIT_FILE)
    agents, factors = page.options["agent"], audit.get("by_factor", GENERATED_FACTORS)
    runs: Summary = {}
    if not next(page.run.rows(), None):
        page.unfinished = "no answers yet" if agents else None
    elif members(agents, page.options["scaffolds"]):
        runs = _several(page, frame_of(page.run.rows()), factors)
    else:
        [short] = _shortened(agents).values()
        runs, page.title = {short: stories.answer_sections(page, factors)}, f"{page.title}: {short}"
    (_pair_sections if "pairs" in audit else question_sections)(page, runs, audit)
    _first_item(page)


def _pair_sections(page: Page, runs: Summary, audit: Summary) -> None:
    stories.explain_pairs(page)
    page.doubt = "A right answer may rest on a cue that the audit does not know."
    if not page.options["file"]:
        page.doubt = "Generated stories have few sentence forms, so this says little of others."
    if runs and direction(audit["cues"][audit["best"]]["accuracy"], 0.5) > 0:
        page.doubt = f"These stories can be passed without any belief. {_audited(audit)}"
    elif runs:
        page.say(_audited(audit))
    if "agents" in page.summary:
        _compared(page, runs)
    elif runs:
        _one(page, next(iter(runs)), audit)
    else:
        page.open_with("Can these stories be answered without tracking a belief?", _audited(audit))
    note = (
        "How often a cue alone tells which ending was given, and so which answer is right. Chance "
        "is 50%, and 25% for both twins. Words, their order, negation, length and pixels go "
        "through a forest that is scored on other families, or on other pairs if there are under "
        f"8 families. {audit['pairs']} pairs."
    )
    page.table("Shortcut audit", estimates(audit["cues"], ["cue"]), note, headline=True)


def _audited(audit: Summary) -> str:
    best, word = audit["cues"][audit["best"]]["accuracy"], audit["word"]
    if direction(best, 0.5) <= 0:
        score = f"the best is right on {percent(best)}"
        if untested := audit.get("untested"):
            return f"One pair is too few to test {', '.join(untested)}. Of the other cues, {score}."
        if direction(best, 0.9) < 0:
            return f"No cue is clearly above chance; {score}."
        return f"These stories are too few to find a cue or to rule one out; {score}."
    text = f"With {audit['best']} alone, {percent(best)} of the endings are told rightly."
    if word:
        text += (
            f' The word "{word["word"]}" is in {word["seen"]:.0%} of the seen endings and '
            f"{word['unseen']:.0%} of the unseen ones."
        )
    return text


def _first_item(page: Page) -> None:
    kinds = {name: page.options[name] for name in ("routes", "orders", "verbs")}
    items: Sequence[Any] = generated(1, "test", page.options["seed"], **kinds)
    if page.options["file"]:
        items = read_stories(page.run.path / CLEAN_FILE)
    lines = []
    for trial in (t for t in trials_of(items[0], rotations=1) if not t.key.get("flipped")):
        question, right = trial.question, trial.question.options[trial.right]
        texts = {
            "story": " ".join(view.text for view in trial.clip()),
            "question": question.text,
            "right answer": menu_of(question).get(right, right),
        }
        lines.append({"twin": trial.key.get("twin")} | {n: Quoted(t) for n, t in texts.items()})
    page.table("The first story", lines, "Check here that a file was read as it was meant.")


def _one(page: Page, agent: str, audit: Summary) -> None:
    cue, twins = audit["cues"][audit["best"]], page.summary["twin_accuracy"]
    belief, action = (stories.yes_or_no(twins[kind], COIN) for kind in ("belief", "action"))
    short = belief
    if belief != action:
        short = f"For the belief, {belief.lower()}; for the action, {action.lower()}"
    shown = {kind: share for kind, share in twins.items() if share["n"]}
    verdict.twin_accuracies(page, shown | {f"best cue: {audit['best']}": cue["twin_accuracy"]})
    answers = [f"{short}. {stories.twin_sentence(page.summary)}"]
    if meaning := _verdict(page, audit["best"], cue["accuracy"]):
        page.say(meaning)
        answers.append(f"The routing verdict is: {page.summary['verdict']}.")
    answers.append(slot_sections(page))
    question = f"Does {agent} track a character's belief, and act on it?"
    page.open_with(question, "\n".join(filter(None, answers)))
    if caveats.noise_of(page.run):
        caveats.noise(page, {}, frame_of(page.run.rows())["margin"])
    tested = {row["pair"] for table in (PATCHES, CELLS_ONLY) for row in page.run.rows(table)}
    page.expect(
        len(tested), page.options["tested_pairs"] - left_out(page.run), "pairs for the verdict"
    )


def _verdict(page: Page, cue: str, best: Summary) -> str:
    """Adds the routing test, beside the `best` accuracy of a `cue`. Returns its verdict, if any."""
    if rows := list(page.run.rows(CELLS_ONLY)):
        summary = behaviour.summarise(rows)
        page.summary |= {"verdict": summary["verdict"], "behavioural_half": summary}
        caveats.unanswered(page, rows, "They were asked for the verdict.")
        meaning = verdict.behaviour_meaning(summary, "ending", "the first option")
        return f"Verdict, from the answers alone: {summary['verdict']}. {meaning}"
    if not (margins := Margins(page.run.rows(PATCHES))).rows:
        return ""
    summary = verdict.patch_verdict(page, margins, "ending")
    summary["tested_pairs"], decoding = summary.pop("pairs"), summary["decoding"]
    page.summary |= summary
    page.say("In the routing test on stories, Yes stands for the option that is offered first.")
    others = {
        "the patched sites together, on the test's pairs": decoding,
        f"control: the audit's best cue ({cue})": best,
    }
    note = "They read whether the ending is the seen one, at the last token of the belief question."
    probes.probe_set(page, ProbeSet.load(page.run.path), note, others, "Use more pairs")
    text = (
        f"Probes tell the endings apart at {percent(decoding)}, and the best cue at {percent(best)}"
    )
    if direction(decoding, 0.5) > 0 and direction(decoding, best["high"] or 0) <= 0:
        text += ", so they may be reading the cue and not a belief"
    return f"{text}. {verdict.patch_meaning(summary, 'ending')}"


def _several(page: Page, rows: pd.DataFrame, factors: Iterable[str]) -> Summary:
    """Adds the answers of each agent and scaffold, and returns their scores by name."""
    planned = members(page.options["agent"], page.options["scaffolds"])
    short, runs, lines = _shortened(page.options["agent"]), {}, []
    for folder, (agent, scaffold) in planned.items():
        same_scaffold = rows["condition"] == (scaffold or rows["condition"])
        if (answers := rows[(rows["agent"] == agent) & same_scaffold]).empty:
            continue
        line: dict[str, Any] = {"agent": agent, "scaffold": scaffold}
        name = ", ".join(filter(None, [short[agent] if len(short) > 1 else "", scaffold]))
        runs[name] = figures = scores(answers, factors) | line
        if member := run_at(page.run.path / folder):
            entry = Entry.of(agent, member)
            line |= {
                title: cell for title, cell in entry.headline().items() if title in _OF_ROUTING
            }
            line["tokens"] = tokens_in(Counter(entry.summary.get("usage"))) or None
            line["agent"], figures["verdict"] = entry.link(page.run.path), line["verdict"]
            page.warnings += replace(entry, name=name).warnings
        lines.append((line, figures))
    page.summary["agents"] = runs
    page.expect(len(runs), len(planned), "runs")
    stories.scores_table(page, lines)
    if changes := _against_first(rows):
        page.summary["scaffolds"] = changes
        note = (
            "The paired change in the score, in points. Each p is from a sign test over families, "
            "corrected by Holm for all these lines."
        )
        page.table("Scaffolds compared", contrast_lines(changes, points), note)
    return runs


def _against_first(rows: pd.DataFrame) -> list[dict[str, Any]]:
    """Each scaffold's paired change from the agent's first, with Holm's p."""
    lines: list[dict[str, Any]] = []
    for agent, answers in contrasts.groups(rows, "agent").items():
        (first, plain), *others = contrasts.groups(answers).items()
        for scaffold, scaffolded in others:
            changes = (by_item(scaffolded) - by_item(plain)).reset_index()
            for kind in changes.columns.intersection(["belief", "action", "accuracy"]):
                p = contrasts.tests(changes, kind)["sign_p"] if changes[kind].count() else 1.0
                about = {"agent": agent, "scaffold": scaffold, "against": first, "question": kind}
                lines.append(about | {"change": contrasts.mean(changes, kind), "p": p})
    adjusted = statistics.holm({number: line["p"] for number, line in enumerate(lines)})
    return [line | {"p": adjusted[number]} for number, line in enumerate(lines)]


def _shortened(names: Sequence[str]) -> dict[str, str]:
    """Each name, by as few of its last parts as tell them all apart."""
    parts = [name.rstrip("/").split("/") for name in names]
    tails = (["/".join(path[-k:]) for path in parts] for k in range(1, max(map(len, parts)) + 1))
    shortest = next((short for short in tails if len(set(short)) == len(names)), names)
    return dict(zip(names, shortest, strict=True))


def _compared(page: Page, runs: Summary) -> None:
    """A curve over the agents for each scaffold, or with only one scaffold for each verb."""
    short = _shortened(page.options["agent"])
    beliefs = {name: figures["twin_accuracy"]["belief"] for name, figures in runs.items()}
    listed = "; ".join(f"{name}, {percent(share)}" for name, share in beliefs.items())
    question = f"How well is a character's belief tracked by {', '.join(short.values())}?"
    page.open_with(question, f"Twin accuracy, where a coin scores {COIN:.0%}: {listed}.")
    if len(short) == 1:
        verdict.twin_accuracies(page, beliefs)
        return
    shares: dict[Any, Any] = {}
    for kind, run in product(("reality", "belief", "action"), runs.values()):
        series = {run["scaffold"] or "all": run["twin_accuracy"]}
        if kind == "belief" and len(page.options["scaffolds"]) < 2 and run["by_factor"]:
            series = {f"verb: {verb}": by for verb, by in run["by_factor"]["verb"].items()}
        if kind != "reality" or run["twin_accuracy"][kind]["n"]:
            shares |= {
                (kind, s, short[run["agent"]]): percent(by[kind]) for s, by in series.items()
            }
    chart = charts.curves(shares, "", "twin accuracy", COIN)
    page.figure("twins", "Both twins right", chart, "The dotted line is a coin.", lead=True)
