"""The slot-and-router test: is a value held apart from the choice between belief and reality?

A false-belief story is asked about one *frame*, the belief or reality. Its donor has two other
places and is asked about the other frame. So each of the four places is one outcome of a swap.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from agents import Agent, Placed, Request
from agents.forms import matched
from agents.protocol import Vector
from eval.core.conditions import random_like
from eval.core.folders import kept
from eval.studies.stories.analysis import CONTROLS, FRAMES, OUTCOMES, SIGNATURES, best_layer
from eval.studies.stories.folder import SLOTS
from eval.studies.stories.options import RouterOptions
from interventions.edits import tensors
from interventions.interchange import SEEN, UNSEEN, Location, Twins, locations
from interventions.learning import fit_bases, orthonormal
from interventions.swap import Swap
from relay_env.pairs import Quiz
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


Asked = tuple[int, int]
"""A story's number, and that of the frame which is asked about."""


def _plots(count: int, split: str, seed: int, routes: Sequence[str]) -> list[Plot]:
    """With no verb, the two frames' questions differ in their first two words only."""
    return plots(count, split, seed, routes, orders=[1], verbs=["none"])


def _donor(plot: Plot) -> Plot:
    rng = np.random.default_rng([plot.family, 1])
    free = [place for place in PLACES if place not in (plot.real, plot.other)]
    real, other = rng.choice(free, 2, replace=False).tolist()
    return replace(plot, real=real, other=other)


def _places(plot: Plot, frame: int) -> list[str]:
    """The answer that shows each of the OUTCOMES."""
    both = [(story.other, story.real) for story in (plot, _donor(plot))]
    return [place for believed_and_real in both for place in believed_and_real[:: 1 - 2 * frame]]


def _twins(agent: Agent, stories: Sequence[Plot], donor: Callable[[Plot], Plot] = _donor) -> Twins:
    """Each story as an unseen clip, with its donor as the seen one, and a cell for each frame."""
    pairs = []
    for plot in stories:
        story = plot.story()
        # The same for a story and its donor, so that the list tells nothing.
        options = np.random.default_rng([plot.family, 2]).permutation(sorted(_places(plot, 0)))
        cells = [
            replace(story.question(frame), options=tuple(options.tolist())) for frame in FRAMES
        ]
        quiz, donated = Quiz(cells[0], tuple(cells)), donor(plot).story().views("unseen")
        pairs.append(replace(story.pair(), seen=donated, quiz=quiz))
    return Twins(agent, ROLE, quiz, pairs)


class _Swaps:
    """Stories with their donors, whose values at `sites` are recorded once."""

    def __init__(self, agent: Agent, stories: Sequence[Plot], sites: tuple[str, ...]) -> None:
        self.stories, self.twins = stories, (twins := _twins(agent, stories))
        self.values = cache(lambda story, frame, tokens: twins.values(story, sites, tokens, frame))

    def asked(self, part: Part) -> list[Asked]:
        return list(product(range(len(self.stories)), range(len(part.frames))))

    def swap(self, asked: Asked, bases: Mapping[str, Tensor], tokens: str) -> Placed:
        story, frame = asked
        donated = self.values(story, 1 - frame, tokens)[SEEN]
        return Placed(Swap(bases, tensors(donated), bases), tokens)

    def request(self, asked: Asked, *edits: Placed) -> Request:
        return self.twins.request(asked[0], UNSEEN, asked[1], *edits)

    def shown_by(self, asked: Asked) -> list[str]:
        """The outcome that each option shows."""
        story, frame = asked
        places = _places(self.stories[story], frame)
        return [OUTCOMES[places.index(place)] for place in self.twins.question(*asked).options]

    def outcomes(self, edited: Sequence[tuple[Asked, Sequence[Placed]]]) -> list[str]:
        answers = self.twins.agent.decide([self.request(asked, *edits) for asked, edits in edited])
        return [
            self.shown_by(asked)[answer.choice]
            for (asked, _), answer in zip(edited, answers, strict=True)
        ]

    def start(self, part: Part, site: str) -> Vector:
        """The main directions in which the stories change, if only what the part holds does."""
        misled = _twins(
            self.twins.agent, self.stories, lambda plot: replace(plot, other=_donor(plot).other)
        )
        gaps = []
        for story, frame in self.asked(part):
            if part is SLOT:
                plain, changed = misled.values(story, (site,), part.tokens)
            else:
                plain, changed = (
                    self.values(story, f, part.tokens)[UNSEEN] for f in (frame, 1 - frame)
                )
            gaps.append(matched(changed[site], len(plain[site])) - plain[site])
        return np.asarray(np.linalg.svd(np.vstack(gaps), full_matrices=False)[2][:_RANK])


def _learned(
    agent: Any, part: Part, where: Location, steps: int, seed: int, routes: Sequence[str]
) -> dict[str, Any]:
    """The part's bases at one layer, with the share of validation answers that follow them."""
    fit = _Swaps(agent, _plots(_FIT, "fit", seed, routes), where.sites)
    rng, questions = np.random.default_rng([seed, where.layer]), fit.asked(part)
    batches = [
        [questions[k] for k in rng.permutation(len(questions))[:_BATCH]] for _ in range(steps)
    ]

    def loss(bases: Mapping[str, Tensor], step: int) -> Tensor:
        requests = [
            fit.request(asked, fit.swap(asked, bases, part.tokens)) for asked in batches[step]
        ]
        scores = agent.log_probabilities(requests)
        wanted = [fit.shown_by(asked).index(part.outcome) for asked in batches[step]]
        return torch.nn.functional.cross_entropy(scores, torch.tensor(wanted, device=scores.device))

    maps = {site: orthonormal(fit.start(part, site), rng) for site in where.sites}
    with progress(f"Learning the {part.name} at layer {where.layer}", steps) as advance:
        bases = tensors(fit_bases(maps, loss, steps, advance))
    count = _VALIDATION * len(FRAMES) // len(part.frames)
    check = _Swaps(agent, _plots(count, "validation", seed, routes), where.sites)
    edited = [(asked, [check.swap(asked, bases, part.tokens)]) for asked in check.asked(part)]
    share = check.outcomes(edited).count(part.outcome) / len(edited)
    listed = {site: basis.tolist() for site, basis in bases.items()}
    return {"part": part.name, "layer": where.layer, "validation": share, "bases": listed}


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
    settings: dict[str, Any] = {"steps": options.router_steps, "seed": seed, "routes": routes}
    bases = {p: _search(run, p, where, partial(_learned, agent, p, **settings)) for p in PARTS}

    def rows_of(stories: Sequence[Plot]) -> Iterator[Row]:
        swaps = _Swaps(agent, stories, tuple({site: None for p in PARTS for site in bases[p]}))
        edited: list[tuple[Asked, Sequence[Placed]]] = []  # each in the order of CONDITIONS
        for asked in swaps.asked(ROUTER):
            edited.append((asked, ()))
            for part in PARTS:
                placed = swaps.swap(asked, bases[part], part.tokens)
                misplaced = swaps.swap(asked, bases[part], part.wrong_tokens)
                turned = Placed(random_like(placed.edit, stories[asked[0]].family), part.tokens)
                edited += [(asked, [edit]) for edit in (placed, misplaced, turned)]
        planned = product(stories, FRAMES, CONDITIONS)
        for (plot, frame, condition), outcome in zip(planned, swaps.outcomes(edited), strict=True):
            about = {"pair": plot.name, "family": plot.family, "route": plot.route}
            yield about | {"question": frame, "condition": condition, "outcome": outcome}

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
