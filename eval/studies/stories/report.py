"""The reports of `relay stories` and `relay train stories`."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from agents.chat.cache import tokens_in
from eval.core.twins import COIN
from eval.core.unanswered import counted, sentence
from eval.report.caveats import direction, noise_of, noise_report
from eval.report.entries import Entry
from eval.report.figures import CURVES_KEY, TWINS_KEY, curves, saved, twin_plot
from eval.studies.stories.analysis import against_first, by_factor, scores
from eval.studies.stories.folder import AUDIT_FILE, CELLS_ONLY, PATCHES, SLOTS, members
from eval.studies.stories.plots import agent_curves
from eval.studies.stories.routing_report import verdict_report
from eval.studies.stories.slots_report import slots_report
from relay_env.stories import TWINS, generated
from relay_env.stories.files import CLEAN_FILE, read_stories
from relay_env.stories.story import KINDS
from relay_runs.cells import number, percent, points
from relay_runs.files import read_json
from relay_runs.folder import NoResultsError, Run
from relay_runs.frames import frame_of
from relay_runs.nesting import run_at
from relay_runs.report import Line, Media, Report, Table

Summary = Mapping[str, Any]

_SETTING = (
    "Each story has two endings. In one a character learns of a change, and in the other does not. "
    "Every question is asked after both, with its two options in both orders."
)
_TERMS = {
    "twin": "A story with one of its two endings.",
    "family": "Stories that count as one sample, and are never split between fitting and testing.",
    "twin accuracy": "The share of pairs with both twins right, in each order of the options. "
    "A coin scores 25%, and an agent that ignores the ending 0%.",
    "cue": "A feature of the text or picture that can be used without modelling anyone's belief.",
    "wording": "In the routing test on stories, the order of the two options.",
    "rule": "In the routing test on stories: what will be done, or what will not.",
    "Yes": "In the routing test on stories, the option that is offered first.",
    "patch": "An edit that gives a story the belief of its twin, at the probed sites only.",
    "T": "The same as R, when the whole ending is swapped. It is all the effect there is to route.",
}


def stories_report(run: Run) -> Report:
    if not (run.path / AUDIT_FILE).exists():
        raise NoResultsError(run)
    options, audit, rows = run.options, read_json(run.path / AUDIT_FILE), frame_of(run.rows())
    inner = members(options["agent"], options["scaffolds"])
    report = Report("relay stories", setting=_SETTING, terms=_TERMS, summary={"audit": audit})
    if rows.empty:
        question = "Can these stories be answered without tracking a belief?"
        report.open_with(question, _audit_finding(audit))
        report.unfinished = "no answers yet" if options["agent"] else None
    else:
        report.findings.append(_audit_finding(audit))
        (_several if inner else _one)(report, run, rows)
    report.blocks += [_audit_table(audit, headline=rows.empty), _example(run)]
    return report


def tuning_report(run: Run) -> Report:
    if not (curve := run.curve()):
        raise NoResultsError(run)
    report = Report("relay train stories", setting=_SETTING, terms=_TERMS)
    report.summary["training"], answer = curve[-1], "It has not been asked yet."
    if (rows := frame_of(run.rows())).empty:
        report.unfinished = f"{curve[-1]['step']} of {run.options['steps']} steps"
    else:
        answer = f"On validation stories, {_answers(report, run, rows)}"
        report.findings.append(f"To test it: relay stories --agent {shlex.quote(str(run.path))}")
    note = f"{CURVES_KEY} A lesson's panel is its running share of right answers."
    figure = Media("Learning curves", saved(curves(curve), run.path, "curves"), note)
    report.open_with(f"Has {run.options['agent']} learned to track beliefs?", answer, figure)
    return report


def _answers(report: Report, run: Run, rows: pd.DataFrame) -> str:
    """Adds one agent's scores, and returns them as the end of a sentence."""
    found, factors = scores(rows), by_factor(rows)
    report.summary |= found | {"by_factor": factors}
    report.blocks.append(_scores_table([{"agent": rows["agent"].iloc[0]} | _cells(found)]))
    if factors:
        lines = [
            {"factor": factor, "level": level} | {kind: percent(own[kind]) for kind in KINDS}
            for factor, levels in factors.items()
            for level, own in levels.items()
        ]
        note = "The verb changes the belief question only."
        report.blocks.append(Table.of("Twin accuracy by kind of story", lines, note))
    if found["pairs"] < run.options["pairs"]:
        report.unfinished = f"{found['pairs']} of {run.options['pairs']} pairs"
    report.summary["unanswered"] = faults = counted(run.rows())
    if faults:
        report.warnings.append(
            f"{sentence(faults, len(rows))} Their pairs are left out of that question's figures, "
            "and the rest may be no fair sample."
        )
    belief, action = (found["twin_accuracy"][kind] for kind in ("belief", "action"))
    if not (belief["n"] or action["n"]):
        return "twin accuracy cannot be given, since no pair has both its answers."
    return (
        f"twin accuracy is {percent(belief)} for the belief and {percent(action)} for the action, "
        f"where a coin scores {COIN:.0%}."
    )


def _one(report: Report, run: Run, rows: pd.DataFrame) -> None:
    options, audit = run.options, report.summary["audit"]
    answer = f"On {rows['pair'].nunique()} pairs, {_answers(report, run, rows)}"
    verdict, slots = verdict_report(run, audit), slots_report(run)
    report.extend(verdict)
    report.extend(slots)
    if noise_of(run):
        report.extend(noise_report(run, {}, rows["margin"]))
    if direction(first := report.summary["chose_first"], 0.8) > 0 or direction(first, 0.2) < 0:
        report.findings.append(
            f"The first option is chosen in {percent(first)} of the answers. So the options' order "
            "decides most of them, which can take twin accuracy below a coin's."
        )
    planned = {
        (PATCHES, CELLS_ONLY): ("pairs for the verdict", options["tested_pairs"]),
        (SLOTS,): ("stories for slot and router", options["swapped_stories"]),
    }
    for tables, (what, count) in planned.items():
        if (done := len({row["pair"] for table in tables for row in run.rows(table)})) < count:
            report.unfinished = report.unfinished or f"{done} of {count} {what}"
    cue = audit["cues"][audit["best"]]["twin_accuracy"]
    shown = {kind: own for kind, own in report.summary["twin_accuracy"].items() if own["n"]}
    figure = twin_plot([*shown, f"best cue: {audit['best']}"], [*shown.values(), cue])
    answer += f" The audit's best cue, {audit['best']}, gets both twins in {percent(cue)}."
    report.title += f": {options['agent'][0]}"
    report.open_with(
        f"Does {options['agent'][0]} track a character's belief, and act on it?",
        "\n".join(filter(None, [answer, verdict.answer, " ".join(slots.findings)])),
        Media("Both twins right", saved(figure, run.path, "twins"), TWINS_KEY),
    )
    report.findings = [text for text in report.findings if text not in slots.findings]


def _several(report: Report, run: Run, rows: pd.DataFrame) -> None:
    inner = members(run.options["agent"], run.options["scaffolds"])
    short = dict(zip(run.options["agent"], _shortened(run.options["agent"]), strict=True))
    found: dict[str, dict[str, Any]] = {}
    lines = []
    for folder, (agent, scaffold) in inner.items():
        own = rows[
            (rows["agent"] == agent) & (rows["condition"] == (scaffold or rows["condition"]))
        ]
        if own.empty:
            report.unfinished = (
                f"{rows.groupby(['agent', 'condition']).ngroups} of {len(inner)} runs"
            )
            continue
        name = ", ".join(filter(None, [short[agent] * (len(short) > 1), scaffold]))
        found[name] = scores(own) | {
            "agent": agent,
            "scaffold": scaffold,
            "by_factor": by_factor(own),
        }
        lines.append({"agent": agent, "scaffold": scaffold} | _cells(found[name]))
        if member := run_at(run.path / folder):
            entry = Entry.of(agent, member)
            inside = {n: cell for n, cell in entry.headline().items() if "twin accuracy" not in n}
            lines[-1] |= {"agent": entry.link(run.path), **inside}
            lines[-1]["tokens"] = tokens_in(Counter(entry.summary.get("usage"))) or None
            found[name]["verdict"] = entry.summary.get("verdict")
            report.warnings += entry.warnings
    report.summary["agents"] = found
    report.blocks.append(_scores_table(lines))
    if changes := against_first(rows):
        report.summary["scaffolds"] = changes
        report.blocks.append(_scaffolds_table(changes))
    beliefs = {name: own["twin_accuracy"]["belief"] for name, own in found.items()}
    figure = (
        twin_plot(list(beliefs), beliefs.values()) if len(short) == 1 else _curves(found, short)
    )
    listed = "; ".join(f"{name}, {percent(own)}" for name, own in beliefs.items())
    report.open_with(
        "How well does each track a character's belief?",
        f"Twin accuracy for the belief, where a coin scores {COIN:.0%}: {listed}.",
        Media("Both twins right", saved(figure, run.path, "twins"), TWINS_KEY),
    )


def _shortened(names: Sequence[str]) -> list[str]:
    """As few of their last parts as tell them apart."""
    parts = [name.rstrip("/").split("/") for name in names]
    tails = (["/".join(own[-k:]) for own in parts] for k in range(1, max(map(len, parts)) + 1))
    return next((short for short in tails if len(set(short)) == len(names)), list(names))


def _curves(found: Summary, short: Mapping[str, str]) -> Any:
    """A line for each scaffold. With only one, the belief has a line for each verb."""
    agents = list(dict.fromkeys(own["agent"] for own in found.values()))
    panels: dict[str, dict[str, list[Any]]] = {}
    for kind in ("reality", "belief", "action"):
        for own in found.values():
            series = {own["scaffold"] or "all": own["twin_accuracy"][kind]}
            if kind == "belief" and len(found) == len(agents) and own["by_factor"]:
                series = {f"verb: {v}": by[kind] for v, by in own["by_factor"]["verb"].items()}
            for label, estimate in series.items():
                panels.setdefault(kind, {}).setdefault(label, []).append(estimate)
        if not any(own["twin_accuracy"][kind]["n"] for own in found.values()) and kind == "reality":
            del panels[kind]
    return agent_curves([short[agent] for agent in agents], panels)


def _cells(found: Summary) -> Line:
    return {
        **{kind: percent(own) for kind, own in found["twin_accuracy"].items()},
        "belief right, action wrong": percent(found["belief_not_action"]),
        **{f"belief, {twin}": percent(own) for twin, own in found["belief_by_twin"].items()},
        "first option": percent(found["chose_first"]),
    }


def _scores_table(lines: Sequence[Line]) -> Table:
    note = (
        "Belief, action and reality are twin accuracies. Seen and unseen are the plain accuracy "
        "after each ending, and first option is how often that one is chosen. With 95% intervals "
        "over families."
    )
    return Table.of("Answers", lines, note, headline=True)


def _scaffolds_table(changes: Sequence[Summary]) -> Table:
    lines = [
        {**own, "change": points(own["change"], 0), "p": number(own["p"], ".2g")} for own in changes
    ]
    note = (
        "The paired change in twin accuracy, in points. Each p is from a sign test over families, "
        "corrected by Holm for all these lines."
    )
    return Table.of("Scaffolds compared", lines, note)


def _audit_finding(audit: Summary) -> str:
    best, word = audit["cues"][audit["best"]], audit["word"]
    if direction(best["accuracy"], 0.5) <= 0:
        return f"No cue is clearly above chance; the best is right on {percent(best['accuracy'])}."
    text = (
        f"With {audit['best']} alone, {percent(best['accuracy'])} of the endings are told rightly."
    )
    return text + (
        f' The word "{word["word"]}" is in {word["seen"]:.0%} of the seen endings and '
        f"{word['unseen']:.0%} of the unseen ones."
        if word
        else ""
    )


def _audit_table(audit: Summary, headline: bool) -> Table:
    lines = [
        {"cue": cue, **{name.replace("_", " "): percent(own[name]) for name in own}}
        for cue, own in audit["cues"].items()
    ]
    note = (
        "How often a cue alone tells which ending was given, and so which answer is right. Chance "
        "is 50%, and 25% for both twins. Words, negation, length and pixels go through a forest "
        f"that is scored on other families. {audit['pairs']} pairs."
    )
    return Table.of("Shortcut audit", lines, note, headline)


def _example(run: Run) -> Table:
    """So that a reader can check that a file was read as it was meant."""
    options = run.options
    kinds = {name: options[name] for name in ("routes", "orders", "verbs")}
    if options["file"]:
        story = read_stories(run.path / CLEAN_FILE)[0]
    else:
        [story] = generated(1, "test", options["seed"], **kinds)
    lines = [{"part": "story", "text": story.text}, {"part": "ending", **story.endings}]
    for kind, query in story.queries.items():
        right = {t: (query.unseen, query.seen)[story.answer(kind, t)] for t in TWINS}
        lines.append({"part": kind, "text": query.text, **right})
    return Table.of("The first pair", lines, "The questions are shown with their right answers.")
