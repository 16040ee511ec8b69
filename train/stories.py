"""Tuning a language model on generated stories, from the easy questions to the hard ones."""

from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np
from torch import Tensor
from torch.nn.functional import softplus

from agents import Agent, Request
from agents.lm.agent import LanguageAgent
from agents.protocol import watched
from relay_env.stories.generator import ORDERS, ROUTES, VERBS, plots
from relay_env.stories.story import NOT_ACTION, ROLE, TWINS, Story
from relay_runs.folder import Run
from train.checkpoints import evenly, resume, tune
from train.lora import Batch, Tuner

LESSONS = [*(f"{route} {order}" for order, route in product(ORDERS, ROUTES)), NOT_ACTION]
"""In the order in which they are opened: each route at each order, and then negation."""
OPEN_AT_ONCE = 2  # lessons that are not yet mastered
MASTERED = 0.8  # the running share of right answers
MEMORY = 0.9  # of that share, kept after each story
REVIEW = 0.1  # added to a lesson's error when lessons are drawn
REALITY_SHARE = 0.5  # of the stories, those that are also asked about reality
ACTION_SHARE = 1 / 3  # those that are asked about the action, and not the belief
GIVE_UP, CATCHING_ON = 0.65, 0.6  # after this share of the steps, negation needs this accuracy
FIRST_WEIGHT = 0.2  # of the answer's cross-entropy; it rises to 1
FROZEN_SHARE = 1 / 7  # of the layers; no gradient has to reach the first ones

Asked = tuple[Story, str, str, bool]
"""A story, a kind of question, a twin, and whether the options are flipped."""


def tune_on_lessons(run: Run, agent: LanguageAgent) -> None:
    """Tune `agent` in place, as the options of a run of `relay train stories` say."""
    options, layers = run.options, agent.adapter.layers
    steps, objective = options["steps"], partial(teach, agent, options["examples"])
    tuner = Tuner(agent, steps, options["rank"], options["rate"], options["seed"], slow_share=1)
    for layer in layers[: int(FROZEN_SHARE * len(layers))]:
        layer.requires_grad_(False)
    resume(run.path, tuner)
    checkpoints = evenly(steps, options["checkpoints"]) - {0}
    tune(run, "Tuning on stories", tuner, partial(tuner.learn, objective), checkpoints)


def _draw(accuracy: Sequence[float], step: Batch) -> int:
    """The number of a lesson. The worse it goes, the more often it comes."""
    errors = 1 - np.array(accuracy)
    behind = errors > 1 - MASTERED
    weights = (errors + REVIEW) * (behind.cumsum() - behind < OPEN_AT_ONCE)
    # Negation may stall for long, and while it does, it disturbs all the rest.
    weights[-1] *= step.done < GIVE_UP or accuracy[-1] > CATCHING_ON
    return int(step.rng.choice(len(LESSONS), p=weights / weights.sum()))


def _four(lesson: str, rng: np.random.Generator) -> list[Asked]:
    """Both twins under two questions whose answers are opposite."""
    negated = lesson == NOT_ACTION
    route, order = (rng.choice(LESSONS[:-1]) if negated else lesson).split()
    [plot] = plots(1, "fit", int(rng.integers(2**32)), [route], [int(order)], [rng.choice(VERBS)])
    story, flipped = plot.story(), bool(rng.integers(2))
    kind = "action" if negated or rng.random() < ACTION_SHARE else "belief"
    opposite = (story, NOT_ACTION) if negated else (plot.rival().story(), kind)
    return [(*asked, twin, flipped) for asked in ((story, kind), opposite) for twin in TWINS]


def teach(agent: Agent, size: int, step: Batch) -> tuple[Tensor, dict[str, float]]:
    """An objective for the Tuner, once `agent` and the number of stories in a step are bound.

    Each story gives four answers, whose summed margin is blind to any lean of a twin, a question or
    an option. That sum leads the loss, since cross-entropy mostly trains those leans away.
    """
    rng, accuracy = step.rng, step.notes.setdefault("accuracy", [0.5] * len(LESSONS))
    lessons = [_draw(accuracy, step) for _ in range(size)]
    fours = [_four(LESSONS[lesson], rng) for lesson in lessons]
    asked = [question for four in fours for question in four]
    for story, _, twin, flipped in (four[rng.integers(len(TWINS))] for four in fours):
        asked += [(story, "reality", twin, flipped)] * (rng.random() < REALITY_SHARE)
    scores = step.score(
        [
            Request(watched(agent, ROLE, story.views(twin)), story.question(kind, flipped))
            for story, kind, twin, flipped in asked
        ]
    )
    signs = scores.new_tensor(
        [2 * story.answer(kind, twin, flip) - 1 for story, kind, twin, flip in asked]
    )
    clear = (scores[:, 1] - scores[:, 0]) * signs
    by_story = clear[: 4 * size].view(size, 4)
    answering = (softplus(-clear) - scores.logsumexp(-1)).mean()
    loss = softplus(-by_story.sum(dim=1) / 2).mean() + max(FIRST_WEIGHT, step.done) * answering
    for lesson, right in zip(lessons, (by_story > 0).float().mean(dim=1).tolist(), strict=True):
        accuracy[lesson] = MEMORY * accuracy[lesson] + (1 - MEMORY) * right
    return loss, dict(zip(LESSONS, accuracy, strict=True))
