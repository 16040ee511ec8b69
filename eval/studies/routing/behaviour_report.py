"""The report of `relay routing` for an agent with no sites."""

from collections.abc import Mapping
from typing import Any

from eval.core.episodes import world_of
from eval.core.methods.behaviour import ACTIONS, ONLY_STATED, USED, summarise
from eval.core.methods.options import MIN_PAIRS
from eval.core.teams import agent_name
from eval.core.twins import COIN
from eval.core.unanswered import counted, sentence
from eval.report.figures import TWINS_KEY, saved, twin_plot
from relay_env.pairs import CELLS, Quiz
from relay_runs.cells import percent, points, signed
from relay_runs.folder import NoResultsError, Run
from relay_runs.report import Line, Media, Report, Table

Summary = Mapping[str, Any]

_TERMS = {
    "verdict": f"This half's conclusion. It is '{USED}', '{ONLY_STATED}', or inconclusive.",
    "T": "How far swapping the clip for its twin moves the answer, in the direction that the "
    "question and the rule demand.",
}


def behaviour_report(run: Run) -> Report:
    if not (rows := list(run.rows())):
        raise NoResultsError(run)
    summary, world, who = summarise(rows), world_of(run.options), agent_name(run)
    quiz, right = world.questions(run.options["role"]), summary["twin_accuracy"]
    findings = [
        f"Twin accuracy is {percent(right['belief'])} for the belief and "
        f"{percent(right[ACTIONS[0]])} for the action as it is asked in play; a coin scores "
        f"{COIN:.0%}. In {percent(summary['stated_not_acted'])} of the pairs the belief is right "
        "and that action is not.",
        "This is the behavioural half of the test. The agent has no sites, so nothing shows "
        "whether the belief that it states is what drives its action.",
    ]
    title = f"relay routing: {who} as {run.options['role']}"
    report = Report(title, findings, [_questions(summary, quiz)], summary)
    report.terms = dict(_TERMS)
    summary["unanswered"] = faults = counted(rows)
    if faults:
        report.warnings.append(
            f"{sentence(faults, len(rows))} Each counts as not right, and T leaves out its pair."
        )
    if summary["pairs"] < run.options["pairs"]:
        report.unfinished = f"{summary['pairs']} of {run.options['pairs']} pairs"
    report.setting = (
        f"{world.briefing} The test shows both clips of a pair, and asks in two wordings under two "
        "rules whether the answer follows the clip."
    )
    figure = twin_plot(["belief", *quiz.titles], right.values())
    report.open_with(
        f"Does {who} act on what it has seen?",
        f"Verdict: {summary['verdict']}. {meaning(summary)}",
        Media("Both twins right", saved(figure, run.path, "twins"), TWINS_KEY),
    )
    return report


def meaning(summary: Summary, clip: str = "clip", yes: str = "Yes") -> str:
    """The verdict in plain words, with those for what differs between twins and for option 1."""
    checks, share = summary["checks"], summary["answer_swap"]["routing"]
    if not checks["enough_pairs"]:
        return f"Only {share['n']} pairs have all their answers, and it takes {MIN_PAIRS}."
    t = f"T = {points(share, 0)} points in the share of {yes}"
    if summary["graded"]:
        t += f", and {signed(summary['swap']['routing'])} logits"
    if summary["verdict"] == USED:
        return f"Swapping the {clip} moves the answer as the wording and the rule demand: {t}."
    if summary["verdict"] == ONLY_STATED:
        return f"It tells the {clip}s apart when asked for the belief, yet acts alike on them: {t}."
    if checks["swap_negligible"]:
        return f"The {clip} hardly moves the answer, but the belief is not stated either."
    return f"The {clip} may move the answer, but not as the wording and the rule demand: {t}."


def _questions(summary: Summary, quiz: Quiz) -> Table:
    right = summary["twin_accuracy"]
    margins = summary["swap"]["cells"] if summary["graded"] else [None] * len(CELLS)
    lines: list[Line] = [
        {"question": quiz.belief.text, "rule": None, "twin accuracy": percent(right["belief"])}
    ]
    lines += [
        {
            "question": question.text,
            "rule": "usual" if rule > 0 else "reversed",
            "twin accuracy": percent(right[ACTIONS[number]]),
            "change in Yes (points)": points(summary["answer_swap"]["cells"][number], 0),
            "change in margin": signed(margins[number]),
        }
        for number, (question, (_, rule)) in enumerate(zip(quiz.cells, CELLS, strict=True))
    ]
    note = (
        f"{summary['pairs']} pairs, with 95% intervals. A change is from the unseen clip to the "
        "seen one. An agent that acts on the belief moves up, down, down, up, and T is the mean "
        "of the four with those signs."
    )
    return Table.of("By question", lines, note, headline=True)
