"""The slot-and-router test: is a value held apart from the choice between belief and reality?

A false-belief story is asked about one *frame*, the belief or reality. Its donor has two other
places and is asked about the other frame. So each of the four places is one outcome of a swap.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from agents import Agent, Placed, Request
from agents.protocol import Vector, watched
from eval.core.folders import kept
from eval.studies.stories.analysis import CONTROLS, FRAMES, OUTCOMES, SIGNATURES, best_layer
from eval.studies.stories.folder import SLOTS
from eval.studies.stories.options import RouterOptions
from interventions.edits import tensors
from interventions.interchange import Location, locations
from interventions.learning import fit_bases, orthonormal
from interventions.swap import Swap, matched, random_swap
from relay_env.stories.generator import PLACES, Plot, plots
from relay_env.stories.story import ROLE
from relay_runs.folder import Row, Run
from relay_runs.progress import progress
from relay_runs.work import fill

WORKS = 0.9  # the share of validation answers that must follow a swap, to end the search
_RANK = len(PLACES)
_FIT, _VALIDATION, _BATCH = 16, 8, 8  # stories, stories, and cases in a step


@dataclass(frozen=True)
class Part:
    """A subspace to look for: its tokens, the other tokens, and the frames that fit it."""

    name: str
    tokens: str
    wrong_tokens: str
    frames: tuple[str, ...]

    @property
    def outcome(self) -> str:
        return SIGNATURES[self.name]


# The slot is fitted on the belief alone, so that moving the answer about reality is a finding.
SLOT = Part("slot", "vision", "question", FRAMES[:1])
ROUTER = Part("router", "question", "vision", FRAMES)
PARTS = (SLOT, ROUTER)
CONDITIONS = ("none", *(f"{p.name}{c}" for p in PARTS for c in ("", *(f", {c}" for c in CONTROLS))))


@dataclass(frozen=True)
class Case:
    """A story under the question about one frame."""

    plot: Plot
    frame: str

    @property
    def other_frame(self) -> str:
        return FRAMES[self.frame == FRAMES[0]]

    @property
    def donor(self) -> "Case":
        rng = np.random.default_rng([self.plot.family, 1])
        free = [place for place in PLACES if place not in (self.plot.real, self.plot.other)]
        real, other = rng.choice(free, 2, replace=False).tolist()
        return Case(replace(self.plot, real=real, other=other), self.other_frame)

    @property
    def places(self) -> tuple[str, ...]:
        """The answer that shows each of the OUTCOMES."""
        both = [(plot.other, plot.real) for plot in (self.plot, self.donor.plot)]
        return tuple(place for own in both for place in own[:: 1 if self.frame == "belief" else -1])

    @property
    def options(self) -> tuple[str, ...]:
        """The same for a story and its donor, so that the list tells nothing."""
        return tuple(np.random.default_rng([self.plot.family, 2]).permutation(sorted(self.places)))

    def nearest(self, part: Part) -> "Case":
        """This case, changed only in what the part is thought to hold."""
        if part is ROUTER:
            return Case(self.plot, self.other_frame)
        return Case(replace(self.plot, other=self.donor.plot.other), self.frame)


def _plots(count: int, split: str, seed: int, routes: Sequence[str]) -> list[Plot]:
    """With no verb, the two frames' questions differ in their first two words only."""
    return plots(count, split, seed, routes, orders=[1], verbs=["none"])


def _cases(some: Sequence[Plot], frames: Sequence[str]) -> list[Case]:
    return [Case(plot, frame) for plot, frame in product(some, frames)]


class _Subject:
    """An agent, with what it holds at `sites` on each case. Those values are recorded once."""

    def __init__(self, agent: Any, sites: tuple[str, ...]) -> None:
        self.agent, self._sites = agent, sites
        self.values = cache(self._record)

    def request(self, case: Case, options: tuple[str, ...], *edits: Placed) -> Request:
        story = case.plot.story()
        question = replace(story.question(case.frame), options=tuple(map(str, options)))
        return Request(watched(self.agent, ROLE, story.views("unseen")), question, edits)

    def _record(self, case: Case, options: tuple[str, ...], tokens: str) -> Mapping[str, Tensor]:
        request = replace(self.request(case, options), record=self._sites, record_at=tokens)
        return tensors(self.agent.decide([request])[0].activations)

    def swap(self, case: Case, bases: Mapping[str, Tensor], tokens: str) -> Swap:
        return Swap(bases, self.values(case.donor, case.options, tokens), bases)

    def outcomes(self, edited: Sequence[tuple[Case, tuple[Placed, ...]]]) -> list[str]:
        answers = self.agent.decide([self.request(c, c.options, *edits) for c, edits in edited])
        return [
            OUTCOMES[case.places.index(case.options[answer.choice])]
            for (case, _), answer in zip(edited, answers, strict=True)
        ]

    def start(self, part: Part, cases: Sequence[Case], site: str) -> Vector:
        """The main directions in which the cases differ from their nearest ones."""
        gaps = []
        for case in cases:
            own, near = (
                self.values(which, case.options, part.tokens)[site]
                for which in (case, case.nearest(part))
            )
            gaps.append(matched(near, len(own)) - own)
        return np.asarray(np.linalg.svd(torch.cat(gaps).numpy(), full_matrices=False)[2][:_RANK])

    def loss(
        self, part: Part, batches: Sequence[Sequence[Case]], bases: Mapping[str, Tensor], step: int
    ) -> Tensor:
        cases = batches[step]
        swaps = [Placed(self.swap(case, bases, part.tokens), part.tokens) for case in cases]
        scores = self.agent.log_probabilities(
            [self.request(c, c.options, swap) for c, swap in zip(cases, swaps, strict=True)]
        )
        wanted = [c.options.index(c.places[OUTCOMES.index(part.outcome)]) for c in cases]
        return torch.nn.functional.cross_entropy(scores, torch.tensor(wanted, device=scores.device))


def _learned(
    subject: _Subject, part: Part, where: Location, steps: int, seed: int, routes: Sequence[str]
) -> dict[str, Any]:
    """The part's bases at one layer, with the share of validation answers that follow them."""
    fit = _cases(_plots(_FIT, "fit", seed, routes), part.frames)
    rng = np.random.default_rng([seed, where.layer])
    batches = [[fit[k] for k in rng.permutation(len(fit))[:_BATCH]] for _ in range(steps)]
    maps = {site: orthonormal(subject.start(part, fit, site), rng) for site in where.sites}
    with progress(f"Learning the {part.name} at layer {where.layer}", steps) as advance:
        bases = tensors(fit_bases(maps, partial(subject.loss, part, batches), steps, advance))
    count = _VALIDATION * len(FRAMES) // len(part.frames)
    cases = _cases(_plots(count, "validation", seed, routes), part.frames)
    edited = [(c, (Placed(subject.swap(c, bases, part.tokens), part.tokens),)) for c in cases]
    share = subject.outcomes(edited).count(part.outcome) / len(cases)
    found = {site: basis.tolist() for site, basis in bases.items()}
    return {"part": part.name, "layer": where.layer, "validation": share, "bases": found}


def _search(
    run: Run, part: Part, where: Sequence[Location], learn: Callable[[Location], dict[str, Any]]
) -> dict[str, Tensor]:
    """From late to early, until one works. In an early layer a swap may only rewrite the words."""
    tried = []
    for location in reversed(where):
        title = f"Trying the {part.name} at layer {location.layer}"
        name = f"{SLOTS}/{part.name}-{location.layer}.json"
        tried.append(kept(run, title, name, partial(learn, location)))
        if tried[-1]["validation"] >= WORKS:
            break
    return tensors(best_layer(tried)["bases"])


def slot_and_router(
    run: Run, agent: Agent, options: RouterOptions, routes: Sequence[str], batch_size: int
) -> None:
    """Learn both subspaces, and fill the table with each swap's outcome on held-out stories."""
    seed, where = run.options["seed"], locations(agent, None, options.router_layers, ["vision"])
    subject = _Subject(agent, tuple(site for location in where for site in location.sites))
    settings: dict[str, Any] = {"steps": options.router_steps, "seed": seed, "routes": routes}
    bases = {p: _search(run, p, where, partial(_learned, subject, p, **settings)) for p in PARTS}

    def edits(case: Case) -> list[tuple[Placed, ...]]:
        """In the order of CONDITIONS."""
        found: list[tuple[Placed, ...]] = [()]
        for part in PARTS:
            swap = subject.swap(case, bases[part], part.tokens)
            misplaced = subject.swap(case, bases[part], part.wrong_tokens)
            found += [
                (Placed(swap, part.tokens),),
                (Placed(misplaced, part.wrong_tokens),),
                (Placed(random_swap(swap, case.plot.family), part.tokens),),
            ]
        return found

    def rows_of(batch: Sequence[Plot]) -> list[Row]:
        subject.values.cache_clear()
        cases = _cases(batch, FRAMES)
        outcomes = subject.outcomes([(case, own) for case in cases for own in edits(case)])
        return [
            {"pair": case.plot.name, "family": case.plot.family, "route": case.plot.route}
            | {"question": case.frame, "condition": condition, "outcome": outcome}
            for (case, condition), outcome in zip(product(cases, CONDITIONS), outcomes, strict=True)
        ]

    fill(
        run,
        "Swapping slots and routers",
        _plots(options.router_stories, "test", seed, routes),
        rows_of,
        key=("pair", "question", "condition"),
        keys_of=lambda plot: product([plot.name], FRAMES, CONDITIONS),
        batch_size=batch_size,
        table=SLOTS,
    )
