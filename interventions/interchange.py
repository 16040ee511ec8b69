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
from agents.protocol import Memory, Vector, abilities_of, shown
from agents.sites import GROUPS
from interventions.recording import sites_of
from relay_env import InputError
from relay_env.errors import require_choice, require_int
from relay_env.pairs import CELLS, Clip, Pair, Quiz

USUAL_CELLS = tuple(cell for cell, (_, rule) in enumerate(CELLS) if rule > 0)
YES_IF_SEEN = np.array([wording * rule for wording, rule in CELLS])
"""For each cell, +1 if a seen event calls for Yes and -1 if it calls for No."""

LAYERS = 6

Writer = Callable[[int, int], Edit]
"""The edit for a pair's number and the belief that is to be written."""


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
        tokens: By default `vision` and `question`. Sites without tokens ignore it.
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
            self.questions = (turn.question or quiz.cells[0],)
            self._options = [turn.actions.index(action) for action in decision.actions]
        self._memories = [[self._watched(pair.unseen), self._watched(pair.seen)] for pair in pairs]
        self._means: dict[tuple[str, str], Vector] = {}

    def _watched(self, clip: Clip) -> Memory:
        memory = self.agent.start(self.role)
        for view in clip:
            [memory] = self.agent.observe([memory], [shown(self.agent, view, view.truth or {})])
        return memory

    def request(self, pair: int, belief: int, cell: int, *edits: Placed) -> Request:
        """One clip under one cell's question."""
        return Request(self._memories[pair][belief], self.questions[cell], edits)

    def margin(self, logits: Any) -> Any:
        """Yes against No, from an array or a tensor of (..., options)."""
        no, yes = self._options
        return logits[..., yes] - logits[..., no]

    def values(self, pair: int, sites: tuple[str, ...], tokens: str) -> list[dict[str, Vector]]:
        """Each site's (tokens, width) on the pair's two clips, under the closed-loop question."""
        requests = [self.request(pair, belief, 0) for belief in (0, 1)]
        decisions = self.agent.decide(
            [replace(r, record=sites, record_at=tokens) for r in requests]
        )
        return [{site: np.atleast_2d(d.activations[site]) for site in sites} for d in decisions]

    def record(self, wanted: Iterable[Location], advance: Callable[[int], object] = int) -> None:
        """Prepare `means` at many locations at once. `advance(1)` is called after each pair."""
        lacking: dict[str, dict[str, list[Vector]]] = {}
        for location in wanted:
            for site in location.sites:
                if (location.tokens, site) not in self._means:
                    lacking.setdefault(location.tokens, {})[site] = []
        for pair in range(len(self.pairs)):
            for tokens, rows in lacking.items():
                for clip, site in product(self.values(pair, tuple(rows), tokens), rows):
                    rows[site].append(clip[site].mean(axis=0))
            advance(1)
        for tokens, rows in lacking.items():
            for site, found in rows.items():
                self._means[tokens, site] = np.reshape(found, (len(self.pairs), 2, -1))

    def means(self, location: Location) -> dict[str, Vector]:
        """Each site's mean over the tokens, (pairs, 2, width): what a clip gives as a donor.

        Donors are always asked the closed-loop question. One that was asked the same question as
        the edited clip could hand over its answer, and pass for a belief in all four cells.
        """
        self.record([location])
        return {site: self._means[location.tokens, site] for site in location.sites}

    def margins(
        self, writer: Writer | None = None, tokens: str = "last", pairs: Sequence[int] | None = None
    ) -> NDArray[np.float64]:
        """(pairs, 2, cells). Into each clip, `writer` writes the belief that it does not hold."""
        numbers = range(len(self.pairs)) if pairs is None else pairs
        requests = []
        for pair, belief in product(numbers, (0, 1)):
            edits = [Placed(writer(pair, 1 - belief), tokens)] if writer else []
            requests += [self.request(pair, belief, c, *edits) for c in range(len(self.questions))]
        margins = self.margin(np.stack([answer.logits for answer in self.agent.decide(requests)]))
        if not np.isfinite(margins).all():
            raise InputError("this needs the answer's margin, which only the score read-out gives")
        return np.reshape(margins, (len(numbers), 2, -1))


def follows_written(margins: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Where the answer is the one that the written belief calls for, and not the clip's own.

    The mean of this is the interchange accuracy. It is 0 for an edit that does nothing to an agent
    that answers rightly, and one half for an edit that erases the belief or forces one answer.
    """
    return np.asarray(margins * np.outer((1, -1), YES_IF_SEEN[: margins.shape[-1]]) > 0)
