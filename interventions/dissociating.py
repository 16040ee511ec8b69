"""Two vectors, one for a belief and one for another fact, that each change only their own answers.

A vector is added to write that its label is true, and subtracted to write that it is false. It is
the same for every clip, question and rule, so it cannot hold a Yes or a No. Arrays here are indexed
by clip, and then by question; where there is one for each label, that index comes first.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize, softplus

from agents import Agent, Placed, Request
from agents.forms import Addition, FormEdit, matched
from agents.lm.gradient_checkpointing import BackOff
from agents.protocol import Vector, watched
from interventions.interchange import Floats, Location
from relay_env import InputError
from relay_env.pairs import Pair, Quiz, label

_RATE = 0.1  # of a step, as a share of the vector's length


@dataclass(frozen=True, eq=False)
class _Learning(FormEdit):
    """A `Shift` that keeps its gradient."""

    writes: tuple[str]
    vector: Tensor
    reads = ()

    @property
    def form(self) -> Addition:
        return Addition({self.writes[0]: self.vector})


class Clips:
    """The clips of some pairs as an agent remembers them, and the questions under the usual rule.

    Attributes:
        labels: The quiz's belief, and the other fact.
        signs: (labels, clips): +1 where the label is true, and -1 where it is false.
        about: (labels, questions): whether the label answers the question.
        yes: (clips, questions): +1 where Yes is right, and -1 where No is.
    """

    def __init__(
        self, agent: Agent, role: str, quiz: Quiz, fact: str, pairs: Sequence[Pair]
    ) -> None:
        self.agent: Any = agent
        self.labels = quiz.belief.label, fact
        self.asked = [asked for asked in quiz.under(1) if asked.label in self.labels]
        clips = [clip for pair in pairs for clip in (pair.unseen, pair.seen)]
        self.signs = (
            2 * np.array([[label(clip, name) for clip in clips] for name in self.labels]) - 1
        )
        self.about = np.array([[one.label == name for one in self.asked] for name in self.labels])
        self.yes = 2 * np.array([[one.right(clip) for one in self.asked] for clip in clips]) - 1
        self._memory = cache(lambda number: watched(agent, role, clips[number]))

    def requests(self, clip: int, *edits: Placed, **fields: Any) -> list[Request]:
        """Each question about one clip."""
        return [Request(self._memory(clip), one.question, edits, **fields) for one in self.asked]

    def against(self, clip: int, written: int, at: Location, vector: Tensor) -> list[Request]:
        """The same, with the opposite of the clip's own value written for one label."""
        edit = _Learning((at.sites[0],), -int(self.signs[written, clip]) * vector)
        return self.requests(clip, Placed(edit, at.tokens))


def differences(
    fit: Clips, where: Sequence[Location], advance: Callable[[int], object] = int
) -> dict[Location, Vector]:
    """For each location, (labels, width): the way in which its mean over the tokens and the
    questions differs between a label's two values, while the other label stays as it is.

    A few tokens may hold a label, and the mean dilutes them. So both vectors are made as long as
    the largest such difference at any one token.
    """
    design = np.vstack([fit.signs / 2, np.ones(len(fit.yes))]).T
    if np.linalg.matrix_rank(design) < design.shape[1]:
        raise InputError(f"{' and '.join(fit.labels)} do not vary apart in these pairs; use more")
    recorded: dict[Location, list[Vector]] = {at: [] for at in where}
    for clip in range(len(design)):
        for tokens in dict.fromkeys(at.tokens for at in where):
            here = {at.sites[0]: at for at in where if at.tokens == tokens}
            decisions = fit.agent.decide(fit.requests(clip, record=tuple(here), record_at=tokens))
            for site, at in here.items():
                recorded[at].append(np.vstack([made.activations[site] for made in decisions]))
        advance(1)

    def vectors(clips: Sequence[Vector]) -> Vector:
        values = np.stack([matched(clip, len(clips[0])) for clip in clips])
        by_token = np.tensordot(np.linalg.pinv(design)[:-1], values, 1)
        means = torch.tensor(by_token.mean(axis=1), dtype=torch.float32)
        return float(np.linalg.norm(by_token, axis=2).max()) * normalize(means).numpy()

    return {at: vectors(clips) for at, clips in recorded.items()}


def moved(clips: Clips, at: Location, vectors: Vector) -> Floats:
    """(labels, questions): how far each write moves the margins toward the other answer, as a
    share of the way there."""

    def margins(requests: Sequence[list[Request]]) -> Floats:
        decisions = clips.agent.decide([request for of_clip in requests for request in of_clip])
        return np.reshape([decision.margin for decision in decisions], clips.yes.shape)

    numbers = range(len(clips.yes))
    plain = margins([clips.requests(clip) for clip in numbers])
    edited = [
        margins([clips.against(clip, written, at, torch.tensor(vector)) for clip in numbers])
        for written, vector in enumerate(vectors)
    ]
    return np.asarray(
        ((plain - edited) * np.sign(plain)).sum(axis=1) / (2 * abs(plain)).sum(axis=0)
    )


def turned(
    fit: Clips,
    at: Location,
    vectors: Vector,
    steps: int,
    seed: int = 0,
    advance: Callable[[int], object] = int,
) -> Vector:
    """The vectors, turned until each changes its own answers and leaves the others. Their lengths
    stay as they are. Each step takes one pair, under the usual rule."""
    lengths = torch.tensor(vectors).norm(dim=1, keepdim=True)
    directions = normalize(torch.tensor(vectors)).requires_grad_()
    optimiser = torch.optim.Adam([directions], _RATE / vectors.shape[1] ** 0.5, (0.8, 0.95))
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.1, steps)
    order = np.random.default_rng([seed, 5]).permutation(len(fit.yes) // 2)

    def present() -> Tensor:
        return lengths * normalize(directions)

    @torch.enable_grad()
    def slopes(pair: int) -> Tensor:
        requests, wanted = list[Request](), list[NDArray[Any]]()
        for (written, vector), clip in product(enumerate(present()), (2 * pair, 2 * pair + 1)):
            requests += fit.against(clip, written, at, vector)
            wanted.append(np.where(fit.about[written], -fit.yes[clip], fit.yes[clip]))
        margins = fit.agent.log_probabilities(requests).diff().flatten()
        loss = softplus(-margins * margins.new_tensor(np.hstack(wanted))).mean()
        return torch.autograd.grad(loss, directions)[0]

    back_off = BackOff()
    for step in range(steps):
        directions.grad = back_off(partial(slopes, order[step % len(order)]))
        optimiser.step()
        schedule.step()
        advance(1)
    return present().detach().numpy()
