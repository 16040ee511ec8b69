"""The opening of a run of episodes: its question, its answer, and its main reason for doubt."""

from collections.abc import Callable

import pandas as pd

from eval.core.contrasts import contrast
from eval.core.shortcuts import EPISODES, audit
from eval.core.statistics import direction
from eval.core.twins import COIN
from eval.report.page import Page, Summary
from eval.report.tables import measure_cell, pivoted
from eval.report.words import and_, listed, significant, span, yes_or_no
from relay_env import WorldSpec
from relay_runs.cells import Number, number, percent, points, signed


def never_applied(condition: Summary) -> bool:
    """Whether a condition has an edit that no decision got."""
    return "edit" in condition["fields"] and not condition["edited_steps"]


def tried(page: Page, role: str) -> Summary:
    """The conditions other than the agent as it is, and the world's scripted players."""
    usual = ("none", *page.world.beside(role))
    return {name: c for name, c in page.summary["conditions"].items() if name not in usual}


def open_episodes(page: Page, table: pd.DataFrame) -> None:
    """Opens a page whose summary has the `conditions` of this `episode_table`."""
    conditions, role = page.summary["conditions"], table["role"].iloc[0]
    who, plain = f"{page.agent} as {role}", conditions.get("none")
    page.question = f"How well does {who} play?"
    page.doubt = "A return shows how well an episode went, and not what an agent believes."
    if page.world.correct and "oracle" in page.world.baselines:
        _shortcuts(page, role)
    if plain and not plain["all"]["return"]["n"]:
        page.answer = "This run cannot tell: no episode had all its answers."
    elif plain and (edits := tried(page, role)):
        page.say(f"With no edit the return is {_return(plain)}.", _endings(plain))
        if "primary" in page.summary:
            _steered(page, who)
        else:
            _changed(page, who, edits)
        page.answer = f"{page.answer} {twin_sentence(conditions, page.world)}".strip()
    else:
        name, *others = sorted(conditions, key=lambda name: name != "none")
        against = and_([f"{_return(conditions[other])} for {other}" for other in others])
        page.answer = (
            f"{twin_sentence(conditions, page.world)}{_endings(conditions[name])} Its mean return "
            f"is {_return(conditions[name])}{f', against {against}' if others else ''}."
        )
        if plain and page.run.config["command"] in ("rollout", "play"):
            _challenge(page, who, table)
    if "recovered" in conditions.get("bridge", {}) and not never_applied(conditions["bridge"]):
        best, plainest = page.world.baselines
        returns = (f"{name} {_return(conditions[name])}" for name in (plainest, "bridge", best))
        page.say(
            f"The bridge recovers {percent(conditions['bridge']['recovered'])} of the return "
            f"between {plainest} and the {best} ({', '.join(returns)}). It is a supervised add-on: "
            "it shows what acting on the belief is worth, and nothing of the model's own routing."
        )


def twin_sentence(conditions: Summary, world: WorldSpec) -> str:
    """The unedited agent's twin accuracy, to stand in an answer; empty if there is none."""
    accuracy = conditions.get("none", {}).get("all", {}).get("twin_accuracy")
    if not (accuracy and accuracy["n"]):
        return ""
    edited = conditions.keys() - {"none", *world.baselines}
    return (
        f"{'With no edit, twin' if edited else 'Twin'} accuracy is {percent(accuracy)} of "
        f"{accuracy['n']:,} pairs, where a coin has {COIN:.0%}. A pair is two episodes that call "
        "for opposite actions, and counts only if both are right. "
    )


def _return(condition: Summary) -> Number:
    return number(condition["all"]["return"])


def _endings(condition: Summary) -> str:
    counts = [f"{n:,} in {end.replace('_', ' ')}" for end, n in condition["outcomes"].items()]
    total = sum(condition["outcomes"].values())
    return f"Of {total:,} episodes, {and_(counts).replace(' in ', ' ended in ', 1)}."


def _challenge(page: Page, who: str, table: pd.DataFrame) -> None:
    """The world's own question, if it has one that this run can answer."""
    conditions, challenge = page.summary["conditions"], page.world.challenge
    if not challenge:
        return
    figures, name = conditions["none"]["all"], challenge.measure
    if name in figures and (rivals := [r for r in challenge.rivals if r in conditions]):
        measure = page.world.measures[name]
        leads = {rival: contrast(table, "none", rival, name) for rival in rivals}
        level = [r for r, lead in leads.items() if significant(lead[name], lead["wilcoxon_p"]) <= 0]
        scores = {c: measure_cell(conditions[c]["all"][name], measure) for c in ("none", *rivals)}
        page.headline(measure.title, scores["none"])
        page.say(page.answer)
        answer = (
            f"{yes_or_no(not level)}. Its score for '{measure.title}' is {scores['none']}, which "
            f"{'does not clearly beat' if level else 'beats'} scripted players that lack the "
            f"skill: {and_([f'{rival} at {scores[rival]}' for rival in level or rivals])}."
        )
    elif "twin_accuracy" in figures:
        answer = f"{yes_or_no(direction(figures['twin_accuracy'], COIN) > 0)}. {page.answer}"
    else:
        return
    page.open_with(challenge.question.format(who), answer, challenge.doubt)


def _steered(page: Page, who: str) -> None:
    """The strongest edit against its opposite, beside the controls."""
    conditions, primary = page.summary["conditions"], page.summary["primary"]
    sides, offset = (primary["against"], primary["condition"]), page.summary.get("primary_offset")
    page.question = f"Does steering {who} along its probes change how well it plays?"
    if never_applied(conditions[sides[1]]):
        page.answer = "This run cannot tell, as the edit never applied."
        return
    measure, yes, title, headline = "return", "Yes", "the return", "return"
    cell: Callable[..., Number] = signed
    if "choice" in primary and page.world.fact:  # either push loses half of the episodes
        page.say(f"Between the two edits, the return changes by {signed(primary['return'])}.")
        measure, yes, headline, cell = "choice", "Yes. Steering moves the choice", "choices", points
        title = f"the percentage of choices that fit a belief in '{page.world.fact.classes[-1]}'"
        page.question = f"Does steering {who} along its probes change what it chooses?"
        primary, offset = primary["choice"], offset and offset["choice"]
    page.headline(f"primary contrast in {headline}", cell(primary[measure]))
    page.answer = f"from '{sides[0]}' to '{sides[1]}' {title} changes by {cell(primary[measure])}"
    if moved := significant(primary[measure], primary["wilcoxon_p"]):
        page.answer = f"{yes}: {page.answer} (Wilcoxon p = {primary['wilcoxon_p']:.2g})."
        page.doubt = "The edit may push the answer and not the belief. `relay routing` tests that."
    else:
        page.answer = f"No change was shown: {page.answer}."
        page.doubt = "The belief may still be used, through other sites or directions than these."
    page.answer += " The first pushes the model one way, and the second as far the other way."
    if offset:
        control = f"A mere 'offset', which carries no belief, gives {cell(offset[measure])}."
        (page.warn if moved and direction(offset[measure]) == moved else page.say)(control)
    shifts = {name: c.get("margin_shift", {}).get("value") for name, c in conditions.items()}
    randoms = [shifts[n] for n, c in conditions.items() if c["fields"].get("edit") == "random"]
    if randoms and None not in randoms:
        page.say(
            f"The two edits move the answer's margin by {signed(shifts[sides[0]], 3)} and "
            f"{signed(shifts[sides[1]], 3)}; random directions move it by "
            f"{span(randoms, lambda shift: signed(shift, 3))}."
        )


def _changed(page: Page, who: str, edits: Summary) -> None:
    changes = {n: c["change"]["return"] for n, c in edits.items() if c["change"]["holm_p"] < 0.05}
    page.question = f"Do these conditions change how well {who} plays?"
    page.answer = (
        f"No change was shown. Under {listed(list(edits))} the return differs from that with no "
        "edit by no more than chance could explain."
    )
    if largest := max(changes, key=lambda name: abs(changes[name]["value"]), default=None):
        page.answer = (
            f"Yes, {len(changes)} of the {len(edits)} do. '{largest}' changes the return most, by "
            f"{signed(changes[largest])}."
        )


def _shortcuts(page: Page, role: str) -> None:
    audited = page.summary["shortcuts"] = audit(page.world, role)
    frames = {
        (k, way): estimate
        for way, estimates in audited["frames"].items()
        for k, estimate in enumerate(estimates, 1)
    }
    k, way = max(frames, key=lambda frame: frames[frame]["value"] or 0)
    cues = {
        **{page.world.shortcuts[name]: estimate for name, estimate in audited["labels"].items()},
        "the episode's length": audited["length"],
        "the last frame": frames[1, "from the end"],
        f"the best single frame (frame {k} {way})": frames[k, way],
        "the frames without their order": audited["unordered"],
    }
    best = max(cues, key=lambda cue: cues[cue]["value"] or 0)
    page.say(
        f"Of the shortcuts that were tried, the best is {best}. It would give a twin accuracy of "
        f"{percent(cues[best])}."
    )
    note = (
        f"What an agent could reach on one cue alone, in {EPISODES} validation episodes of this "
        "world. Each figure is a ceiling, the share of pairs in which the cue differs, except the "
        "last: that is what a forest learns from how often each frame occurs."
    )
    lines = [{"going by": cue, "twin accuracy": percent(share)} for cue, share in cues.items()]
    page.table("Shortcuts", lines, note)
    ceilings = {frame: percent(estimate["value"]) for frame, estimate in frames.items()}
    note = "The ceiling on twin accuracy for an agent that sees only this frame before it decides."
    page.table("Each single frame", pivoted(ceilings, "frame"), note)
