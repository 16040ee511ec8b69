"""The slot-and-router test: is a value held apart from the choice between belief and reality?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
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
from eval.studies.stories.folder import CONTROLS, SIGNATURES, SLOTS, best_layer
from interventions.edits import tensors
from interventions.interchange import SEEN, UNSEEN, Location, Twins, locations
from interventions.learning import fit_bases, orthonormal
from interventions.swap import Swap
from relay_env.stories.donors import FRAMES, outcomes_of, plain_plots, with_donor
from relay_env.stories.generator import PLACES, Plot
from relay_env.stories.story import ROLE
from relay_runs.folder import Row, Run
from relay_runs.progress import progress
from relay_runs.work import fill

WORKS = 0.9  # the share of validation answers that must follow a swap, to end the search
_RANK = len(PLACES)
_FIT, _VALIDATION, _BATCH = 16, 16, 8  # stories, answers, and answers in a step


@dataclass(frozen=True)
class Part:
    """A subspace to look for: its tokens, the other tokens, and the frames that fit it."""

    name: str
    tokens: str
    wrong_tokens: str
    frames: tuple[str, ...]


# The slot is fitted on the belief alone, so that moving the answer about reality is a finding.
SLOT = Part("slot", "vision", "question", FRAMES[:1])
ROUTER = Part("router", "question", "vision", FRAMES)
PARTS = (SLOT, ROUTER)
CONDITIONS = ("none", *(f"{p.name}{c}" for p in PARTS for c in ("", *(f", {c}" for c in CONTROLS))))

Asked = tuple[int, int]
"""A story's number, and that of the frame which is asked about."""


class _Swaps:
    """Stories with their donors, whose values at `sites` are recorded once."""

    def __init__(self, agent: Agent, stories: Sequence[Plot], sites: tuple[str, ...]) -> None:
        pairs: list[Any] = list(map(with_donor, stories))
        self.stories, self.twins = stories, (twins := Twins(agent, ROLE, pairs[0].quiz, pairs))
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
        outcomes = outcomes_of(self.stories[asked[0]], asked[1])
        return [outcomes[place] for place in self.twins.question(*asked).options]

    def outcomes(self, edited: Sequence[tuple[Asked, Sequence[Placed]]]) -> list[str]:
        answers = self.twins.agent.decide([self.request(asked, *edits) for asked, edits in edited])
        return [
            self.shown_by(asked)[answer.choice]
            for (asked, _), answer in zip(edited, answers, strict=True)
        ]

    def start(self, part: Part, site: str) -> Vector:
        """The main directions in which the stories change, if only what the part holds does."""
        misled = self.twins.of([with_donor(plot, same_reality=True) for plot in self.stories])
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


def _stories(run: Run, count: int, split: str) -> list[Plot]:
    return plain_plots(count, split, run.options["seed"], run.options["routes"])


def _learned(run: Run, agent: Any, part: Part, where: Location) -> dict[str, Any]:
    """The part's bases at one layer, with the share of validation answers that follow them."""
    fit, steps = _Swaps(agent, _stories(run, _FIT, "fit"), where.sites), run.options["router_steps"]
    rng, questions = np.random.default_rng([run.options["seed"], where.layer]), fit.asked(part)
    orders, outcome = [rng.permutation(len(questions)) for _ in range(steps)], SIGNATURES[part.name]

    def loss(bases: Mapping[str, Tensor], step: int) -> Tensor:
        batch = [questions[k] for k in orders[step][:_BATCH]]
        requests = [fit.request(asked, fit.swap(asked, bases, part.tokens)) for asked in batch]
        scores = agent.log_probabilities(requests)
        wanted = [fit.shown_by(asked).index(outcome) for asked in batch]
        return torch.nn.functional.cross_entropy(scores, torch.tensor(wanted, device=scores.device))

    maps = {site: orthonormal(fit.start(part, site), rng) for site in where.sites}
    with progress(f"Learning the {part.name} at layer {where.layer}", steps) as advance:
        bases = tensors(fit_bases(maps, loss, steps, advance))
    check = _Swaps(agent, _stories(run, _VALIDATION // len(part.frames), "validation"), where.sites)
    edited = [(asked, [check.swap(asked, bases, part.tokens)]) for asked in check.asked(part)]
    share = check.outcomes(edited).count(outcome) / len(edited)
    listed = {site: basis.tolist() for site, basis in bases.items()}
    return {"part": part.name, "layer": where.layer, "validation": share, "bases": listed}


def _search(run: Run, agent: Agent, part: Part) -> dict[str, Tensor]:
    """From late to early, until one works. In an early layer a swap may only rewrite the words."""
    searches = []
    for where in reversed(locations(agent, None, run.options["router_layers"], ["vision"])):
        title = f"Trying the {part.name} at layer {where.layer}"
        name = f"{SLOTS}/{part.name}-{where.layer}.json"
        searches.append(kept(run, title, name, partial(_learned, run, agent, part, where)))
        if searches[-1]["validation"] >= WORKS:
            break
    return tensors(best_layer(searches)["bases"])


def slot_and_router(run: Run, agent: Agent, batch_size: int) -> None:
    """Learn both subspaces, and fill the table with each swap's outcome on held-out stories."""
    bases = {part: _search(run, agent, part) for part in PARTS}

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
        _stories(run, run.options["router_stories"], "test"),
        rows_of,
        key=("pair", "question", "condition"),
        keys_of=lambda plot: product([plot.name], FRAMES, CONDITIONS),
        batch_size=batch_size,
        table=SLOTS,
    )
