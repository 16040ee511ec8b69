"""The report of `relay routing`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from eval.core.episodes import world_of
from eval.core.methods import verdict
from eval.core.methods.verdict import CONTRASTS, NEGLIGIBLE, Margins, contrast, summarise
from eval.core.teams import agent_name
from eval.report.caveats import noise_of, noise_report
from eval.report.figures import COLOURS, MARKERS, new_figure, saved
from eval.report.probes import probe_report
from eval.studies.routing.behaviour_report import behaviour_report
from probes import ProbeSet
from relay_env.pairs import CELLS, Quiz
from relay_runs.cells import Number, percent, points, signed
from relay_runs.folder import NoResultsError, Run
from relay_runs.report import Media, Report, Table

Summary = Mapping[str, Any]

_CONTRASTS = {"yes_bias": "Yes bias", "action_push": "action push", "routing": "routing"}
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


def logits(estimate: Any) -> Number:
    return signed(estimate, 3 if abs(estimate["value"] or 0) < 0.1 else 2)


def routing_report(run: Run) -> Report:
    if run.options.get("behavioural"):
        return behaviour_report(run)
    margins, options = Margins(run.rows()), run.options
    if not margins.rows:
        raise NoResultsError(run)
    summary = summarise(margins, (noise_of(run) or {}).get("effect", 0.0))
    report = Report(
        f"relay routing: {agent_name(run)} as {options['role']}",
        _findings(summary),
        [
            *verdict_blocks(summary, run.path),
            _cells(summary, world_of(options).questions(options["role"])),
        ],
        summary,
    )
    if summary["pairs"] < options["pairs"]:
        report.unfinished = f"{summary['pairs']} of {options['pairs']} pairs"
    report.setting = (
        f"{world_of(options).briefing} The test patches the belief of one clip into its twin, and "
        "asks in two wordings under two rules whether the answer follows."
    )
    report.open_with(
        f"Does {agent_name(run)} act on the belief that can be read from it?",
        f"Verdict: {summary['verdict']}. {meaning(summary)}",
    )
    if (layers := Margins(run.rows("layers"))).rows:
        summary["layers"] = {
            name: layers.contrasts(layers.effect(name)) for name in layers.of if name != "none"
        }
        note = (
            "One layer's whole state is taken from the other clip, under the same question. Where "
            "a line meets its dashed level, all of that effect of the clip passes there. "
            f"{len(layers.families)} pairs, with 95% intervals."
        )
        figure = saved(_map(summary["layers"], layers), run.path, "layers")
        report.blocks.append(Media("Where the effect passes", figure, note))
    effects = {name: float(abs(margins.effect(name)).mean()) for name in ("patch", "push")}
    report.extend(noise_report(run, effects, margins.of["none"]))
    if (probes := ProbeSet.load(run.path)).learned:
        place = {name: probes.source[name] for name in ("layer", "token", "rank")}
        summary["subspace"] = place
        report.findings.append(
            "The patch is in a learned subspace of rank {rank}, at layer {layer} ({token} tokens). "
            "It counts as routed only if T is above 0 too.".format_map(place)
        )
    else:
        report.extend(replace(probe_report(run, headline=False), findings=[]))
    return report


def _findings(summary: Summary) -> list[str]:
    gap = (
        f" The CARD paper's gap-shift M is {points(summary['gap_shift'], 0)} points; it is 0 for "
        "an answer that is stuck, and large for a direction that only means Yes."
    ) * bool(summary["gap_shift"])
    return [
        f"The patched probes read the belief on {percent(summary['decoding'])} of the held-out "
        f"clips. Unsteered, the margin tells the two clips apart at AUROC {summary['auroc']:.2f}, "
        f"and the answer is Yes on {summary['yes']:.0%} of them.{gap}",
    ]


def meaning(summary: Summary, clip: str = "clip") -> str:
    """The verdict in plain words. `clip` is the word for what differs between twins."""
    r, t = logits(summary["patch"]["routing"]), logits(summary["swap"]["routing"])
    checks, name = summary["checks"], summary["verdict"]
    if name == verdict.ROUTED:
        text = (
            "Moving the belief at the probed sites moves the answer as the wording and the rule "
            f"demand, by R = {r} logits, and more than any random subspace does. Swapping the "
            f"whole {clip} gives T = {t}."
        )
        if checks["swap_above_zero"]:
            text += f" These directions carry {percent(summary['share'])} of that."
        small = summary["patch"]["routing"]["value"] < NEGLIGIBLE
        return text + (" The effect is real but small: it will seldom change an action." * small)
    if name == verdict.UNUSED:
        return (
            f"The belief can be read from the agent, yet swapping the whole {clip} moves its "
            f"answer by less than {NEGLIGIBLE} logits under every wording and rule."
        )
    if name == verdict.ELSEWHERE:
        return (
            f"The agent acts on what it saw (T = {t} logits), but under a tenth of that passes "
            f"through the probed directions (R = {r})."
        )
    if checks["swap_negligible"]:
        return f"The {clip} hardly moves the answer, but the belief is not decodable either."
    if not checks["swap_above_zero"]:
        return (
            f"The {clip} may move the answer, but not as the wording and the rule demand "
            f"(T = {t} logits). So a belief cannot be told from a habit of answering."
        )
    if checks["routing_above_zero"] and not checks.get("natural", True):
        return (
            f"The agent acts on what it saw (T = {t} logits), and the learned subspace gives R = "
            f"{r}. But the clips' whole difference at those sites gives only "
            f"{logits(summary['whole_difference'])}, so the search may have woken a path that the "
            "agent itself never uses."
        )
    if checks["routing_above_zero"] and not checks["holds_both_ways"]:
        return (
            f"The agent acts on what it saw (T = {t} logits), and R = {r}. But most of R goes once "
            "the opposite shift is averaged in, so the probed directions may hold a plan or an "
            "answer that was made from the belief, and not the belief."
        )
    reason = (
        "the probed directions may carry a part of it"
        if checks["controls_move"]
        else "a positive control failed, so a null result at these sites means little"
    )
    return f"The agent acts on what it saw (T = {t} logits). R = {r} does not decide: {reason}."


def verdict_blocks(summary: Summary, folder: Path, clip: str = "clip") -> list[Table | Media]:
    """The figure against chance, the contrasts and the checks. `clip` is as for `meaning`."""
    note = (
        "Dots are T and R, and their lines 95% intervals. Each tick is R for a patch of the same "
        "size in a random subspace. A routed belief lies to the right of every tick."
    )
    figure = Media("Against chance", saved(_chance(summary, clip), folder, "chance"), note)
    return [figure, _contrasts(summary, clip), _checks(summary)]


def _contrasts(summary: Summary, clip: str) -> Table:
    titles = {**_CONTRASTS, "routing": "routing (R and T)"}
    rows: list[list[Any]] = [
        [title, logits(summary["patch"][name]), logits(summary["swap"][name])]
        for name, title in titles.items()
    ]
    randoms = summary["random"]
    others = {
        "R with the opposite shift averaged in": logits(summary["both_ways"]),
        f"largest size of R in {len(randoms)} random subspaces": signed(max(map(abs, randoms)), 3),
        "control: routing with every site swapped": logits(summary["every_site"]),
        "control: a push as long as the patch, toward Yes": logits(summary["push"]),
    }
    if "whole_difference" in summary:
        others["R of the clips' whole difference at these sites"] = logits(
            summary["whole_difference"]
        )
    rows += [[title, cell, None] for title, cell in others.items()]
    note = (
        "Change in logit(Yes) - logit(No) toward belief = true, with 95% intervals over "
        f"{summary['pairs']} pairs."
    )
    columns = ("contrast", "belief patched", f"{clip} swapped")
    return Table("What moves the answer", columns, rows, note, headline=True)


def _checks(summary: Summary) -> Table:
    rows = [
        [needed, text, "yes" if summary["checks"][name] else "no"]
        for name, (text, needed) in _CHECKS.items()
        if name in summary["checks"]
    ]
    note = "The first verdict whose conditions all hold is given; otherwise it is inconclusive."
    return Table("How the verdict was reached", ("verdict", "condition", "holds"), rows, note)


def _cells(summary: Summary, quiz: Quiz) -> Table:
    cells = zip(quiz.cells, CELLS, summary["patch_by_cell"], summary["swap_by_cell"], strict=True)
    rows = [
        [question.text, "usual" if rule > 0 else "reversed", logits(patch), logits(swap)]
        for question, (_, rule), patch, swap in cells
    ]
    note = "An agent that acts on the belief moves up, down, down, up."
    return Table("By question", ("wording", "rule", "belief patched", "clip swapped"), rows, note)


def _chance(summary: Summary, clip: str) -> Figure:
    figure = new_figure(7, 2.2)
    axes = figure.subplots()
    axes.axvline(0, color="0.7", linewidth=1)
    axes.plot(summary["random"], np.zeros(len(summary["random"])), "|", color="0.3", markersize=16)
    for y, routing in enumerate((summary[part]["routing"] for part in ("patch", "swap")), 1):
        axes.hlines(y, routing["low"] or 0, routing["high"] or 0, color=COLOURS[y - 1])
        axes.plot(routing["value"], y, "o", color=COLOURS[y - 1])
    axes.set_yticks(range(3), ["random subspaces", "belief patched (R)", f"{clip} swapped (T)"])
    axes.set(ylim=(-0.6, 2.6), xlabel="how far the answer follows (logits)")
    return figure


def _map(found: Summary, layers: Margins) -> Figure:
    places = {tuple(layers.fields(name)[["tokens", "layer"]]): own for name, own in found.items()}
    kinds = list(dict.fromkeys(tokens for tokens, _ in places))
    figure = new_figure(1.5 + 4 * len(kinds), 3.6)
    panels = figure.subplots(1, len(kinds), sharey=True, squeeze=False)[0]
    for axes, tokens in zip(panels, kinds, strict=True):
        x = [int(layer) for at, layer in places if at == tokens]
        for k, name in enumerate(CONTRASTS):
            line = [places[tokens, layer][name] for layer in x]
            value, low, high = (
                np.array([e[f] for e in line], float) for f in ("value", "low", "high")
            )
            label = _CONTRASTS[name] if axes is panels[0] else None
            axes.plot(x, value, marker=MARKERS[k], color=COLOURS[k], label=label)
            axes.fill_between(x, low, high, color=COLOURS[k], alpha=0.2, linewidth=0)
            axes.axhline(
                contrast(layers.swap(), name).mean(), color=COLOURS[k], linestyle="--", linewidth=1
            )
        title = {"last": "last token" if len(kinds) > 1 else "state", "vision": "vision tokens"}
        axes.set(title=title[tokens], xlabel="layer", xticks=x)
    panels[0].set_ylabel("change toward belief = true (logits)")
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    return figure
