"""Twin clips as an agent remembers them, and its answers when a belief is written into them.

Arrays here are indexed by pair, then by the clip's true belief (0 unseen, 1 seen), then by cell.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agents import Agent, Edit, Placed, Request
from agents.forms import matched
from agents.protocol import Vector, abilities_of, watched
from agents.sites import GROUPS
from interventions.recording import sites_of
from relay_env import InputError
from relay_env.errors import require_choice, require_int
from relay_env.pairs import CELLS, Pair, Quiz

USUAL_CELLS = tuple(cell for cell, (_, rule) in enumerate(CELLS) if rule > 0)
YES_IF_SEEN = np.array([wording * rule for wording, rule in CELLS])
"""For each cell, +1 if a seen event calls for Yes and -1 if it calls for No."""

LAYERS = 6

Writer = Callable[[int, int, int], Edit]
"""The edit for a pair's number, the belief that is to be written, and the wording (0 or 1)."""


@dataclass(frozen=True)
class Location:
    """Some sites of one layer, at a group of tokens."""

    sites: tuple[str, ...]
    tokens: str = "last"
    layer: int = 0


def locations(
    agent: Agent, kind: str | None = None, layers: Sequence[int] = (), tokens: Sequence[str] = ()
) -> list[Location]:
    """Where to look for a subspace, from early to late.

    Args:
        agent: An agent with sites.
        kind: The kind of site; by default `residual`, or else the agent's first kind.
        layers: By default six, evenly spaced, or all if there are no more.
        tokens: By default `vision` and `question`. Only a model's sites have tokens.
    """
    has_residual = any(site.kind == "residual" for site in agent.sites.values())
    names = sites_of(agent, kind or ("residual" if has_residual else None))
    depths = sorted({agent.sites[name].layer for name in names})
    for layer in layers:
        require_int("a layer", layer, depths[0], depths[-1])
    for group in tokens:
        require_choice("tokens", group, (*GROUPS, "vision_end", "last"))
    if not layers and len(layers := depths) > LAYERS:
        layers = [depths[(k + 1) * len(depths) // (LAYERS + 1)] for k in range(LAYERS)]
    if tokens and not agent.sites[names[0]].tokens:
        raise InputError("this agent's sites have no tokens to choose among; leave out --tokens")
    groups = dict.fromkeys(tokens or GROUPS) if agent.sites[names[0]].tokens else ("last",)
    return [
        Location(tuple(name for name in names if agent.sites[name].layer == layer), group, layer)
        for layer, group in product(sorted(set(layers) & set(depths)), groups)
    ]


class Twins:
    """Pairs of clips that an agent has watched, ready to be asked about.

    Args:
        agent: Any agent with sites and graded margins.
        role: Whose clips they are.
        quiz: The decision in its four cells. An agent that reads no question has one cell, in
            which its margin is that of letting go against holding.
        pairs: Each has a clip in which the event is seen, and one in which it has not happened.
    """

    def __init__(self, agent: Agent, role: str, quiz: Quiz, pairs: Sequence[Pair]) -> None:
        if not pairs:
            raise InputError("there are no pairs of clips")
        self.agent, self.role, self.pairs = agent, role, pairs
        self.questions, self._options = quiz.cells, [0, 1]
        if not (abilities := abilities_of(agent)).questions:
            turn, decision = (pairs[0].turns[level] for level in (abilities.control, "decision"))
            if any(pair.turns["decision"].actions != decision.actions for pair in pairs):
                raise InputError(
                    "this world shuffles its options, so a learned subspace needs an agent that "
                    "reads questions; use linear probes"
                )
            self.questions = (turn.question or quiz.cells[0],)
            self._options = [turn.actions.index(action) for action in decision.actions]
        self._memories = [
            [watched(agent, role, clip) for clip in (pair.unseen, pair.seen)] for pair in pairs
        ]
        self._donors: dict[tuple[str, int, str], Vector] = {}

    def request(self, pair: int, belief: int, cell: int, *edits: Placed) -> Request:
        """One clip under one cell's question."""
        return Request(self._memories[pair][belief], self.questions[cell], edits)

    def margin(self, logits: Any) -> Any:
        """Yes against No, from an array or a tensor of (..., options)."""
        no, yes = self._options
        return logits[..., yes] - logits[..., no]

    def values(
        self, pair: int, sites: tuple[str, ...], tokens: str, wording: int = 0
    ) -> list[dict[str, Vector]]:
        """Each site's (tokens, width) on the pair's two clips, under the usual rule."""
        requests = [self.request(pair, belief, USUAL_CELLS[wording]) for belief in (0, 1)]
        decisions = self.agent.decide(
            [replace(r, record=sites, record_at=tokens) for r in requests]
        )
        return [{site: np.atleast_2d(d.activations[site]) for site in sites} for d in decisions]

    def record(self, wanted: Iterable[Location], advance: Callable[[int], object] = int) -> None:
        """Prepare `donors` at many locations at once. `advance(1)` is called after each pair."""
        lacking: dict[tuple[str, int], dict[str, list[Vector]]] = {}
        for location in wanted:
            for site, wording in product(location.sites, self._wordings(location)):
                if (location.tokens, wording, site) not in self._donors:
                    lacking.setdefault((location.tokens, wording), {})[site] = []
        for pair in range(len(self.pairs)):
            for (tokens, wording), rows in lacking.items():
                for clip, site in product(self.values(pair, tuple(rows), tokens, wording), rows):
                    rows[site].append(clip[site])
            advance(1)
        for key, rows in lacking.items():
            for site, found in rows.items():
                count = max(map(len, found))
                clips = [matched(clip, count) for clip in found]
                self._donors[(*key, site)] = np.reshape(clips, (len(self.pairs), 2, count, -1))

    def _wordings(self, location: Location) -> range:
        """Only the question's own tokens need a donor in each wording."""
        return range(
            len(USUAL_CELLS[: len(self.questions)]) if location.tokens == "question" else 1
        )

    def donors(self, location: Location, wording: int = 0) -> dict[str, Vector]:
        """Each site's (pairs, 2, tokens, width): what a clip gives to its twin.

        Donors are always under the usual rule. One that was asked the same question as the edited
        clip could hand over its answer, and pass for a belief in all four cells.
        """
        self.record([location])
        wording = min(wording, self._wordings(location)[-1])
        return {site: self._donors[location.tokens, wording, site] for site in location.sites}

    def margins(
        self, writer: Writer | None = None, tokens: str = "last", pairs: Sequence[int] | None = None
    ) -> NDArray[np.float64]:
        """(pairs, 2, cells). Into each clip, `writer` writes the belief that it does not hold."""
        numbers = range(len(self.pairs)) if pairs is None else pairs
        requests = []
        for pair, belief, cell in product(numbers, (0, 1), range(len(self.questions))):
            edits = [writer(pair, 1 - belief, int(CELLS[cell][0] < 0))] if writer else []
            requests.append(self.request(pair, belief, cell, *(Placed(e, tokens) for e in edits)))
        margins = self.margin(np.stack([answer.logits for answer in self.agent.decide(requests)]))
        if not np.isfinite(margins).all():
            raise InputError("this needs the answer's margin, which only the score read-out gives")
        return np.reshape(margins, (len(numbers), 2, -1))


def toward_written(margins: NDArray[np.float64]) -> NDArray[np.float64]:
    """The margins, signed so that more is nearer to the answer of the written belief."""
    return np.asarray(margins * np.outer((1, -1), YES_IF_SEEN[: margins.shape[-1]]))


def follows_written(margins: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Where the answer is the one that the written belief calls for, and not the clip's own.

    The mean of this is the interchange accuracy. It is 0 for an edit that does nothing to an agent
    that answers rightly, and one half for an edit that erases the belief or forces one answer.
    """
    return toward_written(margins) > 0
