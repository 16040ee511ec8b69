"""The rules of Relay Chain, compiled. Every face of the world steps through `advance`."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from relay_env.chain import codes as c

Ints = NDArray[np.int32]
Bytes = NDArray[np.uint8]

NO_GRACE = -1
STEP_CENTS = -1

in_place = njit(cache=True, _nrt=False)
"""Compiles a function that makes no array. Counting references would take most of its time."""


@in_place
def begin(places: Ints, state: Ints) -> None:
    """Put everybody on their start, with no stiff gates."""
    state[:] = 0
    for role in range(3):
        state[c.ROW + role] = places[role, 0]
        state[c.COL + role] = places[role, 1]
    state[c.CROSSED_AT : c.CROSSED_AT + 2] = -1


@in_place
def is_open(state: Ints, gate: int) -> bool:
    return bool(state[c.GRIP + gate] == c.HELD and (gate == 0 or state[c.GRIP] == c.LET_GO))


@in_place
def is_crossed(state: Ints, gate: int) -> bool:
    return bool(state[c.CROSSED_AT + gate] >= 0)


@in_place
def sees(state: Ints, role: int, row: int, col: int, radius: int) -> bool:
    return bool(abs(state[c.ROW + role] - row) + abs(state[c.COL + role] - col) <= radius)


@in_place
def stands_on(places: Ints, state: Ints, role: int, place: int) -> bool:
    return sees(state, role, places[place, 0], places[place, 1], 0)


@in_place
def _move(walls: Bytes, places: Ints, state: Ints, role: int, action: int) -> bool:
    """Move one agent. True if it walked into a closed gate."""
    row = state[c.ROW + role] + c.ROW_STEP[action]
    col = state[c.COL + role] + c.COL_STEP[action]
    if not (0 <= row < walls.shape[0] and 0 <= col < walls.shape[1]) or walls[row, col]:
        return False
    for gate in range(2):
        gate_col = np.int64(places[c.GATE + gate, 1])
        if gate_col in (col, col - c.COL_STEP[action]) and (
            role != c.TRAVELLER or action != c.RIGHT
        ):
            return False
        if col == gate_col:
            if not is_open(state, gate):
                return True
            if state[c.STIFF + gate] > 0:
                state[c.STIFF + gate] -= 1
                return False
    state[c.ROW + role] = row
    state[c.COL + role] = col
    return False


@in_place
def advance(
    walls: Bytes, places: Ints, state: Ints, actions: Ints, radius: int, grace: int, limit: int
) -> float:
    """Play one step in place, and return the team's reward."""
    state[c.STEP] += 1
    cents = STEP_CENTS
    early = False
    # The traveller goes first, so it meets the gates as they were at the start of the step.
    bumped = _move(walls, places, state, c.TRAVELLER, actions[c.TRAVELLER])
    for holder in range(2):
        if state[c.GRIP + holder] != c.HELD:
            _move(walls, places, state, holder, actions[holder])
            on_lever = stands_on(places, state, holder, c.LEVER + holder)
            if on_lever and state[c.GRIP + holder] == c.IDLE:
                state[c.GRIP + holder] = c.HELD
        elif actions[holder] == c.RELEASE:
            state[c.GRIP + holder] = c.LET_GO
            early = early or not is_crossed(state, holder)
        elif is_crossed(state, holder):
            cents -= 3

    row, col = state[c.ROW + c.TRAVELLER], state[c.COL + c.TRAVELLER]
    for holder in range(2):
        if col <= places[c.GATE + holder, 1]:
            continue
        if not is_crossed(state, holder):
            state[c.CROSSED_AT + holder] = state[c.STEP]
        if grace != NO_GRACE and state[c.STEP] - state[c.CROSSED_AT + holder] >= grace:
            state[c.GRIP + holder] = c.LET_GO
        if sees(state, holder, row, col, radius):
            state[c.SAW + holder] = 1

    if early or bumped:
        state[c.OUTCOME] = c.EARLY_RELEASE if early else c.CLOSED_GATE
        cents -= 100
    elif stands_on(places, state, c.TRAVELLER, c.GOAL) and state[c.GRIP + 1] == c.LET_GO:
        state[c.OUTCOME] = c.SUCCESS
        cents += 100
    elif state[c.STEP] >= limit:
        state[c.OUTCOME] = c.TIMEOUT
    return cents / 100
