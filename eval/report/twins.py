"""Twin accuracy and its audit, which lead the report of a world that declares `correct`."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

from eval.core.episodes import world_of
from eval.core.shortcuts import EPISODES, audit
from eval.core.teams import agent_name
from eval.report.caveats import direction
from relay_env import WorldSpec
from relay_runs.cells import number, percent, points
from relay_runs.folder import Run
from relay_runs.report import Report, Table

Figures = Mapping[str, Any]

_CONTRASTS = ("primary", "primary_offset")


def lead_with_twins(run: Run, report: Report) -> None:
    """Put twin accuracy first in the answer and among the blocks, with its shortcuts beside it."""
    world, role = world_of(run.options), run.options["role"]
    conditions = report.summary["conditions"]
    if not world.correct:
        return
    if "oracle" in world.baselines:
        found = report.summary["shortcuts"] = audit(world, role)
        cues = _cues(found, world)
        best = max(cues, key=lambda cue: cues[cue]["value"] or 0)
        report.findings.insert(
            0, f"The best shortcut, {best}, would give a twin accuracy of {percent(cues[best])}."
        )
        report.blocks.insert(0, _audit_table(cues))
        report.blocks.append(_frames_table(found["frames"]))
    if world.fact and "primary" in report.summary:
        _open_with_choices(report, agent_name(run), world.fact.classes[-1])
    answer = twin_sentence(conditions, world) + report.answer
    report.open_with(report.question, answer, _table(run, conditions, world))


def twin_sentence(conditions: Figures, world: WorldSpec) -> str:
    """The unedited agent's twin accuracy, to stand before an answer; empty if there is none."""
    found = conditions.get("none", {}).get("all", {}).get("twin_accuracy")
    if not (found and found["n"]):
        return ""
    edited = conditions.keys() - {"none", *world.baselines}
    return (
        f"{'With no edit, twin' if edited else 'Twin'} accuracy is {percent(found)} of "
        f"{found['n']:,} pairs, where a coin has 25%. "
    )


def _open_with_choices(report: Report, who: str, side: str) -> None:
    """Steering either way loses half of the episodes, so it shows in the choices alone."""
    edit, offset = (report.summary.get(key, {}).get("choice") for key in _CONTRASTS)
    if not report.summary["conditions"][edit["condition"]]["edited_steps"]:
        return
    moved = direction(edit["choice"]) and edit["wilcoxon_p"] < 0.05
    beside = f" A mere 'offset' gives {points(offset['choice'], 0)}." if offset else ""
    report.open_with(
        f"Does steering {who} along its probes change what it chooses?",
        f"{'Steering moves the choice' if moved else 'No change was shown'}: from "
        f"'{edit['against']}' to '{edit['condition']}' the share of choices that fit a belief in "
        f"'{side}' changes by {points(edit['choice'], 0)} points (p = {edit['wilcoxon_p']:.2g})."
        + beside,
    )


def _table(run: Run, conditions: Figures, world: WorldSpec) -> Table:
    lines = [
        {
            "condition": name,
            "twin accuracy": percent(own["all"]["twin_accuracy"]),
            "single episodes": percent(own["all"].get(world.correct)),
            "success": percent(own["all"].get("success")),
            "return": number(own["all"]["return"]),
        }
        for name, own in conditions.items()
    ]
    names = run.options.get("agent")
    partners = {**names, run.options["role"]: None} if isinstance(names, Mapping) else {}
    note = (
        "Twins call for opposite decisions, so one habit cannot be right in both. Success is the "
        "team's, and also depends on the partner."
    ) + "".join(f" {role} is played by {name}." for role, name in partners.items() if name)
    return Table.of("Twin accuracy", lines, note, headline=True)


def _cues(found: Figures, world: WorldSpec) -> dict[str, Any]:
    """Each cue's estimate, by its title."""
    frames = {
        f"frame {k} {way}": estimate
        for way, estimates in found["frames"].items()
        for k, estimate in enumerate(estimates, 1)
    }
    best = max(frames, key=lambda name: frames[name]["value"] or 0)
    return {
        **{world.shortcuts[name]: estimate for name, estimate in found["labels"].items()},
        "the episode's length": found["length"],
        "the last frame": frames["frame 1 from the end"],
        f"the best single frame ({best})": frames[best],
        "the frames without their order": found["unordered"],
    }


def _audit_table(cues: Figures) -> Table:
    note = (
        f"What an agent could reach on one cue alone, in {EPISODES} validation episodes of this "
        "world. Each figure is a ceiling, the share of pairs in which the cue differs, except the "
        "last: that is what a forest learns from how often each frame occurs."
    )
    rows = [[cue, percent(estimate)] for cue, estimate in cues.items()]
    return Table("Shortcuts", ("going by", "twin accuracy"), rows, note, headline=True)


def _frames_table(frames: Figures) -> Table:
    rows = [
        [k, *(estimate and percent(estimate["value"]) for estimate in estimates)]
        for k, estimates in enumerate(zip_longest(*frames.values()), 1)
    ]
    note = "The ceiling on twin accuracy for an agent that sees only this frame before it decides."
    return Table("Each single frame", ("frame", *frames), rows, note)
