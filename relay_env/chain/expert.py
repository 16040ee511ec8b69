"""The expert's moves, compiled: what `expert_actions` gives, for worlds held as arrays."""

import numpy as np
from numba import njit

from relay_env.chain import codes as c
from relay_env.chain.layout import MOVES
from relay_env.chain.rules import Bytes, Ints, is_crossed, is_open


@njit(cache=True)
def toward(walls: Bytes, places: Ints, state: Ints, role: int, row: int, col: int) -> int:
    """The first action of `role`'s shortest route to (row, col), which passes no gate."""
    rows, cols = walls.shape
    here_row, here_col = state[c.ROW + role], state[c.COL + role]
    steps = np.zeros((rows + 2, cols + 2), np.int32)  # padded; 0 is unreached, 1 the target
    queue = np.empty((rows * cols, 2), np.int32)
    queue[0, 0], queue[0, 1], steps[row + 1, col + 1] = row, col, 1
    head, tail = 0, 1
    while head < tail and not steps[here_row + 1, here_col + 1]:
        row, col = queue[head, 0], queue[head, 1]
        head += 1
        for move in MOVES:
            y, x = row + c.ROW_STEP[move], col + c.COL_STEP[move]
            if not (0 <= y < rows and 0 <= x < cols) or walls[y, x] or steps[y + 1, x + 1]:
                continue
            if x != places[c.GATE, 1] and x != places[c.GATE + 1, 1]:
                steps[y + 1, x + 1] = steps[row + 1, col + 1] + 1
                queue[tail, 0], queue[tail, 1] = y, x
                tail += 1
    closer = steps[here_row + 1, here_col + 1] - 1
    for move in MOVES:
        if 0 < closer == steps[here_row + 1 + c.ROW_STEP[move], here_col + 1 + c.COL_STEP[move]]:
            return move
    return c.STAY


@njit(cache=True)
def expert(walls: Bytes, places: Ints, state: Ints, role: int) -> int:
    """A holder lets go once it has seen the crossing. The traveller enters only open gates."""
    if role != c.TRAVELLER:
        if state[c.GRIP + role] == c.IDLE:
            lever = places[c.LEVER + role]
            return toward(walls, places, state, role, lever[0], lever[1])
        return c.RELEASE if state[c.GRIP + role] == c.HELD and state[c.SAW + role] else c.STAY
    if is_crossed(state, 1):
        return toward(walls, places, state, role, places[c.GOAL, 0], places[c.GOAL, 1])
    gate = int(is_crossed(state, 0))
    row, col = places[c.GATE + gate, 0], places[c.GATE + gate, 1]
    if state[c.COL + role] == col:
        return c.RIGHT
    if state[c.ROW + role] == row and state[c.COL + role] == col - 1:
        return c.RIGHT if is_open(state, gate) else c.STAY
    return toward(walls, places, state, role, row, col - 1)
