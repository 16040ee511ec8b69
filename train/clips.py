"""Many questions about each clip. The engine runs the clip once for them all.

They come in an order in which a small model can learn them: first what one or two views show, then
ever longer clips, and then the decision's cells one by one. Asked together from the start, they
cancel in the gradient.
"""

from collections.abc import Sequence
from itertools import pairwise, takewhile

import numpy as np

from relay_env import Episode
from relay_env.pairs import Asked, Clip, Quiz, to_decision
from train.examples import Example

_GLANCES_UNTIL, _GLANCE = 0.09, 2  # a share of the tuning, and the views of a clip until then
_WHOLE_FROM, _SHORT, _LONG = 0.45, 6, 20  # in between, the limit on a clip's views grows
_CELLS_FROM = (_GLANCES_UNTIL, 0.65, 0.5, 0.65)  # in the order of the quiz's cells


def quizzed(
    twins: Sequence[Episode], role: str, quiz: Quiz, count: int, done: float, seed: int
) -> list[Example]:
    """Up to `count` questions for each twin's clip, all under one rule.

    Two thirds are asked of every twin alike, once their clips have parted, so that all else cancels
    in the gradient. The others are asked before that. The right answer is the one that holds by
    then. Twins that part too late for this stage of the tuning get no question.

    Args:
        twins: The episodes of one seed. The expert plays them to the role's first decision.
        role: Whose clips they are.
        quiz: Its belief, its facts and its cells are asked.
        count: Clips that are too short to take so many get fewer.
        done: The share of the tuning that lies before these.
        seed: The tuning's.
    """
    rng = np.random.default_rng([seed, twins[0].seed])
    asked = _due(quiz, done, rng)
    prefixes = [_prefixes(to_decision(episode, role)[0]) for episode in twins]
    if done < _GLANCES_UNTIL:
        glances = [(clip, one) for clip in prefixes[0][:_GLANCE] for one in asked]
        return [Example(role, clip, one.question, one.right(clip)) for clip, one in glances]
    growth = (done - _GLANCES_UNTIL) / (_WHOLE_FROM - _GLANCES_UNTIL)
    limit = int(_SHORT + (_LONG - _SHORT) * growth) if growth < 1 else None
    steps = list(zip(*(each[:limit] for each in prefixes), strict=False))
    shared = list(takewhile(lambda clips: len({clip[-1].key for clip in clips}) == 1, steps))
    # Right where they part, twins differ in what is in view.
    parted = steps[len(shared) + 1 :] if limit else steps[len(shared) + 1 :] or steps[-1:]
    if not parted:
        return []

    def some(places: Sequence[Sequence[Clip]], most: int) -> list[Example]:
        drawn = (divmod(k, len(asked)) for k in rng.permutation(len(places) * len(asked))[:most])
        return [
            Example(role, clip, asked[kind].question, asked[kind].right(clip))
            for place, kind in drawn
            for clip in places[place]
        ]

    alike = count - count // 3
    return some(parted, alike) + some([clips[:1] for clips in shared[1:]], count // 3 * len(twins))


def _due(quiz: Quiz, done: float, rng: np.random.Generator) -> list[Asked]:
    """The questions of this stage, under one of the rules that it has come to."""
    cells = [cell for cell, start in zip(quiz.cells, _CELLS_FROM, strict=True) if done >= start]
    asked = quiz.under(rng.choice((1, -1)) if quiz.cells[2] in cells else 1)
    return [one for one in asked if not one.decides or one.question in cells]


def _prefixes(clip: Clip) -> list[Clip]:
    """The clip up to each view that is followed by another, and then the whole of it."""
    ends = [end for end, (a, b) in enumerate(pairwise(clip), 1) if a.key != b.key]
    return [*(clip[:end] for end in ends), clip]
