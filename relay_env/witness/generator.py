"""Episodes drawn from a seed. Twins draw the same numbers, and order their last two events apart.

A *history* is the star's first place with an order of moves, comings and goings. Each belongs to
one split, whatever the floor plan, the look, the toy and the pauses.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from relay_env.chain.generator import EITHER, Stream, below
from relay_env.chain.rules import Bytes, Ints, in_place
from relay_env.witness import codes as w
from relay_env.witness.settings import Settings
from relay_env.world import SPLITS

FIT = SPLITS.index("fit")
LATE_PASSAGES = 3  # after the boxes close, the traveller passes the door fewer times than this
_FAMILIES = 2**50  # every family's seed lies below
_PAUSE_ONE_IN, _ROLL_ONE_IN = 4, 8
_MESSAGES = 4  # in one absence, there are fewer than this
_LAST_ROLLS = 3  # before the boxes close, the toy rolls fewer times than this
_SPLITS = len(SPLITS)


def splits_of(streams: Stream) -> NDArray[np.int64]:
    """The split of each freshly seeded stream's first episode. All later ones are for fitting."""
    seeds = streams[..., 0]
    return np.where(seeds < _FAMILIES, seeds % _SPLITS, FIT).astype(np.int64)


@in_place
def _drawn(stream: Stream, wanted: int, low: int, count: int) -> int:
    """It draws even if a value is wanted, so that the rest of the episode stays the same."""
    value = low + below(stream, count)
    return value if wanted == EITHER else wanted


@in_place
def _add(stream: Stream, events: Bytes, count: int, event: int) -> int:
    """Append the event, now and then after a pause. Returns the new count."""
    count += below(stream, _PAUSE_ONE_IN) == 0
    events[count] = event
    return count + 1


@in_place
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


@in_place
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


@in_place
def _messages(stream: Stream, events: Bytes, count: int) -> int:
    """Append a few messages, or the number for each side would tell the belief."""
    for _ in range(below(stream, _MESSAGES)):
        events[count], events[count + 1] = w.TELL, w.PAUSE
        count += 2
    return count


@njit(cache=True)
def _varied(stream: Stream, way: int, events: Bytes, count: int) -> int:
    """Let the toy roll now and then in a lead-up, and mix the way into the traveller's absences.

    Neither changes what it has seen of the star by each return. Returns the new count.
    """
    lead_up, count, absence = events[:count].copy(), 0, w.PAUSE
    events[:] = w.PAUSE
    for event in lead_up:
        if event == w.DOOR and absence == w.PAUSE:
            turns = below(stream, 2) == 0
            event = absence = w.TURN if turns and way == w.LOOKS_AWAY else w.DOOR
        elif event == w.DOOR:
            event, absence = absence, w.PAUSE
            count = _messages(stream, events, count) if way == w.TOLD else count
        events[count] = w.ROLL
        count += below(stream, _ROLL_ONE_IN) == 0
        events[count] = event
        count += 1
    return count


@in_place
def _ending(stream: Stream, twin: int, way: int, classic: bool, events: Bytes, count: int) -> int:
    """Append the two events that the twins order apart, and the closing. Returns the new count.

    The toy's rolls after the two keep them from having a fixed place before the closing.
    """
    if way == w.TOLD:
        count = _messages(stream, events, _add(stream, events, count, w.DOOR))
    other = (w.DOOR, w.TURN, w.TELL)[way]
    count = _add(stream, events, count, w.MOVE if twin else other)
    if way == w.TOLD:  # a pause that wiped the message would give one twin a frame more
        events[count], events[count + 1] = other if twin else w.MOVE, w.ROLL
        count += 2
    else:
        count = _add(stream, events, count, other if twin else w.MOVE)
    # A message makes twins differ in two frames, so these need twice as many places.
    for _ in range(0 if classic else below(stream, _LAST_ROLLS * (1 + (way == w.TOLD)))):
        count = _add(stream, events, count, w.ROLL)
    count += below(stream, 3)
    events[count] = w.CLOSE
    return count + 1


@njit(cache=True)
def generate(
    stream: Stream,
    split: int,
    settings: Settings,
    wanted: tuple[int, int, int, int],
    events: Bytes,
    state: Ints,
) -> None:
    """Start an episode, in place.

    Extra trips and pauses keep any fixed frame, and the frames' counts, from telling the belief.
    In the classic world the split decides only the floor plan.

    Args:
        wanted: The twin, the number of moves, the star's first side, and the number of passages
            after the boxes close. Each may be EITHER.
    """
    classic, way = settings.classic, w.LEAVES
    twin, first = _drawn(stream, wanted[0], 0, 2), _drawn(stream, wanted[2], 0, 2)
    moves = _drawn(stream, wanted[1], 1, w.USUAL_MOVES)
    # With as many choices of trips as there are splits, even one move has a history in each.
    count, order = _lead_up(stream, moves, 2 if classic else _SPLITS, events)
    if not classic:
        while _split_of(events[:count], first) != split:
            count, order = _lead_up(stream, moves, _SPLITS, events)
        way = _drawn(stream, settings.way, 0, len(w.WAYS))
        count = _varied(stream, way, events, count)
    count = _ending(stream, twin, way, classic, events, count)
    late = _drawn(stream, EITHER if classic else wanted[3], 0, LATE_PASSAGES)
    # By now there is nothing to see.
    events[count : count + late] = w.TURN if way == w.LOOKS_AWAY else w.DOOR
    lowest, stride = ((order + split) % _SPLITS, _SPLITS) if classic else (0, 1)
    state[:] = 0
    state[w.PLAN] = lowest + stride * below(stream, (w.PLANS - lowest + stride - 1) // stride)
    for slot in (w.STAR, w.BELIEF, w.FIRST, w.BY_PRESENCE, w.BY_SIGHT):
        state[slot] = first
    state[w.WITNESSED] = state[w.INSIDE] = 1
    state[w.MOVES], state[w.CLOSE_AT], state[w.BELL_AT] = moves, count, count + settings.delay
    if not classic:
        group = _SPLITS if settings.new_looks else split
        state[w.LOOK], state[w.TOY] = 1 + group * w.LOOKS + below(stream, w.LOOKS), below(stream, 2)
        state[w.BELL_AT] += below(stream, settings.longest_delay - settings.delay + 1)
        for step in range(count + late, min(state[w.BELL_AT], len(events))):
            events[step] = w.ROLL if below(stream, _PAUSE_ONE_IN) == 0 else w.PAUSE
