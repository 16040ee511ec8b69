"""Stories with donors, for the slot-and-router test.

A false-belief story is asked about one *frame*, the belief or reality. Its donor has two other
places and is asked about the other frame. So each of the four places is one outcome of a swap.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from relay_env.pairs import Pair, Quiz
from relay_env.stories.generator import PLACES, Plot, plots

FRAMES = ("belief", "reality")
OUTCOMES = ("unchanged", "other frame", "donor's value", "donor's answer")
"""What follows a swap: the story's own place, in the frame that is asked or in the other one; or
the donor's place, in the frame that is asked or in the donor's own."""


def plain_plots(count: int, split: str, seed: int, routes: Sequence[str]) -> list[Plot]:
    """Of first order and with no verb: the frames' questions differ in their first two words."""
    return plots(count, split, seed, routes, orders=[1], verbs=["none"])


def _donor(plot: Plot) -> Plot:
    rng = np.random.default_rng([plot.family, 1])
    free = [place for place in PLACES if place not in (plot.real, plot.other)]
    real, other = rng.choice(free, 2, replace=False).tolist()
    return replace(plot, real=real, other=other)


def outcomes_of(plot: Plot, frame: int) -> dict[str, str]:
    """By place, the outcome that it shows as an answer about this one of the FRAMES."""
    both = [(story.other, story.real) for story in (plot, _donor(plot))]
    places = (place for believed_and_real in both for place in believed_and_real[:: 1 - 2 * frame])
    return dict(zip(places, OUTCOMES, strict=True))


def with_donor(plot: Plot, same_reality: bool = False) -> Pair:
    """The story as the unseen clip and its donor as the seen one, with a cell for each frame.

    With `same_reality`, the donor differs in the believed place alone.
    """
    story, donor = plot.story(), _donor(plot)
    # The same for a story and its donor, so that the list tells nothing.
    places = np.random.default_rng([plot.family, 2]).permutation(sorted(outcomes_of(plot, 0)))
    cells = tuple(replace(story.question(f), options=tuple(places.tolist())) for f in FRAMES)
    donor = replace(donor, real=plot.real) if same_reality else donor
    return replace(story.pair(), seen=donor.story().views("unseen"), quiz=Quiz(cells[0], cells))
