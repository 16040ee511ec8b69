"""The one builder of controls: given a condition with an edit, those that stand beside it.

A control's name is its condition's, with the kind of control as its first word. So `add +10` has
`random +10 #1` and `offset +10`. Its rows have that kind as their field `edit`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from agents import Agent, Condition, Edit, Request
from eval.core.folders import kept
from interventions import Shift, Swap, random_sites, random_swap
from interventions.bridging import margins
from interventions.edits import has_other_sites
from relay_env import InputError
from relay_runs.folder import Run


def random_like(edit: Any, seed: int, sign: float = 1) -> Edit:
    """An edit of the same size at the same sites, in random directions.

    Args:
        edit: A `Shift` or a `Swap`.
        seed: Picks the directions.
        sign: With -1, the control of a shift points the other way.
    """
    if isinstance(edit, Swap):
        return random_swap(edit, seed)
    if not isinstance(edit, Shift):
        raise InputError("only a Shift or a Swap has a random control of its size")
    rng, shifts = np.random.default_rng([seed, 0]), {}
    for site, shift in edit.shifts.items():
        direction = rng.standard_normal(shift.shape[-1])
        length = np.linalg.norm(shift.double().numpy(), axis=-1, keepdims=True)
        shifts[site] = sign * length * direction / np.linalg.norm(direction)
    return Shift(shifts, edit.fitted)


def control(
    condition: Condition, kind: str, edits: Sequence[Edit], draw: int = 0, offset: float = 0
) -> Condition:
    """`condition` with other `edits` or an `offset`, for the same role, tokens and steps."""
    name = " ".join([kind, *condition.name.split()[1:]])
    fields = {**condition.fields, "edit": kind.replace(" ", "_")}
    if draw:
        name, fields["draw"] = f"{name} #{draw}", draw
    return replace(condition, name=name, edits=edits, offset=offset, fields=fields)


def random_control(condition: Condition, seed: int, draw: int = 0) -> Condition:
    """The condition in random directions. Opposite strengths get opposite ones."""
    sign = math.copysign(1, condition.fields.get("alpha", 1))
    edits = [random_like(edit, seed, sign) for edit in condition.edits]
    return control(condition, "random", edits, draw)


def random_controls(conditions: Sequence[Condition], draws: int, seed: int) -> list[Condition]:
    """`draws` random controls of each condition, numbered from 1. `seed` is the run's."""
    return [
        random_control(condition, 1000 * seed + draw, draw + 1)
        for draw in range(draws)
        for condition in conditions
    ]


def site_controls(conditions: Sequence[Condition], kind: str, seed: int) -> list[Condition]:
    """Each addition along probes, at as many other sites. None if there are too few of those."""
    return [
        control(condition, kind, [random_sites(probes, condition.fields["alpha"], seed)])
        for condition in conditions
        if (probes := getattr(condition.edits[0], "fitted", None)) and has_other_sites(probes)
    ]


def offset_controls(
    run: Run,
    agent: Agent,
    conditions: Mapping[str, Condition],
    requests_of: Callable[[Condition], Sequence[Request]],
    file: str = "offsets.json",
) -> list[Condition]:
    """Each edit's mean effect on the margin, as a constant that the edit has to do better than.

    Args:
        conditions: By the key under which `file` keeps the constant.
        requests_of: The validation questions on which a condition's effect is measured.
    """

    def effect(condition: Condition) -> float:
        edits = [Shift({}), *condition.edits]
        plain, edited = margins(agent, requests_of(condition), edits, condition.tokens)
        return float((edited - plain).mean())

    def measure() -> dict[str, Any]:
        return {"offsets": {key: effect(condition) for key, condition in conditions.items()}}

    offsets = kept(run, "Measuring the offsets", file, measure)["offsets"]
    return [control(conditions[key], "offset", (), offset=offsets[key]) for key in conditions]
