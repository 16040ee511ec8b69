"""Episodes drawn from a seed. Twins draw the same numbers, and order their last two events apart.

A *layout* is a floor plan with an order of moves, comings and goings. Each belongs to one split.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from relay_env.chain.generator import EITHER, Stream, below
from relay_env.chain.rules import Bytes, Ints
from relay_env.witness import codes as w
from relay_env.world import SPLITS

FIT = SPLITS.index("fit")
_FAMILIES = 2**50  # every family's seed lies below
_PAUSE_ONE_IN = 4
_SPLITS = len(SPLITS)


def splits_of(streams: Stream) -> NDArray[np.int64]:
    """The split of each freshly seeded stream's first episode. All later ones are for fitting."""
    seeds = streams[..., 0]
    return np.where(seeds < _FAMILIES, seeds % _SPLITS, FIT).astype(np.int64)


@njit(cache=True)
def _drawn(stream: Stream, wanted: int, low: int, count: int) -> int:
    """It draws even if a value is wanted, so that the rest of the episode stays the same."""
    value = low + below(stream, count)
    return value if wanted == EITHER else wanted


@njit(cache=True)
def _add(stream: Stream, events: Bytes, count: int, event: int) -> int:
    """Append the event, now and then after a pause. Returns the new count."""
    count += below(stream, _PAUSE_ONE_IN) == 0
    events[count] = event
    return count + 1


@njit(cache=True)
def generate(
    stream: Stream, split: int, twin: int, moves: int, first: int, events: Bytes, state: Ints
) -> None:
    """Start an episode, in place. `twin`, `moves` and `first` may each be EITHER.

    Extra trips and pauses keep any fixed frame, and the frames' counts, from telling the belief.
    """
    twin, first = _drawn(stream, twin, 0, 2), _drawn(stream, first, 0, 2)
    moves = _drawn(stream, moves, 1, w.USUAL_MOVES)
    events[:], state[:] = w.PAUSE, 0
    count, inside, order = 0, 1, 0
    for move in range(1, moves + 1):
        present = 1 if move == moves else below(stream, 2)
        passages = (present != inside) + 2 * below(stream, 2)
        inside, order = present, order + move * (passages + 1)
        for _ in range(passages):
            count = _add(stream, events, count, w.DOOR)
        if move < moves:
            count = _add(stream, events, count, w.MOVE)
    count = _add(stream, events, count, w.MOVE if twin else w.DOOR)
    count = _add(stream, events, count, w.DOOR if twin else w.MOVE)
    count += below(stream, 3)
    events[count] = w.CLOSE
    events[count + 1 : count + 1 + below(stream, 3)] = w.DOOR  # by now there is nothing to see
    lowest = (order + split) % _SPLITS
    state[w.PLAN] = lowest + _SPLITS * below(stream, (w.PLANS - lowest + _SPLITS - 1) // _SPLITS)
    state[w.STAR] = state[w.BELIEF] = state[w.FIRST] = first
    state[w.WITNESSED] = state[w.INSIDE] = 1
    state[w.MOVES], state[w.CLOSE_AT] = moves, count + 1
