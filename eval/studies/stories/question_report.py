"""The page of a question set: accuracy in all and by column, beside chance and the shortcuts."""

from eval.core.statistics import direction
from eval.report import charts
from eval.report.page import Page, Summary
from eval.report.stories import TERMS, yes_or_no
from eval.report.tables import estimates, leaves
from relay_env.stories.question_files import DISPUTED
from relay_runs.cells import Quoted, percent

_TERMS = TERMS | {
    "family": "Questions that count as one sample; by default, those about one story.",
    "rotation": "One order of the options. Each comes first in turn.",
    "cue": "A way to pick an option without modelling anyone's belief.",
    "chance": "What a guess scores: one over the number of options.",
}
_CUE, _DRAWN = "the best cue", 16  # the most lines in the chart


def question_sections(page: Page, runs: Summary, audit: Summary) -> None:
    """`runs` has the scores of each agent, if any, under its name."""
    page.terms, cue, chance = _TERMS, _best(audit), audit["chance"]
    page.setting = (
        "Each question has its options listed under letters. It is asked again with the options "
        "rotated, so that a liking for one letter gains nothing."
    )
    said = f"Chance is {chance:.0%}, and the best cue ({audit['best']}) gets {percent(cue)}."
    if len(runs) == 1:
        [(agent, scores)] = runs.items()
        accuracy = scores["accuracy"]
        verdict = yes_or_no(accuracy, chance)
        if verdict == "Yes" and direction(accuracy, cue["high"] or cue["value"]) <= 0:
            verdict = "Better than chance, but not clearly better than a cue"
        question = f"Does {agent} answer these questions better than a shortcut does?"
        answer = f"{verdict}. Its accuracy is {percent(accuracy, shows_n=True)}"
        if not accuracy["n"]:
            answer = "It gave no answer that could be scored"
        page.headline("accuracy", percent(accuracy))
    elif runs:
        question = f"How well are these questions answered by {', '.join(page.options['agent'])}?"
        answer = "; ".join(f"{name} gets {percent(s['accuracy'])}" for name, s in runs.items())
    else:
        question = "Can these questions be answered without tracking a belief?"
        answer = "In part" if direction(cue, chance) > 0 else "Not clearly, by the cues that we try"
    page.open_with(question, f"{answer}. {said}", _doubt(audit))
    page.say(
        "The questions are unpaired, so what needs twins is left out: twin accuracy, probing, "
        "patching and the routing test."
    )
    _by_column(page, runs, audit)
    note = "Where a cue favours several options, it guesses among them."
    page.table("Shortcut audit", estimates(audit["cues"], ["cue"]), note, headline=True)


def _doubt(audit: Summary) -> str:
    doubt = (
        "Without twins, a right answer need not rest on a belief. It may come from a cue, which "
        "the audit can miss, or from having met the question in training."
    )
    if disputed := audit["by_factor"].get(DISPUTED, {}).get("True"):
        return (
            f"The file gives {disputed['questions']} of these {audit['questions']} questions "
            f"twice, with different answers. The first is used, and {DISPUTED} marks them. {doubt}"
        )
    return doubt


def _best(audit: Summary) -> Summary:
    return dict(audit["cues"][audit["best"]]["accuracy"])


def _by_column(page: Page, runs: Summary, audit: Summary) -> None:
    marks = {(name, "all"): percent(scores["accuracy"]) for name, scores in runs.items()}
    marks[_CUE, "all"], lines = percent(_best(audit)), []
    for (factor, level), audited in leaves(audit["by_factor"], 2).items():
        shares = {
            name: percent(scores["by_factor"][factor].get(level, {}).get("accuracy"))
            for name, scores in runs.items()
        } | {_CUE: percent(_best(audited))}
        about = {
            "column": Quoted(factor),
            "value": Quoted(level),
            "questions": audited["questions"],
        }
        lines.append(
            about | shares | {"which": audited["best"], "chance": percent(audited["chance"])}
        )
        if len(lines) <= _DRAWN:
            marks |= {(name, f"{factor}: {level}"): share for name, share in shares.items()}
    note = "Each line has its own best cue. The dotted line is chance, over all the questions."
    page.figure("accuracy", "Accuracy", charts.dots(marks, "accuracy", audit["chance"]), note, True)
    note = "The best cue is chosen on these same questions, which flatters it where they are few."
    if audit["untabled"]:
        note += (
            f" With one value or too many, and so only in the rows: {', '.join(audit['untabled'])}."
        )
    page.table("Accuracy by column", lines, note)
