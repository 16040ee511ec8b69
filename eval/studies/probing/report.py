"""The report of `relay probe`: of a probe set, or of a learned subspace."""

from itertools import product

import numpy as np
import pandas as pd

from eval.core import contrasts
from eval.core.cases import quiz_of
from eval.core.methods.verdict import Margins
from eval.core.splits import left_out
from eval.core.statistics import direction
from eval.report import caveats, charts, edits, probes
from eval.report.page import Page, Summary
from eval.report.tables import estimates, leaves, pivoted
from eval.report.words import and_, span, yes_or_no
from interventions.interchange import follows_written
from probes import ProbeSet
from probes.intervals import chance, intervals
from probes.probe_set import LEARNED
from relay_runs.cells import percent
from relay_runs.files import read_json

ALONG, WRITES, SECOND = "along", "writes", "apart"
"""The two tables, and the folder of the second label's probe set."""
DISTANCES_FILE = "distances.json"
SHUFFLED = "shuffled labels"  # how the name of each such control's condition begins
FLIPS, LEAVES = 0.9, 0.1  # the shares of changed answers that show a dissociation
PASSES, RANDOM_AT_MOST = 0.9, 0.15  # the shares that show a learned subspace to set a belief


def probe_report(page: Page) -> None:
    """The probes beside their controls, with what --along and --apart add."""
    (_learned if page.options.get("method") == LEARNED else _probe_set)(page)


def _probe_set(page: Page) -> None:
    probe_set = ProbeSet.load(page.run.path)
    scores, meaning = probe_set.scores, probes.meaning_of(page, probe_set)
    name, level = probe_set.source.get("name", "the agent"), chance(probe_set)
    page.title, page.setting = f"Probes: {name}", page.world.briefing
    probes.probe_map(page, probe_set)
    probes.probe_scores(page, probe_set, meaning)
    probes.repeats(page, probe_set)
    page.say(probes.decoding(probe_set))
    if "answer_auroc" in scores:
        page.say(
            f"On the same clips the unedited model says Yes {scores['answer_yes']:.0%} of the "
            f"time, and its margin tracks the label at AUROC {scores['answer_auroc']:.2f} (0.5 is "
            "chance)."
        )
    reader, top = (intervals(probe_set)[score] for score in ("reader", "top_sites"))
    doubt = "That a probe can read the label does not show that the agent uses it."
    if not (readable := direction(reader, level) > 0):
        doubt = "The probes may be at chance only for want of samples. Record more episodes."
        page.warn(doubt)
    elif direction(reader, scores.get("pixels", 0)) <= 0:
        doubt += " Raw pixels do about as well, so it may read what is in view, and no belief."
    elif direction(top, level) <= 0:
        doubt += " It takes many sites, so an edit at the top ones may do nothing."
    page.open_with(
        f"Can a probe read '{probes.label_of(probe_set)}' from inside {name}?",
        f"{yes_or_no(readable)}: one probe over many sites is right on {percent(reader)} of its "
        f"test samples, where {level:.0%} needs no knowledge. {meaning}".strip(),
        doubt,
    )
    if page.options.get("along"):
        _along(page)
    if page.options.get("apart"):
        _apart(page, probe_set)


def _along(page: Page) -> None:
    """When each label becomes decodable."""
    rows = sorted(page.run.rows(ALONG), key=lambda row: -row["steps_before"])
    labels = [page.options["label"], *filter(None, [page.options.get("apart")])]
    if {row["label"] for row in rows} != set(labels):
        page.unfinished = "the steps have yet to be probed"
        return
    curves = {name: [r for r in rows if r["label"] == name and "reader" in r] for name in labels}
    page.summary["along"], accuracies, sentences = curves, {}, []
    for name, probed in curves.items():
        onset = None
        for row in probed:
            onset = (onset or row) if direction(row["reader"], 0.5) > 0 else None
            pixels = row["pixels"]["value"]
            accuracies[name, row["steps_before"]] = percent(row["reader"], control=pixels)
        sentences.append(
            f"'{name}' is read above chance from {onset['steps_before']} steps before the decision."
            if onset
            else f"At the decision, '{name}' is not read clearly above chance."
        )
    page.say(*sentences)
    note = (
        "Each mark is a probe of its own, for the label's value at the decision. A dashed line is "
        "a probe on that step's frame alone: above it, the agent remembers. Early steps come from "
        "the longer episodes only."
    )
    if accuracies:
        chart = charts.curves(accuracies, "steps before the decision", "accuracy", 0.5, True)
        page.figure("along", "When each label can be read", chart, note, lead=True)


def _apart(page: Page, first: ProbeSet) -> None:
    """The second label's probes, and what writing each label changes. It leads the page."""
    names, rows = (page.options["label"], page.options["apart"]), list(page.run.rows(WRITES))
    done = len({row["episode"] for row in rows})
    if done < (planned := page.options["episodes"] // 2 - left_out(page.run)):
        page.expect(done, planned, "episodes are written into")
        return
    second = ProbeSet.load(page.run.path / SECOND)
    decoding = dict(zip(names, map(intervals, (first, second)), strict=True))
    probes.doubt(page, second, names[1])
    titles = {"reader": "all sites", "top_sites": "written sites", "pixels": "control: pixels"}
    note = "Balanced accuracy on held-out layouts, from the same recordings."
    page.table("The two labels' probes", estimates(decoding, ["label"], **titles), note, lead=True)

    plain = {row["episode"]: row["answers"] for row in rows if row["condition"] == "none"}
    table = pd.DataFrame(
        {"edit": row["condition"].partition(" #")[0], "family": row["family"], "asked": asked}
        | {"changed": answer != plain[row["episode"]][asked]}
        | {"right": answer == row["truths"][asked]}
        for row in rows
        for asked, answer in row["answers"].items()
    )
    changes = {
        edit: {
            asked: contrasts.rate(answers, "right" if edit == "none" else "changed")
            for asked, answers in contrasts.groups(edited, "asked").items()
        }
        for edit, edited in contrasts.groups(table, "edit").items()
    }
    if len(right := changes.pop("none")) < 2:
        page.warn(
            f"{page.options['role']} is asked only one question under these settings, so no answer "
            "can be seen to stay as it was. Give the world a setting that adds a second."
        )
    # Each write flips the answer to a question of its own, and nothing else moves.
    shares = pd.DataFrame(changes).map(lambda estimate: estimate["value"])
    flips = shares[[f"write {name}" for name in names]] >= FLIPS
    each_its_own = flips.any().all() and flips.any(axis=1).sum() == len(names)
    apart = bool(each_its_own and (shares > LEAVES).to_numpy().sum() == len(names))
    page.summary["apart"] = {"probes": decoding, "changed": changes, "right": right}
    page.summary["apart"]["dissociated"] = apart
    note = (
        "The share of answers that change, by the label that the question is about. A write puts "
        "the other class's mean into the top sites' probe directions; 'random' makes the same "
        f"change in random directions. The labels count as apart if each write flips {FLIPS:.0%} "
        f"of the answers to a question of its own, and no other cell exceeds {LEAVES:.0%}. With no "
        f"edit the answers are right in {_by_question(right, 'on')}."
    )
    cells = {(e, f"changes '{asked}'"): percent(s) for (e, asked), s in leaves(changes, 2).items()}
    page.table("What each write changes", pivoted(cells, "edit"), note, headline=True, lead=True)
    effects = (
        f"Writing '{name}' changes {_by_question(changes[f'write {name}'], 'of the answers on')}."
        for name in names
    )
    page.open_with(
        f"Does {first.source.get('name', 'the agent')} hold '{names[0]}' and '{names[1]}' apart?",
        f"{yes_or_no(apart)}. {' '.join(effects)}",
        "Each write goes to its own top sites alone, and the labels may mix elsewhere.",
    )


def _by_question(shares: Summary, words: str) -> str:
    return and_([f"{percent(share)} {words} '{asked}'" for asked, share in shares.items()])


def sets_the_belief(figures: Summary) -> bool:
    """Whether an `interchange` works in every cell, and its random controls do little."""
    lowest = min(cell["value"] for cell in figures["interchange"]["follows"])
    return bool(lowest >= PASSES and figures["random"]["changed"]["value"] <= RANDOM_AT_MOST)


def _learned(page: Page) -> None:
    """What a learned subspace does to held-out answers, beside its controls."""
    from interventions.learning import WORKS  # it brings torch with it

    page.require((page.run.path / DISTANCES_FILE).exists())  # it is made last
    margins, subspace = Margins(page.run.rows()), ProbeSet.load(page.run.path)
    figures, source = edits.interchange(page, margins), subspace.source
    distances, follows = (
        read_json(page.run.path / DISTANCES_FILE),
        figures["interchange"]["follows"],
    )
    page.title = f"Learned subspace: {source['name']}"
    page.summary |= {name: distances.get(name) for name in ("size", "distance")}
    _search(page, subspace, WORKS)
    doubt = "A search may wake a path that the agent itself never uses. `relay routing` tests that."
    if len(follows) == 1:
        doubt = (
            "This agent reads no question, so its rule cannot be reversed, and the subspace may "
            "hold a command and not a belief. `relay surgery` has tests that tell them apart."
        )
    elif sets_the_belief(figures):
        page.say(
            "The same edit gives opposite answers under opposite rules, though it was fitted "
            "under one. So it carries a belief that the agent uses, and not an answer."
        )
    if min(subspace.scores["validation"]) < WORKS:
        page.say(f"No place reaches {WORKS:.0%} in every cell on validation, so the best is taken.")
    page.say(f"The subspace has rank {source['rank']}, and lies in {edits.place(subspace)}.")
    page.say(f"With no edit, {span(figures['none']['right'])} of the answers are right.")
    chance_too = f", within the limit of {RANDOM_AT_MOST:.0%}"
    if figures["random"]["changed"]["value"] > RANDOM_AT_MOST:
        chance_too = f", too many for a Yes: the limit is {RANDOM_AT_MOST:.0%}"
    page.setting = page.world.briefing
    page.open_with(
        f"Can we set a belief inside the agent '{source['name']}', so that it acts on it?",
        f"{yes_or_no(sets_the_belief(figures))}. When we edit in the opposite belief, "
        f"{span(follows)} of the held-out answers follow it ({PASSES:.0%} are needed). Random "
        f"edits of the same size change {percent(figures['random']['changed'])} of the answers"
        f"{chance_too}.",
        doubt,
    )
    _shuffles(page, margins)
    if source["token"].startswith("vision"):
        page.say(
            "An edit at a frame's tokens may only repaint the picture, the more so in an early "
            "layer: the agent may act on what it now sees, and hold no belief beyond that."
        )
    if {"size", "distance"} <= distances.keys():
        page.say(
            f"A write moves the state {distances['size']:.0%} as far as twins lie apart. Edited "
            f"states lie {distances['distance']:.2f} times as far from natural ones as unedited "
            "states do (Mahalanobis distance)."
        )
    effect = float(np.abs(margins.of["interchange"] - margins.of["none"]).mean())
    caveats.noise(page, {"interchange": effect}, np.ravel(list(margins.of.values())))


def _shuffles(page: Page, margins: Margins) -> None:
    """Where the write stands among those that were learned on shuffled labels."""
    shares = {name: float(follows_written(edited).mean()) for name, edited in margins.of.items()}
    null = [share for name, share in shares.items() if name.startswith(SHUFFLED)]
    as_good = sum(share >= shares["write"] for share in null)
    page.summary["shuffles"] = {"write": shares["write"], "null": null, "as_good": as_good}
    page.say(
        f"Over all cells, {shares['write']:.0%} of the answers follow a write. Learned on shuffled "
        f"labels, it gets {span(null)}; {as_good} of {len(null)} shuffles did as well."
    )


def _search(page: Page, subspace: ProbeSet, works: float) -> None:
    """Each place that was tried, with its accuracy under each rule."""
    tried, source = subspace.scores["map"], subspace.source
    page.summary |= {"map": tried, "chosen": {n: source[n] for n in ("layer", "token", "rank")}}
    note = (
        f"Interchange accuracy on validation pairs. The latest place with at least {works:.0%} in "
        f"every cell is chosen, or else the best: {edits.place(subspace)}. The test pairs play no "
        "part in this."
    )
    rules, worse = {"usual rule (fitted)": slice(2), "reversed rule": slice(2, 4)}, {}
    for row, rule in product(tried, rules):
        if shares := row["validation"][rules[rule]]:
            tokens = edits.TOKENS.get(row["token"], row["token"])
            worse[tokens, f"{rule}, rank {row['rank']}", row["layer"]] = percent(min(shares))
    if len({row["layer"] for row in tried}) > 1:
        chart = charts.curves(worse, "layer", "interchange accuracy, in the worse wording")
        page.figure("search", "Map of the search", chart, note)
    lines = [
        {"layer": row["layer"], "tokens": row["token"], "rank": row["rank"]}
        | dict(zip(quiz_of(page.run).titles, map(percent, row["validation"]), strict=False))
        for row in tried
    ]
    page.table("All that the search tried", lines, note)
