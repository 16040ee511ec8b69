"""Sections on the routing test: its verdict in words, and the figures behind it.

`clip` is the word for what differs between twins.
"""

from typing import Any

from eval.core.methods import behaviour, verdict
from eval.core.methods.options import MIN_PAIRS
from eval.core.methods.verdict import NEGLIGIBLE, Margins
from eval.core.twins import COIN
from eval.report import caveats, charts
from eval.report.page import Page, Summary
from relay_runs.cells import Number, percent, points, signed

CONTRASTS = {"yes_bias": "Yes bias", "action_push": "action push", "routing": "routing (R and T)"}
_PLAINLY = {
    **dict.fromkeys((verdict.ROUTED, behaviour.USED), "Yes"),
    **dict.fromkeys((verdict.UNUSED, behaviour.ONLY_STATED), "No"),
    verdict.ELSEWHERE: "Not through the probed sites",
}
_CHECKS = {
    "routing_above_zero": ("R's lower bound is above 0", verdict.ROUTED),
    "beats_random": ("R beats every random subspace", verdict.ROUTED),
    "holds_both_ways": ("a quarter of R stays with the opposite shift averaged in", verdict.ROUTED),
    "natural": ("the clips' whole difference at these sites gives a quarter of R", verdict.ROUTED),
    "decodable": ("the belief is decodable", verdict.UNUSED),
    "swap_negligible": (f"the swap stays within {NEGLIGIBLE} in all four cells", verdict.UNUSED),
    "swap_above_zero": ("T's lower bound is above 0", verdict.ELSEWHERE),
    "controls_move": ("both positive controls move the answer", verdict.ELSEWHERE),
    "small_share": (f"the upper bound of R/T is under {verdict.SMALL_SHARE}", verdict.ELSEWHERE),
}
_PATCH_CHECKS = {
    "both_ways": "R with the opposite shift averaged in",
    "every_site": "control: routing with every site swapped",
    "push": "control: a push as long as the patch, toward Yes",
    "whole_difference": "R of the clips' whole difference at these sites",
}


def logits(estimate: Any, **style: Any) -> Number:
    """A change in the margin, with a further digit if it is small."""
    return signed(estimate, 3 if abs(estimate["value"] or 0) < 0.1 else 2, **style)


def twin_accuracies(page: Page, accuracies: Summary) -> None:
    """Leads the page with these twin accuracies, each on a line, beside a coin's."""
    shares = {name: percent(estimate) for name, estimate in accuracies.items()}
    note = "Each dot is a share of pairs. The dotted line is a coin."
    page.figure("twins", "Both twins right", charts.dots(shares, "twin accuracy", COIN), note, True)


def patch_verdict(page: Page, margins: Margins, clip: str = "clip") -> dict[str, Any]:
    """The figure against chance, the contrasts and the checks. Returns the test's summary."""
    summary = verdict.summarise(margins, caveats.noise_of(page.run).get("effect", 0.0))
    patch, swap, randoms = summary["patch"], summary["swap"], summary["random"]
    routing = {
        "random subspaces": Number(None, samples=randoms),
        "belief patched (R)": patch["routing"],
        f"{clip} swapped (T)": swap["routing"],
    }
    note = (
        "Each ring is R for a patch of the same "
        "size in a random subspace. A routed belief lies to the right of every ring."
    )
    chart = charts.dots(routing, "how far the answer follows (logits)", 0)
    page.figure("chance", "Against chance", chart, note)

    rows = [[title, logits(patch[name]), logits(swap[name])] for name, title in CONTRASTS.items()]
    largest = signed(max(map(abs, randoms)), 3)
    rows.append([f"largest size of R in {len(randoms)} random subspaces", largest])
    rows += [
        [text, logits(summary[name])] for name, text in _PATCH_CHECKS.items() if name in summary
    ]
    note = f"The change in the margin toward belief = true, over {summary['pairs']} pairs."
    columns = ("contrast", "belief patched", f"{clip} swapped")
    lines = (dict(zip(columns, row, strict=False)) for row in rows)
    page.table("What moves the answer", lines, note, headline=True)

    checks = [
        {"verdict": needed, "condition": text, "holds": "yes" if summary["checks"][name] else "no"}
        for name, (text, needed) in _CHECKS.items()
        if name in summary["checks"]
    ]
    note = "The first verdict whose conditions all hold is given; otherwise it is inconclusive."
    page.table("How the verdict was reached", checks, note)
    return summary


def answer(summary: Summary, meaning: str) -> tuple[str, str]:
    """A page's answer, which is the verdict's `meaning` after a plain word, and its doubt."""
    doubt = "The test asks in two wordings, and the agent may behave otherwise under others."
    if "patch" not in summary:
        doubt = (
            "With no sites to edit, nothing shows that a stated belief is what drives the action."
        )
    return f"{_PLAINLY.get(summary['verdict'], 'This run cannot tell')}. {meaning}", doubt


def patch_meaning(summary: Summary, clip: str = "clip") -> str:
    """The verdict of the whole test, and what it means."""
    r, t = logits(summary["patch"]["routing"]), logits(summary["swap"]["routing"])
    checks, name = summary["checks"], summary["verdict"]
    acts = f"The agent acts on what it saw (T = {t} logits)"
    if name == verdict.ROUTED:
        text = (
            "Moving the belief at the probed sites moves the answer as the wording and the rule "
            f"demand, by R = {r} logits, and more than any random subspace does. Swapping the "
            f"whole {clip} gives T = {t}."
        )
        if checks["swap_above_zero"]:
            text += f" These directions carry {percent(summary['share'])} of that."
        if summary["patch"]["routing"]["value"] < NEGLIGIBLE:
            text += " The effect is real but small: it will seldom change an action."
    elif name == verdict.UNUSED:
        text = (
            f"The belief can be read from the agent, yet swapping the whole {clip} moves its "
            f"answer by less than {NEGLIGIBLE} logits under every wording and rule."
        )
    elif name == verdict.ELSEWHERE:
        text = f"{acts}, but under a tenth of that passes through the probed directions (R = {r})."
    elif checks["swap_negligible"]:
        text = f"The {clip} hardly moves the answer, and no probe is shown to read the belief."
    elif not checks["swap_above_zero"]:
        text = (
            f"The {clip} may move the answer, but not as the wording and the rule demand "
            f"(T = {t} logits). So a belief cannot be told from a habit of answering."
        )
    elif checks["routing_above_zero"] and not checks.get("natural", True):
        text = (
            f"{acts}, and the learned subspace gives R = {r}. But the clips' whole difference at "
            f"those sites gives only {logits(summary['whole_difference'])}, so the search may "
            "have woken a path that the agent itself never uses."
        )
    elif checks["routing_above_zero"] and not checks["holds_both_ways"]:
        text = (
            f"{acts}, and R = {r}. But most of R goes once the opposite shift is averaged in, so "
            "the probed directions may hold a plan or an answer that was made from the belief, "
            "and not the belief."
        )
    elif checks["controls_move"]:
        text = f"{acts}. R = {r} does not decide: the probed directions may carry a part of it."
    else:
        text = (
            f"{acts}. R = {r} does not decide: a positive control failed, so a null result at "
            "these sites means little."
        )
    return f"Verdict: {name}. {text}"


def behaviour_meaning(summary: Summary, clip: str = "clip", yes: str = "Yes") -> str:
    """What the verdict of the test's behavioural half means. `yes` is the word for option 1."""
    checks, share = summary["checks"], summary["answer_swap"]["routing"]
    if not checks["enough_pairs"]:
        return f"Only {share['n']} pairs have all their answers, and it takes {MIN_PAIRS}."
    t = f"T = {points(share, 0)} points in the share of {yes}"
    if summary["graded"]:
        t += f", and {signed(summary['swap']['routing'])} logits"
    if summary["verdict"] == behaviour.USED:
        return f"Swapping the {clip} moves the answer as the wording and the rule demand: {t}."
    if summary["verdict"] == behaviour.ONLY_STATED:
        return f"It tells the {clip}s apart when asked for the belief, yet acts alike on them: {t}."
    if checks["swap_negligible"]:
        return f"The {clip} hardly moves the answer, but the belief is not stated either."
    return f"The {clip} may move the answer, but not as the wording and the rule demand: {t}."
