"""Many questions about each clip. The engine runs the clip once for them all.

They come in an order in which a small model can learn them: first what one or two views show, then
ever longer clips, then the decision's other wording and rule on single views, and last all of it.
"""

from collections.abc import Sequence
from itertools import pairwise, takewhile

import numpy as np

from relay_env import Episode
from relay_env.pairs import Asked, Clip, Quiz, to_decision
from train.examples import Example

# Shares of the tuning:
_GLANCES_UNTIL, _WHOLE_FROM, _CELLS_FROM, _ALL_FROM = 0.075, 0.37, 0.41, 0.51
_GLANCE, _SHORT, _LONG = 2, 6, 20  # views of a clip: at first, and as their limit grows

Place = Sequence[Clip]
"""The twins' clips up to the same view."""


def quizzed(
    twins: Sequence[Episode], role: str, quiz: Quiz, count: int, done: float, seed: int
) -> list[Example]:
    """About `count` questions for each twin's clip. The right answer is the one that holds by then.

    Most are asked of every twin alike, once their clips have parted, so that all else cancels in
    the gradient. Twins that part too late for this stage of the tuning get no question.

    Args:
        twins: The episodes of one seed. The expert plays them to the role's first decision.
        role: Whose clips they are.
        quiz: Its belief, its facts and its cells are asked.
        count: Clips that are too short to take so many get fewer.
        done: The share of the tuning that lies before these.
        seed: The tuning's.
    """
    rng = np.random.default_rng([seed, twins[0].seed])

    def every(places: Sequence[Place], asked: Sequence[Asked]) -> list[list[Example]]:
        return [
            [Example(role, clip, one.question, one.right(clip)) for clip in place]
            for place in places
            for one in asked
        ]

    def some(places: Sequence[Place], asked: Sequence[Asked], most: int) -> list[Example]:
        groups = every(places, asked)
        chosen = rng.permutation(len(groups))[: max(0, most)]
        return [example for k in chosen for example in groups[k]]

    *facts, usual, _ = quiz.under(1)
    prefixes = [_prefixes(to_decision(episode, role)[0]) for episode in twins]
    if done < _GLANCES_UNTIL:
        return [one for [one] in every([[clip] for clip in prefixes[0][:_GLANCE]], facts)]
    if _CELLS_FROM <= done < _ALL_FROM:
        # An answer depends on the belief, the wording and the rule together, and on none alone.
        # That stands out in the gradient only where a step has many clips, each in all the cells.
        cells = [one for rule in (1, -1) for one in quiz.under(rule) if one.decides]
        return some([prefixes[0][:1]], cells, len(cells))
    growth = (done - _GLANCES_UNTIL) / (_WHOLE_FROM - _GLANCES_UNTIL)
    limit = int(_SHORT + (_LONG - _SHORT) * growth) if growth < 1 else None
    places = list(zip(*(each[:limit] for each in prefixes), strict=False))
    shared = list(takewhile(lambda place: len({clip[-1].key for clip in place}) == 1, places))
    # Right where they part, twins differ in what is in view.
    if not (parted := places[len(shared) + 1 :] or ([] if limit else places[-1:])):
        return []
    if done >= _ALL_FROM:
        # At the end most has gone out of sight. Three of its questions go by the belief, so the
        # other facts are asked earlier too.
        asked = quiz.under(rng.choice((1, -1)))
        others = [one for one in asked if one.label != usual.label] or asked
        return some(parted[-1:], asked, count) + some(parted[:-1], others, count - len(asked))
    asked, before, earlier = [*facts, usual], [place[:1] for place in shared[1:]], count // 3
    return some(parted, asked, count - earlier) + some(before, asked, earlier * len(twins))


def _prefixes(clip: Clip) -> list[Clip]:
    """The clip up to each view that is followed by another, and then the whole of it."""
    ends = [end for end, (a, b) in enumerate(pairwise(clip), 1) if a.key != b.key]
    return [*(clip[:end] for end in ends), clip]
