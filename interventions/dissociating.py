"""Two writes, one for a belief and one for another fact, that each change only their own answers.

A write has one direction at each of several sites. Along it, each of the question's tokens is set
to the mean of the clips in which the label is true, or of those in which it is false. It is the
same for every clip, question and rule, so it cannot hold a Yes or a No.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn.functional import softplus

from agents import Agent, Placed, Request
from agents.protocol import Vector, watched
from interventions.edits import tensors
from interventions.interchange import Location, locations
from interventions.learning import as_probes, fit_bases, orthonormal
from interventions.swap import Swap
from probes import ProbeSet
from relay_env import InputError
from relay_env.pairs import Pair, Quiz, label

TOKENS = "question"  # they follow the last view, so a write cannot repaint one


def place(agent: Agent, layers: Sequence[int] = ()) -> Location:
    """The attention's outputs in these layers, or in all. Whatever the question's tokens learn of
    the views comes through them. An agent without attention is written at its usual sites."""
    kind = next((site.kind for site in agent.sites.values() if site.kind == "attention"), None)
    depths = [site.layer for site in agent.sites.values() if kind in (None, site.kind)]
    by_layer = {at.layer: at.sites for at in locations(agent, kind, layers or depths)}
    return Location(sum(by_layer.values(), ()), TOKENS, min(by_layer))


class Clips:
    """The clips of some pairs as an agent remembers them, and the questions under the usual rule.

    Attributes:
        labels: The quiz's belief, and the other fact.
        truths: By label, whether it holds in each clip. Twins stand side by side.
        yes: (clips, questions): +1 where Yes is right, and -1 where No is.
    """

    def __init__(
        self, agent: Agent, role: str, quiz: Quiz, fact: str, pairs: Sequence[Pair]
    ) -> None:
        self.agent: Any = agent
        self.role, self.pairs, self.labels = role, pairs, (quiz.belief.label, fact)
        self.asked = [asked for asked in quiz.under(1) if asked.label in self.labels]
        clips = [clip for pair in pairs for clip in (pair.unseen, pair.seen)]
        self.truths = {name: [int(label(clip, name)) for clip in clips] for name in self.labels}
        self.yes = 2 * np.array([[one.right(clip) for one in self.asked] for clip in clips]) - 1
        self._memory = cache(lambda number: watched(agent, role, clips[number]))

    def requests(self, clip: int, *edits: Placed, **fields: Any) -> list[Request]:
        """Each question about one clip."""
        return [Request(self._memory(clip), one.question, edits, **fields) for one in self.asked]


def class_means(
    fit: Clips, at: Location, advance: Callable[[int], object] = int
) -> dict[str, dict[str, Vector]]:
    """By label and site, (2, width): the mean over tokens and questions where the label is false,
    and where it is true. A regression holds the other label halfway between its values."""
    design = np.vstack([np.subtract([*fit.truths.values()], 0.5), np.ones(len(fit.yes))]).T
    if np.linalg.matrix_rank(design) < design.shape[1]:
        raise InputError(f"{' and '.join(fit.labels)} do not vary apart in these pairs; use more")
    recorded: dict[str, list[Vector]] = {site: [] for site in at.sites}
    for clip in range(len(design)):
        decisions = fit.agent.decide(fit.requests(clip, record=at.sites, record_at=at.tokens))
        for site, clips in recorded.items():
            clips.append(np.vstack([made.activations[site] for made in decisions]).mean(axis=0))
        advance(1)
    regression = np.linalg.pinv(design)
    slopes = {site: regression @ clips for site, clips in recorded.items()}
    return {
        name: {
            site: (by_label[-1] + np.outer([-0.5, 0.5], by_label[number])).astype(np.float32)
            for site, by_label in slopes.items()
        }
        for number, name in enumerate(fit.labels)
    }


def learn_write(
    fit: Clips,
    name: str,
    at: Location,
    means: Mapping[str, Vector],
    steps: int,
    seed: int = 0,
    advance: Callable[[int], object] = int,
) -> ProbeSet:
    """The write of one label, for `interventions.write`.

    Each direction starts along the difference of its site's `means`. It is then turned until
    the answers that go by the label follow the value that is written, and the others stay right.
    Each step takes one pair.
    """
    rng = np.random.default_rng([seed, 5])
    maps = {site: orthonormal(np.diff(z, axis=0), rng) for site, z in means.items()}
    targets = [tensors({site: z[truth] for site, z in means.items()}) for truth in (0, 1)]
    order = np.resize(rng.permutation(len(fit.pairs)), steps)
    flipped = np.array([-1 if asked.label == name else 1 for asked in fit.asked])

    def loss(bases: Mapping[str, Tensor], step: int) -> Tensor:
        pair, requests, wanted = order[step], list[Request](), list[int]()
        for clip, value in product((2 * pair, 2 * pair + 1), (0, 1)):
            requests += fit.requests(clip, Placed(Swap(bases, targets[value], bases), at.tokens))
            wanted.extend(fit.yes[clip] * (1 if value == fit.truths[name][clip] else flipped))
        margins = fit.agent.log_probabilities(requests).diff().flatten()
        return softplus(-margins * margins.new_tensor(wanted)).mean()

    bases = fit_bases(maps, loss, steps, advance)
    values = {site: z[None, :, None] for site, z in means.items()}
    source = {"label": name, "rank": 1, "steps": steps, "seed": seed, "shuffled": False}
    return as_probes(fit, at, bases, values, source)
