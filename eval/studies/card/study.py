"""`relay card`: the cross-axis matrix and its controls, into a run folder."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from agents import Agent
from eval.core.folders import open_folder
from eval.core.options import stored
from eval.core.teams import load_team
from eval.core.unused import warn_unused
from eval.core.wording import check_wording
from eval.studies.card.audit import save_audit
from eval.studies.card.axes import Axis
from eval.studies.card.items import case_item
from eval.studies.card.options import CONTROLS, NEED_SITES, Card, preset
from eval.studies.card.scenes import SCENE_AXES, scene_items
from eval.studies.card.stages import Stage
from interventions.recording import sites_of
from interventions.route import traced_sites
from relay_env.chain.cases import Case, cases
from relay_env.errors import InputError, require_int
from relay_runs.folder import Run
from relay_runs.progress import say
from relay_runs.shards import current_shard


def card(options: Card, axes: Sequence[Axis] = (), agent: Agent | None = None) -> Run:
    """Run the benchmark, or resume it. `eval.report.publish` then writes its report.

    Args:
        options: As on the command line; `preset` makes them.
        axes: Your own questions, which join the three of the paper.
        agent: One that is already loaded. `options.agent` then only names it.
    """
    if taken := {axis.name for axis in axes} & set(SCENE_AXES):
        raise InputError(f"the axis name {taken.pop()!r} is taken by the positive control")
    chosen = cases(options.run.seed, options.cases.bases)
    config = {**stored(options), "axes": {axis.name: _described(axis, chosen) for axis in axes}}
    items = [case_item(case, config, axes) for case in chosen]
    wants_scenes = {"positive", "all"} & set(options.controls)
    scenes = scene_items(options.scenes, options.run.seed, options.clevr) if wants_scenes else []
    # The number of frames shapes the clips, whoever is shown them.
    usual = replace(preset(options.preset, options.agent).vlm, frames=options.vlm.frames)
    names = {"agent": options.agent}
    team = {"agent": agent} if agent else load_team(names, options.vlm, options.run, usual)
    asked = (question for item in [*items, *scenes] for question in item.questions.values())
    warnings = check_wording(options.vlm.prompts, asked)
    agent = team["agent"]
    if agent.sites and options.top is not None:
        require_int("top", options.top, 1, len(sites_of(agent, options.kind)))
    if options.heads == "trace":
        traced_sites(agent, options.kind)
    config["controls"] = _controls(options, agent)
    config["split"] = options.split or ("evaluation" if agent.sites else "all")

    with open_folder("card", options.run, config, team, warnings) as run:
        agent = team["agent"]
        _warn_unused(run, options, agent)
        stages = [Stage("cases", agent, run, items, options.run.batch_size)]
        if "positive" in config["controls"]:
            stages.append(Stage("scenes", agent, run, scenes, options.run.batch_size))
        if agent.sites and not current_shard():  # a shard cannot know how much falls to it
            say("Timing a few cases...")
            minutes = sum(stage.seconds_left() for stage in stages) / 60
            say(f"Estimated time left: about {max(1, round(minutes))} min. A stopped run resumes.")
        for stage in stages:
            stage.complete()
        save_audit(run, chosen, items)
    return run


def _controls(options: Card, agent: Agent) -> list[str]:
    """`all` means all that this agent can take; a control that is named must be possible."""
    possible = [name for name in CONTROLS if agent.sites or name not in NEED_SITES]
    if impossible := [name for name in options.controls if name not in (*possible, "all")]:
        raise InputError(
            f"the {impossible[0]} control needs a model, and {options.agent} has no sites"
        )
    return [name for name in possible if name in options.controls or "all" in options.controls]


def _warn_unused(run: Run, options: Card, agent: Agent) -> None:
    warn = partial(warn_unused, run, options, options.defaults())
    if not agent.sites:
        names = "alpha probe_seeds contrast captions kind top scale remove_sigma scenes"
        warn(names, f"on {options.agent}, which has no sites")
        return
    if options.contrast == "state":
        warn("captions", "with --contrast state")
    for name, control in (("scenes", "positive"), ("remove_sigma", "removal")):
        if control not in run.options["controls"]:
            warn(name, f"without --controls {control}")


def _described(axis: Axis, chosen: Sequence[Case]) -> dict[str, Any]:
    """A label function cannot be stored, so a resumed run is held to the labels that it gave."""
    labels = bytes(bool(axis.label(case)) for case in chosen)
    return {
        "text": axis.text,
        "statements": axis.statements,
        "labels": hashlib.sha256(labels).hexdigest()[:16],
    }
