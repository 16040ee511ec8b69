"""Twin clips as an agent remembers them, and its answers when a belief is written into them.

Arrays here are indexed by pair, then by the clip's true belief (0 unseen, 1 seen), then by cell.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agents import Agent, Decision, Edit, Placed, Request
from agents.forms import matched
from agents.protocol import Vector, abilities_of, watched
from agents.sight import digest
from agents.sites import GROUPS
from interventions.bridging import NO_MARGIN
from interventions.recording import Moment, gathered, sites_of
from probes import Activations
from relay_env import InputError, Question
from relay_env.errors import require_choice, require_int
from relay_env.pairs import CELLS, Pair, Quiz

USUAL_CELLS = tuple(cell for cell, (_, rule) in enumerate(CELLS) if rule > 0)
UNSEEN, SEEN = 0, 1
BELIEF = len(CELLS)
"""Stands in the place of a cell, for the question about the belief itself."""
YES_IF_SEEN = np.array([wording * rule for wording, rule in CELLS])
"""For each cell, +1 if a seen event calls for Yes and -1 if it calls for No."""

LAYERS = 6

Floats = NDArray[np.float64]

Writer = Callable[[int, int, int], Edit]
"""The edit for a pair's number, the belief that is to be written, and the wording (0 or 1)."""


@dataclass(frozen=True)
class Location:
    """Some sites at a group of tokens. `layer` is the first that they lie in."""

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
        quiz: The decision in its four cells, for pairs that have no quiz of their own. An agent
            that reads no question has one cell, in which its margin is that of letting go against
            holding.
        pairs: Each has a clip in which the event is seen, and one in which it has not happened.
    """

    def __init__(self, agent: Agent, role: str, quiz: Quiz, pairs: Sequence[Pair]) -> None:
        if not pairs:
            raise InputError("there are no pairs of clips")
        self.agent, self.role, self.quiz, self.pairs = agent, role, quiz, pairs
        self._abilities = abilities_of(agent)
        cells = len(quiz.cells) if self._abilities.questions else 1
        self.questions = tuple(self.question(0, cell) for cell in range(cells))
        clips = [(pair.unseen, pair.seen, *pair.blind) for pair in pairs]
        self._memory = cache(lambda pair, belief: watched(agent, role, clips[pair][belief]))
        self._donors: dict[tuple[str, int, str], Vector] = {}

    def of(self, pairs: Sequence[Pair]) -> "Twins":
        """The same agent and questions, with other pairs."""
        return Twins(self.agent, self.role, self.quiz, pairs)

    def question(self, pair: int, cell: int) -> Question:
        """A cell's, or `BELIEF`'s. An agent that reads none gets that of its own turn."""
        quiz = self.pairs[pair].quiz or self.quiz
        question = quiz.belief if cell == BELIEF else quiz.cells[cell]
        if self._abilities.questions:
            return question
        return self.pairs[pair].turns[self._abilities.control].question or question

    def request(self, pair: int, belief: int, cell: int, *edits: Placed, **fields: Any) -> Request:
        """One clip under one cell's question, with any other `fields` of a `Request`.

        After `UNSEEN` and `SEEN`, further numbers for `belief` name the pair's blind clips.
        """
        return Request(self._memory(pair, belief), self.question(pair, cell), edits, **fields)

    def options(self, pair: int) -> tuple[int, ...]:
        """Where No and Yes stand among the logits. An agent that picks actions has more."""
        if self._abilities.questions:
            return 0, 1
        turns = self.pairs[pair].turns
        return tuple(map(turns[self._abilities.control].actions.index, turns["decision"].actions))

    @cached_property
    def _shared_options(self) -> tuple[int, ...]:
        options, *others = set(map(self.options, range(len(self.pairs))))
        if others:
            raise InputError(
                "this world shuffles its options, so a learned subspace needs an agent that "
                "reads questions; use linear probes"
            )
        return options

    def margin(self, logits: Any, pair: int | None = None) -> Any:
        """Yes against No, from an array or a tensor of (..., options), of one `pair` or of any."""
        no, yes = self._shared_options if pair is None else self.options(pair)
        return logits[..., yes] - logits[..., no]

    def margins_of(self, decisions: Sequence[Decision], pair: int | None = None) -> Floats:
        """The `margin` of each decision. An answer without one is refused."""
        with np.errstate(invalid="ignore"):
            margins = self.margin(np.stack([decision.logits for decision in decisions]), pair)
        if not np.isfinite(margins).all():
            raise InputError(NO_MARGIN)
        return np.asarray(margins)

    def activations(
        self, pair: int, sites: tuple[str, ...], cell: int = BELIEF, controls: bool = False
    ) -> Activations:
        """The pair's two clips, labelled by their belief, for `probes.fit`.

        With `controls`, the raw pixels and the margin go along.
        """
        twins = self.pairs[pair]
        moments = [
            Moment(
                self.request(pair, belief, cell, record=sites),
                belief,
                twins.family,
                clip[-1],
                history=digest(view.key for view in clip),
            )
            for belief, clip in ((SEEN, twins.seen), (UNSEEN, twins.unseen))
        ]
        asked = (*self.quiz.cells, self.quiz.belief)[cell]
        source = {"role": self.role, "label": "belief", "contrast": "state", "token": "last"}
        source |= {"briefing": asked.briefing, "question": asked.text}
        decisions = self.agent.decide([moment.request for moment in moments])
        return gathered(self.agent, sites, moments, decisions, source, controls)

    def values(
        self, pair: int, sites: tuple[str, ...], tokens: str, wording: int = 0
    ) -> list[dict[str, Vector]]:
        """Each site's (tokens, width) on the pair's two clips, under the usual rule."""
        cell = USUAL_CELLS[wording]
        decisions = self.agent.decide(
            [self.request(pair, belief, cell, record=sites, record_at=tokens) for belief in (0, 1)]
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
            for site, recorded in rows.items():
                count = max(map(len, recorded))
                clips = [matched(clip, count) for clip in recorded]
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
    ) -> Floats:
        """(pairs, 2, cells). Into each clip, `writer` writes the belief that it does not hold."""
        numbers = range(len(self.pairs)) if pairs is None else pairs
        requests = []
        for pair, belief, cell in product(numbers, (0, 1), range(len(self.questions))):
            edits = [writer(pair, 1 - belief, int(CELLS[cell][0] < 0))] if writer else []
            requests.append(self.request(pair, belief, cell, *(Placed(e, tokens) for e in edits)))
        return self.margins_of(self.agent.decide(requests)).reshape(len(numbers), 2, -1)


def toward_written(margins: Floats) -> Floats:
    """The margins, signed so that more is nearer to the answer of the written belief."""
    return np.asarray(margins * np.outer((1, -1), YES_IF_SEEN[: margins.shape[-1]]))


def follows_written(margins: Floats) -> NDArray[np.bool_]:
    """Where the answer is the one that the written belief calls for, and not the clip's own.

    The mean of this is the interchange accuracy. It is 0 for an edit that does nothing to an agent
    that answers rightly, and one half for an edit that erases the belief or forces one answer.
    """
    return toward_written(margins) > 0
