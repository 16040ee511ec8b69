"""The conditions of a steering run: each strength with both signs, beside its controls."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any

from agents import NO_EDIT, Agent, Condition, Request
from agents.protocol import abilities_of
from eval.core.conditions import conditions_along
from eval.core.episodes import episodes_of, world_of
from eval.core.folders import kept
from eval.core.noise import measure_noise, under
from eval.studies.steering.axes import Axes
from eval.studies.steering.options import SteerOptions
from interventions import Shift
from interventions.bridging import calibration_requests, margins
from interventions.recording import moments
from probes import ProbeSet
from relay_runs.folder import Run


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
    role = run.options["role"]

    @cache
    def requests() -> list[Request]:
        episodes = episodes_of(run.options, options.validation_episodes, "validation")
        return calibration_requests(agent, episodes, role)

    found = [NO_EDIT]
    for axis, own in ({None: probes} if isinstance(probes, ProbeSet) else probes).items():
        edits, removals = _along(own, axis, options, role, 1000 * run.options["seed"])
        offsets = [] if margin_fault(run, agent) else _offsets(run, agent, edits, requests, axis)
        found += [*edits, *offsets, *removals]
    measure_noise(run, agent, lambda: under(requests(), found))
    return found


def _along(
    probes: ProbeSet, axis: str | None, options: SteerOptions, role: str, seed: int
) -> tuple[list[Condition], list[Condition]]:
    """The additions with their controls, and the removals."""

    def along(edit: str, strengths: Iterable[float], tail: str, draw: int = 0) -> list[Condition]:
        return conditions_along(
            probes,
            edit,
            strengths,
            edit.replace("_", " ") + " {axis}" * bool(axis) + tail,
            seed=seed + max(0, draw - 1),
            fields={name: value for name, value in (("axis", axis), ("draw", draw)) if value},
            role=role,
            tokens=options.tokens,
            steps=options.window(),
            event=options.event,
        )

    alphas = [
        sign * size for size in sorted(set(map(abs, options.alpha)) - {0}) for sign in (-1, 1)
    ]
    found = along("add", alphas, " {alpha:+g}")
    for draw in range(1, options.random + 1):
        found += along("random", alphas, " {alpha:+g} #{draw}", draw)
    found += along("other_sites", alphas, " {alpha:+g}")
    return found, along("remove", dict.fromkeys(options.remove), " {alpha:g}")


def _offsets(
    run: Run,
    agent: Agent,
    conditions: Sequence[Condition],
    requests: Callable[[], list[Request]],
    axis: str | None,
) -> list[Condition]:
    """Each edit's mean effect on the margin, as the constant that it has to do better than."""
    added = {f"{own.fields['alpha']:+g}": own for own in conditions if own.fields["edit"] == "add"}

    def measure() -> dict[str, Any]:
        edits = [Shift({}), *(condition.edits[0] for condition in added.values())]
        found = margins(agent, requests(), edits, conditions[0].tokens if conditions else "last")
        return {"offsets": dict(zip(added, (found[1:] - found[0]).mean(1).tolist(), strict=True))}

    file = "-".join(filter(None, ("offsets", axis))) + ".json"
    offsets = kept(run, "Measuring the offsets", file, measure)["offsets"]
    return [
        replace(
            condition,
            name=" ".join(filter(None, ("offset", axis, alpha))),
            edits=(),
            offset=offsets[alpha],
            fields={**condition.fields, "edit": "offset"},
        )
        for alpha, condition in added.items()
    ]
