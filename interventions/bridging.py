"""The bridge: read the belief at earlier layers, and write the action at later ones.

It shows what the team would gain if the belief were used. It is a supervised add-on, and says
nothing of the model's own routing.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, islice, pairwise, starmap
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from agents import Agent, Condition, Edit, Placed, Request
from agents.forms import FormEdit, Gate
from agents.protocol import Vector
from agents.runner import run_batches
from interventions.edits import Shift, tensors
from interventions.recording import moments
from probes import ProbeSet
from relay_env import Episode, InputError
from relay_runs.arrays import load_arrays, save_arrays

FILE_NAME = "bridge.safetensors"
NO_MARGIN = (
    "this needs the answer's margin, which only the score read-out gives. Under a scaffold it also "
    "needs enough --reasoning-tokens that no list of facts is cut off"
)
THRESHOLDS = tuple(step / 20 for step in range(2, 20))
GAINS = (0.0, 1.0, 2.0, 3.0, 4.0, 6.0, 8.0, 12.0, 16.0, 32.0)
CLEARANCE = 2.0  # how far from 0, in logits, a push must leave every calibration margin
_GRADIENT_PROMPTS, _GAIN_PROMPTS = 4, 16
_FORMAT = ("bridge", 1)


@dataclass(frozen=True, eq=False)
class Bridge(FormEdit):
    """Adds `push * direction` when the probe set's reader is above `threshold`.

    Otherwise it subtracts `hold * direction`; `hold` is 0 for a model that firmly says No anyway.
    One unit of `direction` adds one logit to the margin, to first order.
    """

    probes: ProbeSet
    direction: Mapping[str, Vector]
    push: float
    hold: float
    threshold: float

    @property
    def reads(self) -> tuple[str, ...]:
        return self.probes.reader.sites

    @property
    def writes(self) -> tuple[str, ...]:
        return tuple(self.direction)

    @cached_property
    def form(self) -> Gate:
        reader, vectors = self.probes.reader, list(self.direction.values())
        weights, joined = tensors({"reads": reader.weights, "writes": np.hstack(vectors)}).values()
        spans = starmap(slice, pairwise(accumulate(map(len, vectors), initial=0)))
        columns = dict(zip(self.writes, spans, strict=True))
        threshold = self.threshold - reader.bias
        return Gate(self.reads, weights, threshold, columns, joined, self.push, -self.hold)

    def check(self, agent: Agent) -> None:
        self.probes.check(agent)

    def save(self, path: str | Path) -> None:
        header = {"push": self.push, "hold": self.hold, "threshold": self.threshold}
        save_arrays(Path(path), *_FORMAT, self.direction, header)

    @classmethod
    def load(cls, path: str | Path, probes: ProbeSet) -> "Bridge":
        direction, header = load_arrays(Path(path), *_FORMAT)
        return cls(probes, direction, header["push"], header["hold"], header["threshold"])


def bridge(
    agent: Agent,
    probes: ProbeSet,
    episodes: Sequence[Episode],
    *,
    role: str | None = None,
    partners: Mapping[str, Agent] | None = None,
    batch_size: int = 16,
    advance: Callable[[int], None] | None = None,
) -> Bridge:
    """A bridge tuned on validation `episodes`, which must not be those it is judged on.

    The action direction is the mean gradient of the margin. The threshold is the one with the best
    mean return in closed loop, or the middle one if several tie.
    """
    probes.check(agent)
    if fault := bridge_fault(probes):
        raise InputError(fault)
    role = role or episodes[0].make().possible_agents[0]
    requests = calibration_requests(agent, episodes, role)
    direction = _action_direction(agent, _later_sites(probes), requests[:_GRADIENT_PROMPTS])
    push, hold = (_gain(agent, direction, requests, sign) for sign in (1, -1))
    candidates = [Bridge(probes, direction, push, hold, threshold) for threshold in THRESHOLDS]
    conditions = [Condition(str(edit.threshold), [edit], role=role) for edit in candidates]
    totals = np.zeros(len(conditions))
    team = {**(partners or {}), role: agent}
    for rows in run_batches(team, episodes, conditions, role=role, batch_size=batch_size):
        returns = np.array([row["return"] for row in rows], float).reshape(-1, len(conditions))
        totals += returns[~np.isnan(returns).any(axis=1)].sum(axis=0)  # unanswered ones have none
        if advance:
            advance(len(returns))
    best = np.flatnonzero(totals > totals.max() - 1e-6)
    return candidates[best[len(best) // 2]]


def reader_fault(probes: ProbeSet) -> bool:
    """Whether the probes read something other than the state at the moment of acting."""
    source = probes.source
    elsewhere = source.get("contrast") == "statement" or source.get("token") == "vision_end"
    return elsewhere or probes.outside


def bridge_fault(probes: ProbeSet) -> str | None:
    """Why these probes cannot feed a bridge, if they cannot."""
    if probes.outside:
        return "a bridge needs probes to read, and these vectors bring none"
    if reader_fault(probes):
        return "a bridge needs probes with the state contrast, at the last token"
    return None if _later_sites(probes) else "a bridge needs sites in later layers than it reads"


def calibration_requests(agent: Agent, episodes: Sequence[Episode], role: str) -> list[Request]:
    """The role's first few decisions in these episodes."""
    asked = (m.request for episode in episodes for m in moments(agent, episode, role, None))
    if not (requests := list(islice(asked, _GAIN_PROMPTS))):
        raise InputError(f"{role} has no decision to make in the validation episodes")
    return requests


def margins(
    agent: Agent, requests: Sequence[Request], edits: Sequence[Edit], tokens: str = "last"
) -> NDArray[np.float64]:
    """(edits, requests): the answer's margin under each edit."""
    edited = [replace(r, edits=(Placed(edit, tokens),)) for edit in edits for r in requests]
    measured = [decision.margin for decision in agent.decide(edited)]
    if None in measured:
        raise InputError(NO_MARGIN)
    return np.array(measured).reshape(len(edits), -1)


def _later_sites(probes: ProbeSet) -> tuple[str, ...]:
    return tuple(site for site in probes.probes if site not in set(probes.reader.sites))


def _action_direction(
    agent: Agent, sites: tuple[str, ...], requests: Sequence[Request]
) -> dict[str, Vector]:
    decisions = agent.decide([replace(request, gradients=sites) for request in requests])
    if not decisions[0].gradients:
        raise InputError("a bridge needs an agent that answers requests for gradients")
    slope = {
        site: np.mean([answer.gradients[site] for answer in decisions], axis=0) for site in sites
    }
    square = sum(float(vector @ vector) for vector in slope.values())
    if not square > 0:
        raise InputError(
            "the later sites have no effect on the answer, so there is nothing to bridge to"
        )
    return {site: vector / square for site, vector in slope.items()}


def _gain(
    agent: Agent, direction: Mapping[str, Vector], requests: Sequence[Request], sign: int
) -> float:
    """The least gain that settles every answer on one side, or else the one that comes closest."""
    pushes = [Shift({site: sign * gain * u for site, u in direction.items()}) for gain in GAINS]
    worst = (sign * margins(agent, requests, pushes)).min(axis=1)
    return GAINS[int(np.minimum(worst, CLEARANCE).argmax())]
