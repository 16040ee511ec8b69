"""The conditions of a steering run: each strength with both signs, beside its controls."""

from collections.abc import Mapping
from functools import cache
from itertools import islice
from typing import Any

import interventions
from agents import NO_EDIT, Agent, Condition, Edit, Request
from agents.protocol import abilities_of
from eval.core.conditions import offset_controls, random_controls, site_controls
from eval.core.episodes import episodes_of, world_of
from eval.core.methods.options import SteerOptions
from eval.core.methods.probing import Axes
from eval.core.noise import measure_noise, under
from interventions import Bridge, bridging
from interventions.bridging import calibration_requests
from interventions.recording import moments
from probes import ProbeSet
from relay_runs.folder import Run
from relay_runs.progress import progress
from relay_runs.work import produce


def margin_fault(run: Run, agent: Agent) -> str | None:
    """Why pushing the answer's margin, which is that of the last option, would mean nothing."""
    if not abilities_of(agent).margins:
        return "the agent's answers have no margin"
    [episode], labels = episodes_of(run.options, 1), world_of(run.options).labels
    for moment in islice(moments(agent, episode, run.options["role"], None), 1):
        if (label := labels.get(moment.request.question.label)) and len(label.options) > 2:
            return "the answer is one of several options, and none of them is a Yes"
    return None


def conditions_of(
    run: Run, agent: Agent, probes: ProbeSet | Axes, options: SteerOptions
) -> list[Condition]:
    """No edit, then each axis's edits and controls. It also measures the run's noise floor."""
    role, seed = run.options["role"], run.options["seed"]

    def edited(kind: str, axis: str | None, alpha: float, edit: Edit) -> Condition:
        strength = f"{alpha:+g}" if kind == "add" else f"{alpha:g}"
        name = " ".join(filter(None, (kind, axis, strength)))
        fields = {"edit": kind, **({"axis": axis} if axis else {}), "alpha": alpha}
        return Condition(
            name, [edit], role=role, tokens=options.tokens, fields=fields, **options.when
        )

    @cache
    def requests() -> list[Request]:
        episodes = episodes_of(run.options, options.validation_episodes, "validation")
        return calibration_requests(agent, episodes, role)

    conditions = [NO_EDIT]
    for axis, along in ({None: probes} if isinstance(probes, ProbeSet) else probes).items():
        added = {
            f"{alpha:+g}": edited("add", axis, alpha, interventions.add(along, alpha))
            for size in sorted(set(map(abs, options.alpha)) - {0})
            for alpha in (-size, size)
        }
        conditions += added.values()
        conditions += random_controls([*added.values()], options.random, seed)
        conditions += site_controls([*added.values()], "other sites", 1000 * seed)
        if not margin_fault(run, agent):
            file = "-".join(filter(None, ("offsets", axis))) + ".json"
            conditions += offset_controls(run, agent, added, lambda _: requests(), file)
        conditions += [
            edited("remove", axis, strength, interventions.remove(along, strength))
            for strength in dict.fromkeys(options.remove)
        ]
    measure_noise(run, agent, lambda: under(requests(), conditions))
    return conditions


def tuned_bridge(
    run: Run, team: Mapping[str, Agent], probes: ProbeSet, options: SteerOptions, batch_size: int
) -> Bridge:
    file, role = run.path / bridging.FILE_NAME, run.options["role"]

    def tune(_: object) -> None:
        episodes = episodes_of(run.options, options.validation_episodes, "validation")
        with progress("Trying the bridge's thresholds", len(episodes)) as advance:
            where: dict[str, Any] = {"role": role, "partners": team, "advance": advance}
            size = min(batch_size, max(2, len(episodes) // 10))  # so that progress shows
            interventions.bridge(team[role], probes, episodes, batch_size=size, **where).save(file)

    produce(run, "Tuning the bridge", {file: None}, tune)
    return Bridge.load(file, probes)
