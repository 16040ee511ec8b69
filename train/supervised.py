"""Tuning a VLM on the expert's answers: to the belief question, or to its decision."""

from collections.abc import Sequence
from functools import cache, cached_property
from itertools import cycle, islice

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from agents import Agent, Request
from interventions.recording import Moment, moments
from relay_env import Episode, InputError
from relay_env.pairs import CELLS, Quiz
from train.lora import Batch

# The answer is the product of three signs, none of which tells anything alone. So at first only the
# usual question is asked about crossings, and the frames and the wording are learned apart.
EARLY_SHARE = 0.25
EARLY_CELLS, LATER_CELLS = (0, 1, 2, 3, 0, 0, 0, 0), (0, 1, 2, 3, 0, 1, 2, 0)
NEAR_SHARE = 0.3  # of the new clips without the belief: the moment just before a crossing
HARD_SHARE, HARD_MARGIN = 0.4, 2.0  # clips that were answered by less than this come up again
FIRST_WEIGHT = 0.05  # of the answer's cross-entropy; it rises to 1
CAUTION = 2.0  # logits; acting on a crossing that never was costs far more than missing one
WIDER, SCREENED = 3, 3  # in polishing: times the layouts, and times the batch looked through
TWIN_SHARE = 0.5  # in `Steady`: of the clips without the belief, those from their partner's episode
RAMP = (0.06, 0.2)  # in `Steady`: the part of the steps over which crossings enter the other cells
_TRIES, _LOOKED_AT = 200, 40

Place = tuple[int, int]
"""An episode's number, and that of a moment in it."""


class Supervised:
    """Each question gets a clip with the belief and one without. `action` asks all four cells.

    Only polishing draws on all of `episodes`; until then, the first of each `WIDER` parts serves.
    """

    def __init__(
        self,
        agent: Agent,
        episodes: Sequence[Episode],
        role: str,
        quiz: Quiz,
        size: int,
        *,
        action: bool,
    ) -> None:
        self._count, self._role, self._quiz = len(episodes), role, quiz
        self._pairs, self._action = -(-size // 2), action
        self._moments = cache(lambda k: list(moments(agent, episodes[k], role, "belief")))
        # Where twins call for opposite decisions, neither answer is the safe one.
        self._caution = 0.0 if episodes[0].spec and episodes[0].spec.correct else CAUTION

    @cached_property
    def _dawns(self) -> bool:
        """Whether the belief ever changes between two decisions of one episode."""
        episodes = map(self._moments, range(min(self._count, _LOOKED_AT)))
        return any(len({moment.label for moment in own}) > 1 for own in episodes)

    def _moment(self, place: Sequence[int]) -> Moment:
        return self._moments(place[0])[place[1]]

    def _draw(self, step: Batch, label: bool) -> Place:
        rng = step.rng
        hard = [one for one in step.notes.get("hard", []) if self._moment(one).label == label]
        # A few hard clips should not fill every batch.
        if rng.random() < HARD_SHARE * min(1, len(hard) / self._pairs):
            episode, number = hard[rng.integers(len(hard))]
            return episode, number
        return self._fresh(step, label)

    def _fresh(self, step: Batch, label: bool) -> Place:
        rng, count = step.rng, self._count if step.done == 1 else self._count // WIDER
        near = not label and rng.random() < NEAR_SHARE and self._dawns
        for episode in rng.integers(count, size=_TRIES).tolist():
            labels = [one.label for one in self._moments(episode)]
            fitting = [k for k, one in enumerate(labels) if one == label]
            if fitting and (any(labels) or not near):
                return episode, fitting[-1 if near else rng.integers(len(fitting))]
        raise InputError(f"{self._role} does not see both outcomes in these layouts; use more")

    @torch.no_grad()
    def _screen(self, step: Batch) -> None:
        """Look for hard clips. By now few are, and asking costs far less than learning."""
        places = [self._fresh(step, k % 3 == 0) for k in range(2 * SCREENED * self._pairs)]
        memories = [self._moment(place).request.memory for place in places]
        scores = step.score([Request(memory, self._quiz.cells[0]) for memory in memories])
        beliefs = scores.new_tensor([2 * self._moment(place).label - 1 for place in places])
        self._note(step, places, (scores[:, 1] - scores[:, 0] + self._caution) * beliefs)

    def _note(self, step: Batch, places: Sequence[Place], clear: Tensor) -> None:
        shown = dict(zip(places, clear.tolist(), strict=True))
        kept = [one for one in step.notes.get("hard", []) if tuple(one) not in shown]
        step.notes["hard"] = kept + [list(p) for p, one in shown.items() if one < HARD_MARGIN]

    def _batch(self, step: Batch) -> list[tuple[Place, int]]:
        """Clips in twos, each with the number of the cell in which it is asked."""
        early = step.done < EARLY_SHARE
        cells = (EARLY_CELLS if early else LATER_CELLS) if self._action else (0,)
        return [
            (self._draw(step, label and not (early and cell)), cell)
            for cell in islice(cycle(cells), self._pairs)
            for label in (True, False)
        ]

    def _ranking(self, gaps: Tensor, clear: Tensor, beliefs: Tensor) -> Tensor:
        return softplus(-gaps).mean()

    def __call__(self, step: Batch) -> tuple[Tensor, dict[str, float]]:
        if step.done == 1:
            self._screen(step)
        drawn = self._batch(step)
        questions = self._quiz.cells if self._action else (self._quiz.belief,)
        scores = step.score(
            [Request(self._moment(p).request.memory, questions[k]) for p, k in drawn]
        )
        signs = scores.new_tensor([CELLS[cell][0] * CELLS[cell][1] for _, cell in drawn])
        beliefs = scores.new_tensor([2 * self._moment(place).label - 1 for place, _ in drawn])
        yes = signs * beliefs > 0
        # The model is marked as if it leaned to the crossing, and so learns to lean away from it.
        margins = scores[:, 1] - scores[:, 0] + signs * self._caution * step.done * self._action
        clear = margins * signs * beliefs
        # The gradient of cross-entropy is mostly that of a lean to one answer, which drowns what
        # the frames contribute. Ranking every Yes above every No ignores a lean, so it leads.
        gaps = margins[yes][:, None] - margins[~yes]
        answering = (softplus(-clear) - scores.logsumexp(-1)).mean()
        loss = self._ranking(gaps, clear, beliefs) + max(FIRST_WEIGHT, step.done**2) * answering
        if step.done >= 2 * EARLY_SHARE:
            self._note(step, [place for place, _ in drawn], clear)
        figures = {"accuracy": clear > 0, "ranked_rightly": gaps > 0}
        return loss, {name: float(flags.float().mean()) for name, flags in figures.items()}


class Steady(Supervised):
    """The action objective, with less noise in each step and no sudden change of task.

    The clip without the belief often comes from the same episode as its partner, and the two are
    compared directly, so that neither the layout nor a cell's lean moves that part of the loss.
    Crossings enter the other cells by degrees, and in the end all four cells count alike.
    """

    def _partner(self, step: Batch, place: Place) -> Place:
        """A clip without the belief, to stand beside `place`."""
        (episode, number), rng = place, step.rng
        if not (self._dawns and number and self._moment(place).label and rng.random() < TWIN_SHARE):
            return self._draw(step, False)
        before = number - 1 if rng.random() < NEAR_SHARE else int(rng.integers(number))
        return episode, before

    def _batch(self, step: Batch) -> list[tuple[Place, int]]:
        share = float(np.interp(step.done, RAMP, (0, 1)))
        cells = range(len(CELLS)) if share == 1 else EARLY_CELLS
        drawn = []
        for slot, cell in enumerate(islice(cycle(cells), self._pairs)):
            if slot % len(EARLY_CELLS) >= len(CELLS) and step.rng.random() < share:
                cell = slot % len(CELLS)
            first = self._draw(step, not cell or step.rng.random() < share)
            drawn += [(first, cell), (self._partner(step, first), cell)]
        return drawn

    def _ranking(self, gaps: Tensor, clear: Tensor, beliefs: Tensor) -> Tensor:
        twins = clear.view(-1, 2).sum(dim=1)[beliefs[::2] > 0]
        return super()._ranking(gaps, clear, beliefs) + softplus(-twins).mean()
