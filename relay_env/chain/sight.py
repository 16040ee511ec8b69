"""What each agent sees, and the labels that follow from it."""

import numpy as np
from numpy.typing import NDArray

from relay_env.chain import codes as c
from relay_env.chain.rules import Bytes, Ints, in_place, is_crossed, is_open, sees


@in_place
def observe(
    walls: Bytes, places: Ints, state: Ints, role: int, radius: int, fog: bool, out: Bytes
) -> None:
    """Fill `out`, zeroed and of shape (rows, columns, 4). Fogged cells are never written."""
    rows, cols = walls.shape
    here_row, here_col = state[c.ROW + role], state[c.COL + role]
    reach = radius if fog else rows + cols
    col_a, col_b = places[c.GATE, 1], places[c.GATE + 1, 1]
    for row in range(max(0, here_row - reach), min(rows, here_row + reach + 1)):
        span = reach - abs(row - here_row)
        for col in range(max(0, here_col - span), min(cols, here_col + span + 1)):
            out[row, col, c.TILE] = c.WALL if walls[row, col] else c.FLOOR
            if not walls[row, col] and col != col_a and col != col_b:
                out[row, col, c.ROOM] = 1 + (col > col_a) + (col > col_b)
            out[row, col, c.SIGHT] = abs(row - here_row) + abs(col - here_col) <= radius
    mark(places, state, out)
    out[here_row, here_col, c.SIGHT] = c.SELF


@in_place
def mark(places: Ints, state: Ints, out: Bytes) -> None:
    """Put the levers, gates, goal and agents on those cells of `out` that are not fogged."""
    for place in range(c.LEVER, c.GOAL + 1):
        row, col = places[place, 0], places[place, 1]
        if out[row, col, c.TILE] == c.FOG:
            continue
        if place == c.GOAL:
            out[row, col, c.TILE] = c.GOAL_TILE
        elif place >= c.GATE:
            gate = place - c.GATE
            out[row, col, c.TILE] = c.GATE_TILE + 2 * gate + is_open(state, gate)
        else:
            holder = place - c.LEVER
            out[row, col, c.TILE] = c.LEVER_TILE + 3 * holder + state[c.GRIP + holder]
    for other in range(3):
        row, col = state[c.ROW + other], state[c.COL + other]
        if out[row, col, c.TILE] != c.FOG:
            out[row, col, c.AGENTS] |= 1 << other


@in_place
def observe_all(
    walls: Bytes, places: Ints, state: Ints, radius: int, views: Bytes, labels: NDArray[np.bool_]
) -> None:
    """Fill `views` (3, rows, columns, 4), zeroed, and `labels` (3 roles, 3 labels)."""
    for role in range(3):
        observe(walls, places, state, role, radius, True, views[role])
    label_all(places, state, radius, labels)


@in_place
def label_all(places: Ints, state: Ints, radius: int, labels: NDArray[np.bool_]) -> None:
    """Fill `labels` (3 roles, 3 labels)."""
    row, col = state[c.ROW + c.TRAVELLER], state[c.COL + c.TRAVELLER]
    for holder in range(2):
        gate = places[c.GATE + holder]
        saw = state[c.SAW + holder] != 0
        labels[holder, 0] = is_crossed(state, holder)
        labels[holder, 1] = saw
        labels[holder, 2] = (
            saw
            or sees(state, holder, row, col, radius)
            or sees(state, holder, gate[0], gate[1] + 1, radius)
        )
    past = is_crossed(state, 1)
    gate = places[c.GATE + is_crossed(state, 0)]
    labels[c.TRAVELLER, 0] = past
    labels[c.TRAVELLER, 1] = past
    labels[c.TRAVELLER, 2] = past or sees(state, c.TRAVELLER, gate[0], gate[1], radius)
