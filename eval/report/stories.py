"""Sections on answers about stories, paired or unpaired."""

from collections import Counter
from collections.abc import Iterable

from eval.core.statistics import direction
from eval.core.stories import GENERATED_FACTORS, scores
from eval.core.twins import COIN
from eval.report import caveats
from eval.report.page import Page, Summary
from eval.report.tables import cells, estimates
from relay_runs.cells import percent
from relay_runs.frames import frame_of
from relay_runs.report import Line

_HABIT = 0.8  # the share of answers in one place from which the page remarks on it
TERMS = {
    "belief": "What a character takes to be so. It may differ from what is true.",
    "reality": "What is true in the story, whatever anyone thinks.",
    "`none`": "Without a scaffold; or, as a verb, a question that has no verb of thinking.",
    "twin": "One of two versions of a story, which differ only in what a character learns.",
    "family": "Stories that count as one sample, and are never split between fitting and testing.",
    "twin accuracy": "The share of pairs with both twins right. Each order of the options "
    "counts by itself. A coin scores 25%, and an agent that ignores the ending 0%.",
    "cue": "A feature of the text or picture that can be used without modelling anyone's belief.",
    "wording": "In the routing test on stories, the order of the two options.",
    "rule": "In the routing test on stories: what will be done, or what will not.",
    "patch": "An edit that gives a story the belief of its twin, at the probed sites only.",
    "T": "The same as R, when the whole ending is swapped. It is all the effect there is to route.",
}


def explain_pairs(page: Page) -> None:
    """Gives the page the setting and the terms of paired stories."""
    page.terms = TERMS
    page.setting = (
        "Each story has two endings. In one a character knows the truth, and in the other does "
        "not. Every question is asked after both, with its two options in both orders."
    )


def yes_or_no(share: Summary, chance: float) -> str:
    """Whether a share is above chance. It is No if it is not even halfway from there to 100%."""
    if direction(share, chance) > 0:
        return "Yes"
    return "No" if direction(share, (1 + chance) / 2) < 0 else "This run is too small to tell"


def scores_table(page: Page, agents: Iterable[tuple[Line, Summary]]) -> None:
    """A line for each agent, from the cells that name it and its `scores`."""
    lines, note = [], "Every order is the share of questions that are right in all their rotations."
    for line, figures in agents:
        if twins := figures.get("twin_accuracy"):
            line = line | cells(twins, *twins)
            line |= cells(figures, belief_not_action="belief right, action wrong")
            line |= {f"belief, {t}": percent(s) for t, s in figures["belief_by_twin"].items()}
            note = (
                "Belief, action and reality are twin accuracies. Seen and unseen are the plain "
                "accuracy after each ending."
            )
        lines.append(line | cells(figures, "accuracy", "every_order", chose_first="first option"))
    page.table("Answers", lines, f"{note} First option is how often that is chosen.", headline=True)


def answer_sections(page: Page, factors: Iterable[str] = GENERATED_FACTORS) -> Summary:
    """Adds the answers of a run's one agent, and returns their scores."""
    rows = list(page.run.rows())
    figures = scores(frame_of(rows), factors)
    scores_table(page, [({"agent": rows[0]["agent"]}, figures)])
    units = "pairs" if "pairs" in figures else "questions"
    if units == "pairs":
        lines = estimates(figures["by_factor"], ["factor", "level"])
        note = "The verb changes the belief question only."
        page.table("Twin accuracy by kind of story", lines, note)
    page.expect(figures[units], page.options["pairs"], units)
    doubt = "The figures leave them out, with any twin, and the rest may be no fair sample."
    page.summary |= figures | {"unanswered": caveats.unanswered(page, rows, doubt)}
    places = Counter(row.get("choice", row["chose_first"]) for row in rows if not row.get("fault"))
    if places and (habit := max(places.values()) / places.total()) > _HABIT:
        page.say(
            f"In {habit:.0%} of the answers it picks the option in one and the same place. So the "
            "options' order decides most of them."
        )
    return figures


def twin_sentence(figures: Summary) -> str:
    """One agent's twin accuracies, in words."""
    belief, action = (figures["twin_accuracy"][kind] for kind in ("belief", "action"))
    if not (belief["n"] or action["n"]):
        return "No pair has both its answers, so there is no twin accuracy."
    return (
        f"Of {figures['pairs']} pairs, it gets both twins right in {percent(belief)} for the "
        f"belief and {percent(action)} for the action, where a coin gets {COIN:.0%}."
    )
