"""The reports of `relay routing` and `relay validate`."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from eval.core import statistics
from eval.core.cases import quiz_of
from eval.core.methods import behaviour
from eval.core.methods.verdict import ROUTED, VERDICTS, Margins, above, contrast
from eval.core.splits import left_out
from eval.core.twins import COIN
from eval.report import caveats, charts, probes, verdict
from eval.report.page import Page
from eval.report.tables import cells, estimates
from eval.report.words import listed
from eval.studies.routing import validation
from eval.studies.routing.planted import TEMPTING, WIRINGS
from probes import ProbeSet
from relay_env.chain.story import TERMS as CHAIN_TERMS
from relay_env.pairs import CELLS
from relay_runs.cells import number, percent, points, signed
from relay_runs.folder import Row
from relay_runs.report import Line

_BEHAVIOUR_TERMS = {
    "verdict": f"This half's conclusion. It is '{behaviour.USED}', '{behaviour.ONLY_STATED}', or "
    "inconclusive.",
    "T": "How far swapping the clip for its twin moves the answer, in the direction that the "
    "question and the rule demand.",
}
_RULES = {
    "routed": "the verdict",
    "one_way": "without the opposite shift",
    "unguarded": "without the checks on a learned subspace",
    "m_above_zero": "M above 0",
}


def routing_report(page: Page) -> None:
    """The whole test, or for an agent with no sites its behavioural half."""
    page.title += f": {page.agent} as {page.options['role']}"
    (_behaviour if page.options.get("behavioural") else _patches)(page)
    page.expect(page.summary["pairs"], page.options["pairs"] - left_out(page.run), "pairs")


def _by_question(page: Page, **columns: Sequence[Any]) -> list[Line]:
    """A line for each of the test's four questions, with its cell of each of the `columns`."""
    return [
        {"question": question.text, "rule": "usual" if rule > 0 else "reversed"}
        | {title: column[k] for title, column in columns.items()}
        for k, (question, (_, rule)) in enumerate(zip(quiz_of(page.run).cells, CELLS, strict=True))
    ]


def _patches(page: Page) -> None:
    margins = Margins(page.run.rows())
    page.require(margins.rows)
    summary = page.summary = verdict.patch_verdict(page, margins)
    page.setting = (
        f"{page.world.briefing} The test patches the belief of one clip into its twin, and asks in "
        "two wordings under two rules whether the answer follows."
    )
    question = f"Does {page.agent} hold a belief that probes can read, and act on it?"
    page.open_with(question, *verdict.answer(summary, verdict.patch_meaning(summary)))
    page.say(
        f"The patched probes read the belief on {percent(summary['decoding'])} of the held-out "
        f"clips. Unsteered, the margin tells the two clips apart at AUROC {summary['auroc']:.2f}, "
        f"and the answer is Yes on {summary['yes']:.0%} of them."
    )
    if summary["gap_shift"]:
        page.say(
            f"The CARD paper's gap-shift M is {points(summary['gap_shift'], 0)} points; it is 0 "
            "for an answer that is stuck, and large for a direction that only means Yes."
        )
    parts = {"belief patched": "patch_by_cell", "clip swapped": "swap_by_cell"}
    lines = _by_question(page, **{t: [*map(verdict.logits, summary[p])] for t, p in parts.items()})
    page.table("By question", lines, "An agent that acts on the belief moves up, down, down, up.")
    if (layers := Margins(page.run.rows("layers"))).rows:
        _layers(page, layers)
    if (probe_set := ProbeSet.load(page.run.path)).learned:
        summary["subspace"] = {name: probe_set.source[name] for name in ("layer", "token", "rank")}
        page.say(
            "The patch is in a learned subspace of rank {rank}, at layer {layer} ({token} tokens). "
            "It counts as routed only if T is above 0 too.".format_map(probe_set.source)
        )
    else:
        probes.probe_set(
            page, probe_set, probes.meaning_of(page, probe_set), remedy="Use more pairs"
        )
    effects = {name: float(abs(margins.effect(name)).mean()) for name in ("patch", "push")}
    caveats.noise(page, effects, margins.of["none"])


def _layers(page: Page, layers: Margins) -> None:
    effects = {name: layers.contrasts(layers.effect(name)) for name in layers.of if name != "none"}
    page.summary["layers"], marks = effects, {}
    kinds = {layers.fields(name)["tokens"] for name in effects}
    titles = {"last": "last token" if len(kinds) > 1 else "state", "vision": "vision tokens"}
    for name, effect in effects.items():
        tokens, layer = layers.fields(name)[["tokens", "layer"]]
        for kind, title in verdict.CONTRASTS.items():
            whole = contrast(layers.swap(), kind).mean()
            marks[titles[tokens], title, int(layer)] = number(effect[kind], control=whole)
    note = (
        "One layer's whole state is taken from the other clip, under the same question. Where a "
        "line meets its dashed level, all of that effect of the clip passes there. "
        f"{len(layers.families)} pairs."
    )
    chart = charts.curves(marks, "layer", "change toward belief = true (logits)")
    page.figure("layers", "Where the effect passes", chart, note)


def _behaviour(page: Page) -> None:
    rows, quiz = page.require(list(page.run.rows())), quiz_of(page.run)
    summary = page.summary = behaviour.summarise(rows)
    belief, *actions = accuracies = summary["twin_accuracy"].values()
    page.terms = _BEHAVIOUR_TERMS
    page.setting = (
        f"{page.world.briefing} The test shows both clips of a pair, and asks in two wordings "
        "under two rules whether the answer follows the clip."
    )
    answer = f"Verdict: {summary['verdict']}. {verdict.behaviour_meaning(summary)}"
    page.open_with(f"Does {page.agent} act on what it has seen?", *verdict.answer(summary, answer))
    verdict.twin_accuracies(page, dict(zip(["belief", *quiz.titles], accuracies, strict=True)))
    page.say(
        f"Twin accuracy is {percent(belief)} for the belief and {percent(actions[0])} for the "
        f"action as it is asked in play; a coin scores {COIN:.0%}. In "
        f"{percent(summary['stated_not_acted'])} of the pairs the belief is right and that action "
        "is not."
    )
    consequence = "Each counts as not right, and T leaves out its pair."
    summary["unanswered"] = caveats.unanswered(page, rows, consequence)
    columns = {
        "twin accuracy": list(map(percent, actions)),
        "change in Yes (points)": [points(cell, 0) for cell in summary["answer_swap"]["cells"]],
    }
    if summary["graded"]:
        columns["change in margin"] = list(map(signed, summary["swap"]["cells"]))
    note = (
        f"{summary['pairs']} pairs. A change is from the unseen clip to the "
        "seen one. An agent that acts on the belief moves up, down, down, up, and T is the mean "
        "of the four with those signs."
    )
    stated = {"question": quiz.belief.text, "rule": None, "twin accuracy": percent(belief)}
    page.table("By question", [stated, *_by_question(page, **columns)], note, headline=True)


def validation_report(page: Page) -> None:
    """How often the test, and the paper's M, call agents of each wiring routed."""
    rows = page.require(list(page.run.rows()))

    def among(names: Any, routed: bool) -> list[Row]:
        alike = {name for name in names if (name in validation.ROUTED) == routed}
        return [row for row in rows if row["wiring"] in alike]

    wirings = page.summary["wirings"] = {
        name: _verdicts([row for row in rows if row["wiring"] == name])
        for name in dict.fromkeys(row["wiring"] for row in rows)
    }
    page.title, page.terms = f"{page.title}: the routing test on known wirings", {**CHAIN_TERMS}
    right, wrong = (
        [row["verdict"] == ROUTED for row in among(wirings, routed)] for routed in (True, False)
    )
    page.open_with(
        "Does the routing test give the right verdict on agents whose wiring is known?",
        f"{'Yes' if all(right) and not any(wrong) else 'Not always'}. {len(right)} agents were "
        f"wired to act on the belief that probes read, and the test finds {sum(right)} of them. "
        f"{len(wrong)} were wired otherwise, and it wrongly flags {sum(wrong)}.",
        "These agents were built for the test. A real model may be wired like none of them.",
    )
    groups = {
        group: {"routed": _verdicts(routed), "not_routed": _verdicts(others)}
        for group, names in (("planted", WIRINGS | TEMPTING), ("trained", validation.TRAINED))
        if (routed := among(names, True)) and (others := among(names, False))
    }
    page.summary |= groups
    tests = ("routed", "m_above_zero")
    shares = {(_RULES[test], n): percent(wirings[n][test]) for test in tests for n in wirings}
    note = (
        "How often each test calls agents of a wiring routed. A sound test is "
        f"at 100% for {listed([name for name in wirings if name in validation.ROUTED], 20)}, and "
        "at 0% for the others. The last table says what each wiring is."
    )
    chart = charts.dots(shares, "share of agents")
    page.figure("validation", "The verdict beside the paper's M", chart, note)
    lines = [
        {"wiring": name, **dict.fromkeys(VERDICTS, 0), **figures["verdicts"]}
        | {"mean M": points(figures["m"], 0), **cells(figures, m_above_zero=_RULES["m_above_zero"])}
        for name, figures in wirings.items()
    ]
    note = (
        "Counts of agents. 'M above 0' is the share whose interval of M lies above 0. The recall "
        "world has no FB layouts, and so no M."
    )
    page.table("Verdicts by wiring", lines, note, headline=True)
    lines = estimates(groups, ["agents", "in truth"], **_RULES)
    page.table("What each rule would call routed", lines, "Shares of agents.")
    page.table("The wirings", [{"wiring": n, "what it is": validation.ABOUT[n]} for n in wirings])


def _verdicts(rows: Sequence[Row]) -> dict[str, Any]:
    """The verdicts on these agents, and the share that each rule would call routed."""
    shifts = [row["gap_shift"] for row in rows if row["gap_shift"]]
    one_way = [
        row["checks"]["routing_above_zero"] and row["checks"]["beats_random"] for row in rows
    ]
    called = {
        "routed": [row["verdict"] == ROUTED for row in rows],
        "one_way": one_way,
        "unguarded": [
            a and row["checks"]["holds_both_ways"] for a, row in zip(one_way, rows, strict=True)
        ],
        "m_above_zero": list(map(above, shifts)),
    }
    return {
        "verdicts": dict(Counter(row["verdict"] for row in rows)),
        **{rule: statistics.rate(flags, range(len(flags))) for rule, flags in called.items()},
        "m": float(np.mean([shift["value"] for shift in shifts])) if shifts else None,
    }
