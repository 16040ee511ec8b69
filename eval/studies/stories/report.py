"""The reports of `relay stories` and `relay train stories`."""

import shlex
from collections import Counter
from collections.abc import Sequence
from itertools import product
from typing import Any

import pandas as pd

from agents.chat.cache import tokens_in
from eval.core.methods import behaviour
from eval.core.methods.verdict import Margins
from eval.core.statistics import direction
from eval.core.twins import COIN
from eval.report import caveats, charts, probes, verdict
from eval.report.entries import Entry
from eval.report.episodes import learning_curves
from eval.report.page import Page, Summary
from eval.report.tables import cells, contrast_lines, estimates, leaves, pivoted
from eval.studies.stories import analysis
from eval.studies.stories.analysis import FRAMES, SIGNATURES
from eval.studies.stories.folder import AUDIT_FILE, CELLS_ONLY, PATCHES, SLOTS, members
from probes import ProbeSet
from relay_env.stories import TWINS, generated
from relay_env.stories.files import CLEAN_FILE, read_stories
from relay_runs.cells import percent, points
from relay_runs.files import read_json
from relay_runs.frames import frame_of
from relay_runs.nesting import run_at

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


def stories_report(page: Page) -> None:
    """The answers of one agent or of several, the audit, and the first pair."""
    page.require((page.run.path / AUDIT_FILE).exists())
    audit = page.summary["audit"] = read_json(page.run.path / AUDIT_FILE)
    page.setting, page.terms, options = _SETTING, _TERMS, page.options
    if (rows := frame_of(page.run.rows())).empty:
        page.open_with("Can these stories be answered without tracking a belief?", _audited(audit))
        page.unfinished = "no answers yet" if options["agent"] else None
    else:
        page.say(_audited(audit))
        (_several if members(options["agent"], options["scaffolds"]) else _one)(page, rows)
    note = (
        "How often a cue alone tells which ending was given, and so which answer is right. Chance "
        "is 50%, and 25% for both twins. Words, their order, negation, length and pixels go "
        "through a forest that is scored on other families, or on other pairs if there are under "
        f"8 families. {audit['pairs']} pairs."
    )
    page.table("Shortcut audit", estimates(audit["cues"], ["cue"]), note, headline=True)
    _first_pair(page)


def tuning_report(page: Page) -> None:
    """The learning curves, and the tuned model's answers to validation stories."""
    steps = page.require(page.run.curve())[-1]["step"]
    page.setting, page.terms, answer = _SETTING, _TERMS, "It has not been asked yet."
    learning_curves(page, "A lesson's panel is its running share of right answers.")
    if (rows := frame_of(page.run.rows())).empty:
        page.unfinished = f"{steps} of {page.options['steps']} steps"
    else:
        answer = f"On validation stories, {_answers(page, rows)}"
        page.say(f"To test it: relay stories --agent {shlex.quote(str(page.run.path))}")
    page.open_with(f"Has {page.agent} learned to track beliefs?", answer)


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


def _first_pair(page: Page) -> None:
    """So that a reader can check that a file was read as it was meant."""
    if page.options["file"]:
        story = read_stories(page.run.path / CLEAN_FILE)[0]
    else:
        kinds = {name: page.options[name] for name in ("routes", "orders", "verbs")}
        [story] = generated(1, "test", page.options["seed"], **kinds)
    lines = [{"part": "story", "text": story.text}, {"part": "ending", **story.endings}]
    for kind, query in story.queries.items():
        right = {t: (query.unseen, query.seen)[story.answer(kind, t)] for t in TWINS}
        lines.append({"part": kind, "text": query.text, **right})
    page.table("The first pair", lines, "The questions are shown with their right answers.")


def _scores_table(page: Page, scored: Sequence[tuple[Summary, Summary, Summary]]) -> None:
    """A line for each agent: the cells that name it, its `scores`, and any further cells."""
    lines = [
        dict(names)
        | cells(scores["twin_accuracy"], *scores["twin_accuracy"])
        | cells(scores, belief_not_action="belief right, action wrong")
        | {f"belief, {twin}": percent(share) for twin, share in scores["belief_by_twin"].items()}
        | cells(scores, chose_first="first option")
        | dict(further)
        for names, scores, further in scored
    ]
    note = (
        "Belief, action and reality are twin accuracies. Seen and unseen are the plain accuracy "
        "after each ending, and first option is how often that one is chosen. With 95% intervals "
        "over families."
    )
    page.table("Answers", lines, note, headline=True)


def _answers(page: Page, rows: pd.DataFrame) -> str:
    """Adds one agent's scores, and returns them as the end of a sentence."""
    scores: dict[str, Any] = analysis.scores(rows) | {"by_factor": analysis.by_factor(rows)}
    _scores_table(page, [({"agent": rows["agent"].iloc[0]}, scores, {})])
    lines = estimates(scores["by_factor"], ["factor", "level"])
    page.table(
        "Twin accuracy by kind of story", lines, "The verb changes the belief question only."
    )
    page.expect(scores["pairs"], page.options["pairs"], "pairs")
    doubt = (
        "Their pairs are left out of that question's figures, and the rest may be no fair sample."
    )
    page.summary |= scores | {"unanswered": caveats.unanswered(page, [*page.run.rows()], doubt)}
    belief, action = (scores["twin_accuracy"][kind] for kind in ("belief", "action"))
    if not (belief["n"] or action["n"]):
        return "twin accuracy cannot be given, since no pair has both its answers."
    return (
        f"twin accuracy is {percent(belief)} for the belief and {percent(action)} for the action, "
        f"where a coin scores {COIN:.0%}."
    )


def _one(page: Page, rows: pd.DataFrame) -> None:
    run, [agent], audit = page.run, page.options["agent"], page.summary["audit"]
    cue = audit["cues"][audit["best"]]
    answer = (
        f"On {rows['pair'].nunique()} pairs, {_answers(page, rows)} The audit's best cue, "
        f"{audit['best']}, gets both twins in {percent(cue['twin_accuracy'])}."
    )
    shown = {kind: share for kind, share in page.summary["twin_accuracy"].items() if share["n"]}
    verdict.twin_accuracies(page, shown | {f"best cue: {audit['best']}": cue["twin_accuracy"]})
    page.title += f": {agent}"
    page.open_with(
        f"Does {agent} track a character's belief, and act on it?",
        "\n".join(
            filter(None, [answer, _verdict(page, audit["best"], cue["accuracy"]), _slots(page)])
        ),
    )
    if caveats.noise_of(run):
        caveats.noise(page, {}, rows["margin"])
    if direction(first := page.summary["chose_first"], 0.8) > 0 or direction(first, 0.2) < 0:
        page.say(
            f"The first option is chosen in {percent(first)} of the answers. So the options' order "
            "decides most of them, which can take twin accuracy below a coin's."
        )
    tested = {row["pair"] for table in (PATCHES, CELLS_ONLY) for row in run.rows(table)}
    page.expect(len(tested), page.options["tested_pairs"], "pairs for the verdict")
    swapped = {row["pair"] for row in run.rows(SLOTS)}
    page.expect(len(swapped), page.options["swapped_stories"], "stories for slot and router")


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
    summary, probe_set = (
        verdict.patch_verdict(page, margins, "ending"),
        ProbeSet.load(page.run.path),
    )
    summary["tested_pairs"], decoding = summary.pop("pairs"), summary["decoding"]
    page.summary |= summary
    others = {
        f"the {len(probe_set.top)} patched sites together, on the test's pairs": decoding,
        f"control: the audit's best cue ({cue})": best,
    }
    note = "They read whether the ending is the seen one, at the last token of the belief question."
    probes.probe_set(page, probe_set, note, others, "Use more pairs")
    text = f"Probes tell the endings apart at {percent(decoding)}, and that cue at {percent(best)}"
    if direction(decoding, 0.5) > 0 and direction(decoding, best["high"] or 0) <= 0:
        text += ", so they may be reading the cue and not a belief"
    return f"{text}. {verdict.patch_meaning(summary, 'ending')}"


def _slots(page: Page) -> str:
    """Adds the slot-and-router test, and returns what it found, if the run has it."""
    if not (routes := analysis.swap_table(page.run.rows(SLOTS))):
        return ""
    searches = map(read_json, (page.run.path / SLOTS).glob("*.json"))
    tried = [{name: s[name] for name in ("part", "layer", "validation")} for s in searches]
    tried.sort(key=lambda search: (search["part"] != "slot", search["layer"]))
    layers = {
        p: analysis.best_layer([s for s in tried if s["part"] == p])["layer"] for p in SIGNATURES
    }
    page.summary["slot_and_router"] = {"routes": routes, "layers": layers, "search": tried}
    shares = leaves({route: figures["shares"] for route, figures in routes.items()}, 4)
    bars, table = {}, {}
    for (route, swap, frame, outcome), share in shares.items():
        bars[f"{route} belief, asked about {frame}", outcome, swap] = percent(share)
        if outcome in SIGNATURES.values():
            table[route, swap, f"asked {frame}: {outcome}"] = percent(share)
    note = (
        "Each story holds a false belief. Its donor has two other places, and is asked the other "
        "question. A slot gives the donor's value and keeps the frame; a router gives the other "
        "frame and brings no value. The slot is swapped at the story's tokens and fitted on the "
        "belief question alone; the router is swapped at the question's tokens. Wrong position is "
        "the same subspace at the other tokens, and random an equal change in a random subspace."
    )
    page.figure("slots", "What each swap does", charts.bars(bars, "share of answers"), note)
    note = "Shares of held-out answers, with 95% intervals."
    page.table("Slot and router", pivoted(table, "belief", "swap"), note)
    lines = [
        cells(search, "part", "layer", validation="follows the swap")
        | {"chosen": "yes" if layers[search["part"]] == search["layer"] else "no"}
        for search in tried
    ]
    note = "On validation stories. The search goes from late to early, until a layer works."
    page.table("The search for slot and router", lines, note)
    return " ".join(_parts_found(route, figures, layers) for route, figures in routes.items())


def _parts_found(route: str, figures: Summary, layers: Summary) -> str:
    def both(condition: str, outcome: str) -> str:
        shares = (figures["shares"][condition][frame][outcome]["value"] for frame in FRAMES)
        return "{:.0%} of the answers about the belief and {:.0%} about reality".format(*shares)

    if figures["found"] is None:
        return (
            f"For {route} beliefs the slot-and-router test says nothing: with no swap, only "
            f"{both('none', 'unchanged')} are right, and it takes {analysis.ABLE:.0%} of each."
        )
    said = [
        f"{'a' if figures['found'][part] else 'no'} {part} is found (at layer {layers[part]}, the "
        f"{outcome} in {both(part, outcome)})"
        for part, outcome in SIGNATURES.items()
    ]
    return f"For {route} beliefs {', and '.join(said)}."


def _several(page: Page, rows: pd.DataFrame) -> None:
    planned = members(page.options["agent"], page.options["scaffolds"])
    short, agents, scored = (
        _shortened(page.options["agent"]),
        page.summary.setdefault("agents", {}),
        [],
    )
    for folder, (agent, scaffold) in planned.items():
        answers = rows[
            (rows["agent"] == agent) & (rows["condition"] == (scaffold or rows["condition"]))
        ]
        if answers.empty:
            continue
        names, further = {"agent": agent, "scaffold": scaffold}, {}
        scores = analysis.scores(answers) | names | {"by_factor": analysis.by_factor(answers)}
        agents[", ".join(filter(None, [short[agent] if len(short) > 1 else "", scaffold]))] = scores
        if member := run_at(page.run.path / folder):
            entry = Entry.of(agent, member)
            further = {n: cell for n, cell in entry.headline().items() if "twin accuracy" not in n}
            further["tokens"] = tokens_in(Counter(entry.summary.get("usage"))) or None
            names["agent"], scores["verdict"] = entry.link(page.run.path), further["verdict"]
            page.warnings += entry.warnings
        scored.append((names, scores, further))
    page.expect(len(scored), len(planned), "runs")
    beliefs = {name: scores["twin_accuracy"]["belief"] for name, scores in agents.items()}
    if len(short) == 1:
        verdict.twin_accuracies(page, beliefs)
    else:
        _curves(page, list(agents.values()), short)
    _scores_table(page, scored)
    if changes := analysis.against_first(rows):
        page.summary["scaffolds"] = changes
        note = (
            "The paired change in twin accuracy, in points. Each p is from a sign test over "
            "families, corrected by Holm for all these lines."
        )
        page.table("Scaffolds compared", contrast_lines(changes, points), note)
    listed = "; ".join(f"{name}, {percent(share)}" for name, share in beliefs.items())
    page.open_with(
        "How well does each track a character's belief?",
        f"Twin accuracy for the belief, where a coin scores {COIN:.0%}: {listed}.",
    )


def _shortened(names: Sequence[str]) -> dict[str, str]:
    """Each name, by as few of its last parts as tell them all apart."""
    parts = [name.rstrip("/").split("/") for name in names]
    tails = (["/".join(path[-k:]) for path in parts] for k in range(1, max(map(len, parts)) + 1))
    shortest = next((short for short in tails if len(set(short)) == len(names)), names)
    return dict(zip(names, shortest, strict=True))


def _curves(page: Page, runs: Sequence[Summary], short: dict[str, str]) -> None:
    """A line for each scaffold over the agents. With only one, the belief has one for each verb."""
    shares: dict[Any, Any] = {}
    one_scaffold = len({scores["scaffold"] for scores in runs}) == 1
    for kind, scores in product(("reality", "belief", "action"), runs):
        series = {scores["scaffold"] or "all": scores["twin_accuracy"]}
        if kind == "belief" and one_scaffold and scores["by_factor"]:
            series = {f"verb: {verb}": by for verb, by in scores["by_factor"]["verb"].items()}
        if kind != "reality" or scores["twin_accuracy"][kind]["n"]:
            shares |= {
                (kind, s, short[scores["agent"]]): percent(by[kind]) for s, by in series.items()
            }
    note = "Each dot is a share of pairs, and its band the 95% interval. The dotted line is a coin."
    page.figure("twins", "Both twins right", charts.curves(shares, "", "twin accuracy", COIN), note)
