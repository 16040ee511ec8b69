"""How far rounding alone moves an agent's margins: the smallest effect that a run can measure."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agents.protocol import Agent, Request, abilities_of, identity_of
from relay_env import InputError


class MemoryRanOutError(InputError):
    """Not even one prompt fits in memory."""


@dataclass(frozen=True)
class NoiseFloor:
    """The largest changes, in logits, among answers that exact arithmetic would make equal.

    Attributes:
        margin: The largest change in a margin.
        effect: The largest change in an edit's effect, which is the margin with the edit less the
            margin without. None if no request had edits.
        prompts: How many pairs of a memory and a question were asked.
        float32_compared: Whether the changes include those against float32. False for an agent
            that is float32 already, and where float32 did not fit in memory.
    """

    margin: float
    effect: float | None
    prompts: int
    float32_compared: bool


def noise_floor(agent: Agent, requests: Sequence[Request]) -> NoiseFloor:
    """Ask the same things all at once, then one by one, then in float32, and compare the margins.

    The agent's caches are neither used nor changed, so its later answers stay as they would be.

    Args:
        agent: Any agent with margins. One that wraps another keeps it as its attribute `agent`.
        requests: A few requests. The unedited twin of each is added here.
    """
    if not requests or not abilities_of(agent).margins:
        raise InputError("a noise floor needs at least one request, and an agent with margins")
    plain = {_prompt(request): Request(request.memory, request.question) for request in requests}
    edited = [replace(request, record=(), gradients=()) for request in requests if request.edits]
    asked, number = [*plain.values(), *edited], {key: index for index, key in enumerate(plain)}
    twins = [number[_prompt(request)] for request in edited]

    model: Any = agent
    while not hasattr(model, "afresh") and hasattr(model, "agent"):
        model = model.agent
    afresh = getattr(model, "afresh", None)

    def margins(batches: Sequence[Sequence[Request]], float32: bool = False) -> NDArray[Any]:
        with afresh(float32) if afresh else nullcontext():
            measured = [decision.margin for batch in batches for decision in agent.decide(batch)]
        return np.array(measured, dtype=float)

    packings = [margins([asked]), margins([[request] for request in asked[::-1]])[::-1]]
    if afresh and identity_of(model).get("dtype") != "float32":
        with suppress(MemoryRanOutError):
            packings.append(margins([asked], float32=True))
    table = np.stack(packings)
    effects = table[:, len(plain) :] - table[:, twins]
    return NoiseFloor(
        _spread(table), _spread(effects) if edited else None, len(plain), len(packings) > 2
    )


def _prompt(request: Request) -> tuple[int, Any]:
    return id(request.memory), request.question


def _spread(table: NDArray[Any]) -> float:
    """The widest range of a column. A certain answer has no margin, and is left out."""
    return float(np.fmax.reduce(np.ptp(table, axis=0), initial=0.0))
