"""Measuring a run's noise floor: how far rounding alone moves its agent's answers."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

from agents import Agent, Condition, Request
from agents.noise import noise_floor
from agents.protocol import abilities_of, identity_of
from eval.core.folders import kept
from relay_runs.folder import Run

FILE_NAME = "noise.json"
PROMPTS, EDITS = 6, 4


def measure_noise(run: Run, agent: Agent, requests: Callable[[], Sequence[Request]]) -> None:
    """Once for a run. `requests()` gives a few like the run's own, some of them with edits."""

    def measure() -> dict[str, Any]:
        dtype = identity_of(agent).get("dtype", "float32")
        return {**asdict(noise_floor(agent, requests())), "dtype": dtype}

    if abilities_of(agent).margins:
        kept(run, "Measuring the noise floor", FILE_NAME, measure)


def under(requests: Sequence[Request], conditions: Sequence[Condition]) -> list[Request]:
    """A spread of the requests, each under a spread of the conditions that have edits."""
    edited = [condition for condition in conditions if condition.edits]
    return [
        replace(request, edits=placed)
        for request in spread(requests, PROMPTS)
        for placed in [condition.placed for condition in spread(edited, EDITS)] or [()]
    ]


def spread(things: Sequence[Any], count: int) -> list[Any]:
    return list(things[:: max(1, len(things) // count)][:count])
