"""The conditions of a steering run: each strength with both signs, beside its controls."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from agents import NO_EDIT, Agent, Condition
from agents.protocol import abilities_of
from eval.setup.conditions import conditions_along
from eval.setup.episodes import episodes_of
from eval.setup.folders import kept
from interventions import Shift
from interventions.bridging import calibration_requests, margins
from probes import ProbeSet
from relay_env.errors import InputError, require_int
from relay_runs.folder import Run


@dataclass(frozen=True)
class SteerOptions:
    alpha: tuple[float, ...] = (10.0,)
    """Strengths of the edit, in standard deviations. Each is run with both signs."""
    random: int = 3
    """How many random directions stand beside each strength."""
    remove: tuple[float, ...] = (1.0,)
    """Strengths of projection removal."""
    bridge: bool = True
    """Also run the bridge, which acts on the probe's reading."""
    validation_episodes: int = 40
    """Episodes, apart from all others, on which the bridge and the logit offset are tuned."""
    tokens: Literal["last", "vision_end", "vision_end+last", "vision", "all"] = "last"
    """Where the edits apply. The bridge always works at the last token."""
    steps: str | None = None
    """Edit only on steps START:STOP, counted from 0, such as 5:20 or 10:."""
    event: str | None = None
    """Edit only while this label is true."""

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, (*self.alpha, *self.remove))):
            raise InputError("--alpha and --remove take finite numbers")
        require_int("random", self.random, 0, 1000)
        require_int("validation_episodes", self.validation_episodes, 1)
        self.window()

    def window(self) -> range | None:
        if self.steps is None:
            return None
        match = re.fullmatch(r"([0-9]*):([0-9]*)", self.steps)
        if not match or not (window := range(int(match[1] or 0), int(match[2] or 2**31))):
            raise InputError(
                f"--steps must be START:STOP with START below STOP, not {self.steps!r}"
            )
        return window


def conditions_of(
    run: Run, agent: Agent, probes: ProbeSet, options: SteerOptions
) -> list[Condition]:
    where: dict[str, Any] = {"role": run.options["role"], "tokens": options.tokens}
    where |= {"steps": options.window(), "event": options.event}
    along: Callable[..., list[Condition]] = partial(conditions_along, probes, **where)
    sizes, seed = sorted(set(map(abs, options.alpha)) - {0}), 1000 * run.options["seed"]
    alphas = [sign * size for size in sizes for sign in (-1, 1)]
    added = along("add", alphas, "add {alpha:+g}")
    found = [NO_EDIT, *added]
    for draw in range(options.random):
        name, fields = "random {alpha:+g} #{draw}", {"draw": draw + 1}
        found += along("random", alphas, name, seed=seed + draw, fields=fields)
    found += along("other_sites", alphas, "other sites {alpha:+g}", seed=seed)
    if abilities_of(agent).margins:
        found += _offsets(run, agent, added, options)
    return found + along("remove", dict.fromkeys(options.remove), "remove {alpha:g}")


def _offsets(
    run: Run, agent: Agent, added: Sequence[Condition], options: SteerOptions
) -> list[Condition]:
    """Each edit's mean effect on the margin, as the constant that it has to do better than."""
    names = [f"{condition.fields['alpha']:+g}" for condition in added]

    def measure() -> dict[str, Any]:
        episodes = episodes_of(run.options, options.validation_episodes, "validation")
        requests = calibration_requests(agent, episodes, run.options["role"])
        edits = [Shift({}), *(condition.edits[0] for condition in added)]
        found = margins(agent, requests, edits, options.tokens)
        return {"offsets": dict(zip(names, (found[1:] - found[0]).mean(1).tolist(), strict=True))}

    offsets = kept(run, "Measuring the offsets", "offsets.json", measure)["offsets"]
    return [
        replace(
            condition,
            name=f"offset {name}",
            edits=(),
            offset=offsets[name],
            fields={**condition.fields, "edit": "offset"},
        )
        for name, condition in zip(names, added, strict=True)
    ]
