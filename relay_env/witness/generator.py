"""Episodes drawn from a seed. Twins draw the same numbers, and order their last two events apart.

A *history* is the star's first place with an order of moves, comings and goings. Each belongs to
one split, whatever the floor plan and the pauses.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from relay_env.chain.generator import EITHER, Stream, below
from relay_env.chain.rules import Bytes, Ints
from relay_env.witness import codes as w
from relay_env.world import SPLITS

FIT = SPLITS.index("fit")
LATE_PASSAGES = 3  # after the boxes close, the traveller passes the door fewer times than this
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
def _lead_up(stream: Stream, moves: int, last_trips: int, events: Bytes) -> tuple[int, int]:
    """Write all that precedes the last move, and leave the traveller in the hall.

    Before that move it makes fewer extra trips than `last_trips`. Returns the count of events, and
    a number that depends on their order.
    """
    events[:] = w.PAUSE
    count, inside, order = 0, 1, 0
    for move in range(1, moves + 1):
        present = 1 if move == moves else below(stream, 2)
        passages = (present != inside) + 2 * below(stream, last_trips if move == moves else 2)
        inside, order = present, order + move * (passages + 1)
        for _ in range(passages):
            count = _add(stream, events, count, w.DOOR)
        if move < moves:
            count = _add(stream, events, count, w.MOVE)
    return count, order


@njit(cache=True)
def _split_of(events: Bytes, first: int) -> int:
    """The split of a lead-up. It goes only by what the traveller has seen by its last return.

    The holder sees all that too, and so do both twins. So neither role is shown in one split what
    it is shown in another.
    """
    total, stays, inside, star, last_seen, changes = first, 1, True, first, first, 0
    for event in events:
        star ^= event == w.MOVE
        inside ^= event == w.DOOR
        if inside:
            changes, last_seen = changes + (star != last_seen), star
        if inside and event == w.DOOR:
            total, stays, changes = total + 1 + stays * changes, stays + 1, 0
    return total % _SPLITS


@njit(cache=True)
def generate(
    stream: Stream,
    split: int,
    by_history: bool,
    wanted: tuple[int, int, int, int],
    events: Bytes,
    state: Ints,
) -> None:
    """Start an episode, in place.

    Extra trips and pauses keep any fixed frame, and the frames' counts, from telling the belief.

    Args:
        by_history: If not, the split decides only the floor plan, as in stored runs.
        wanted: The twin, the number of moves, the star's first side, and the number of passages
            after the boxes close. Each may be EITHER.
    """
    twin, first = _drawn(stream, wanted[0], 0, 2), _drawn(stream, wanted[2], 0, 2)
    moves = _drawn(stream, wanted[1], 1, w.USUAL_MOVES)
    # With as many choices of trips as there are splits, even one move has a history in each.
    count, order = _lead_up(stream, moves, _SPLITS if by_history else 2, events)
    while by_history and _split_of(events[:count], first) != split:
        count, order = _lead_up(stream, moves, _SPLITS, events)
    count = _add(stream, events, count, w.MOVE if twin else w.DOOR)
    count = _add(stream, events, count, w.DOOR if twin else w.MOVE)
    count += below(stream, 3)
    events[count] = w.CLOSE
    late = _drawn(stream, wanted[3] if by_history else EITHER, 0, LATE_PASSAGES)
    events[count + 1 : count + 1 + late] = w.DOOR  # by now there is nothing to see
    lowest, stride = (0, 1) if by_history else ((order + split) % _SPLITS, _SPLITS)
    state[:] = 0
    state[w.PLAN] = lowest + stride * below(stream, (w.PLANS - lowest + stride - 1) // stride)
    state[w.STAR] = state[w.BELIEF] = state[w.FIRST] = first
    state[w.WITNESSED] = state[w.INSIDE] = 1
    state[w.MOVES], state[w.CLOSE_AT] = moves, count + 1
