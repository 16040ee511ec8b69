"""Layouts drawn from a seed, as TB/FB twins.

The random stream is SplitMix64, in integers, so a seed means one layout on every machine and
with every NumPy.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from relay_env.chain import codes as c
from relay_env.chain.rules import Bytes, Ints, begin, in_place

Stream = NDArray[np.uint64]

SIDE = 11
ROOM_WIDTH = 3
FB, TB, EITHER = 0, 1, -1
TWIN_RADII = (2, 9)  # outside these, a room has no TB cell or next to no FB cell


@in_place
def _next(stream: Stream) -> np.uint64:
    stream[0] += np.uint64(0x9E3779B97F4A7C15)
    z = stream[0]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.uint64(z ^ (z >> np.uint64(31)))


@in_place
def below(stream: Stream, bound: int) -> int:
    return int(np.int64(_next(stream) % np.uint64(bound)))


@in_place
def _distance_to_box(row: int, col: int, start: Ints, end: Ints, first: int, last: int) -> int:
    """Distance to the rows from `start` to `end`, within columns `first` to `last`.

    In an empty room the shortest routes between two cells fill exactly such a box.
    """
    low, high = min(start[0], end[0]), max(start[0], end[0])
    return int(max(low - row, 0, row - high) + max(first - col, 0, col - last))


@in_place
def _fits(places: Ints, holder: int, access: int, row: int, col: int, radius: int) -> bool:
    """Whether a lever at (row, col) gives the holder this access."""
    gate, gate_b, goal = places[c.GATE + holder], places[c.GATE + 1], places[c.GOAL]
    if access == TB:
        return bool(abs(row - gate[0]) + abs(col - gate[1] - 1) <= radius)
    nearest = min(
        _distance_to_box(row, col, gate, gate, gate[1] - 1, gate[1]),
        _distance_to_box(row, col, gate_b, goal, gate_b[1] + 1, goal[1]),
        _distance_to_box(row, col, gate_b, gate_b, gate_b[1], gate_b[1]),
    )
    if holder == 0:
        nearest = min(nearest, _distance_to_box(row, col, gate, gate_b, gate[1] + 1, gate_b[1] - 1))
    return nearest > radius


@in_place
def _draw_lever(stream: Stream, places: Ints, holder: int, access: int, radius: int) -> int:
    """A uniform choice among the cells that fit, as row * SIDE + column; -1 if none does."""
    first = holder * (ROOM_WIDTH + 1)
    chosen, count = -1, 0
    for row in range(SIDE):
        for col in range(first, first + ROOM_WIDTH):
            if _fits(places, holder, access, row, col, radius):
                count += 1
                if below(stream, count) == 0:
                    chosen = row * SIDE + col
    return chosen


@njit(cache=True)
def generate(
    stream: Stream, access: Ints, stiff: bool, radius: int, walls: Bytes, places: Ints, state: Ints
) -> None:
    """Draw a layout and start an episode on it, in place.

    `access` is TB, FB or EITHER for each holder. It changes no draw, so twins agree on all else.
    """
    radius = min(max(radius, TWIN_RADII[0]), TWIN_RADII[1])
    levers = np.full((2, 2), -1)
    while levers.min() < 0:
        for gate in range(2):
            places[c.GATE + gate, 0] = below(stream, SIDE)
            places[c.GATE + gate, 1] = gate * (ROOM_WIDTH + 1) + ROOM_WIDTH
        places[c.GOAL, 0] = below(stream, SIDE)
        places[c.GOAL, 1] = SIDE - 1 - below(stream, ROOM_WIDTH)
        for holder in range(2):
            for twin in (FB, TB):
                levers[holder, twin] = _draw_lever(stream, places, holder, twin, radius)

    cell = first_start = -1
    for role in range(3):
        room = role % 2
        while cell in (first_start, levers[room, FB], levers[room, TB]):
            cell = below(stream, SIDE) * SIDE + room * (ROOM_WIDTH + 1)
            cell += below(stream, ROOM_WIDTH)
        places[role, 0], places[role, 1] = divmod(cell, SIDE)
        cell = first_start = cell if role == 0 else first_start

    walls[:] = 0
    begin(places, state)
    for holder in range(2):
        drawn = below(stream, 2)
        twin = drawn if access[holder] == EITHER else access[holder]
        lever = places[c.LEVER + holder]
        lever[0], lever[1] = divmod(levers[holder, twin], SIDE)
        walls[:, places[c.GATE + holder, 1]] = 1
        walls[places[c.GATE + holder, 0], places[c.GATE + holder, 1]] = 0
        while below(stream, 5) != 0:  # each try fails with probability 0.8
            state[c.STIFF + holder] += stiff
