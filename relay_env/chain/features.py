"""A short vector for a small network, made from a role's own symbolic view and nothing else.

It serves Relay Chain and its recall variant. A holder's *target* is its lever. The traveller's is
the gate out of the room it is in, and in the last room the goal.
"""

import numpy as np
from numba import njit
from numpy.typing import ArrayLike, NDArray

from relay_env.chain import codes as c
from relay_env.chain.generator import SIDE
from relay_env.chain.rules import Bytes, Ints
from relay_env.errors import InputError

Features = NDArray[np.float32]

# A bearing says where a thing lies. It is all zeros while the thing is in the fog.
SEEN, ABOVE, BELOW, LEFT_OF, RIGHT_OF, DISTANCE = range(6)
BEARING = 6
DISTANCE_UNIT = 5

TARGET, GATE, TRAVELLER = 0, BEARING, 2 * BEARING  # three bearings
GATE_OPEN, GATE_CLOSED, BELL = range(3 * BEARING, 3 * BEARING + 3)
# The rest are one-hot. A holder's stage is its grip, and the traveller's the gates behind it.
ROLE = BELL + 1
STAGE = ROLE + 3
TRAVELLER_ROOM = STAGE + 3
ROW = TRAVELLER_ROOM + 3
COL = ROW + SIDE
WIDTH = COL + SIDE


@njit(cache=True)
def _bearing(out: Features, first: int, down: int, across: int) -> None:
    out[first + SEEN] = 1
    out[first + ABOVE], out[first + BELOW] = down < 0, down > 0
    out[first + LEFT_OF], out[first + RIGHT_OF] = across < 0, across > 0
    out[first + DISTANCE] = (abs(down) + abs(across)) / DISTANCE_UNIT


@njit(cache=True)
def _own_cell(cells: Bytes) -> tuple[int, int]:
    for row in range(cells.shape[0]):
        for col in range(cells.shape[1]):
            if cells[row, col, c.SIGHT] >= c.SELF:
                return row, col
    return 0, 0


@njit(cache=True)
def _describe(cells: Bytes, role: int, out: Features) -> None:
    rows, cols, _ = cells.shape
    here_row, here_col = _own_cell(cells)
    here = cells[here_row, here_col]
    stage, gate = 0, role
    if role == c.TRAVELLER:
        on_gate_b = here[c.TILE] >= c.GATE_TILE + 2
        stage = gate = here[c.ROOM] - 1 if here[c.ROOM] else int(on_gate_b)
    for row in range(rows):
        for col in range(cols):
            tile, down, across = cells[row, col, c.TILE], row - here_row, col - here_col
            if cells[row, col, c.AGENTS] >> c.TRAVELLER and role != c.TRAVELLER:
                _bearing(out, TRAVELLER, down, across)
                # Counted from the holder's own room, so that one rule serves both holders.
                for room in range(3):
                    there = cells[row, col, c.ROOM] == room + 1
                    out[TRAVELLER_ROOM + (room - role) % 3] = there
            if tile < c.GOAL_TILE:
                continue
            if tile >= c.LEVER_TILE:
                if (tile - c.LEVER_TILE) // 3 == role:
                    _bearing(out, TARGET, down, across)
                    stage = (tile - c.LEVER_TILE) % 3
            elif tile == c.GOAL_TILE:
                if gate == 2:
                    _bearing(out, TARGET, down, across)
            elif (tile - c.GATE_TILE) // 2 == gate:
                _bearing(out, GATE, down, across)
                out[GATE_OPEN if tile % 2 else GATE_CLOSED] = 1
                if role == c.TRAVELLER:
                    _bearing(out, TARGET, down, across)
    out[BELL] = here[c.SIGHT] > c.SELF
    out[ROLE + role] = out[STAGE + stage] = 1
    out[ROW + here_row * SIDE // rows] = out[COL + here_col * SIDE // cols] = 1


@njit(cache=True)
def _features(views: Bytes, roles: Ints) -> Features:
    out = np.zeros((len(views), WIDTH), np.float32)
    for i in range(len(views)):
        _describe(views[i], roles[i], out[i])
    return out


def features(views: Bytes, roles: ArrayLike) -> Features:
    """(count, WIDTH) for `views` (count, rows, columns, 4). `roles` gives each one's, by name."""
    names = np.asarray(roles)
    matches = names.reshape(-1, 1) == np.array(c.ROLES)
    if not matches.any(axis=1).all():
        raise InputError(f"features exist for {', '.join(c.ROLES)}, not for {np.unique(names)}")
    shaped = views.ndim == 4 and views.shape[::3] == (len(matches), len(c.CHANNEL_MAX))
    if not shaped or views.dtype != np.uint8 or views[..., c.ROOM].max(initial=0) > 3:
        raise InputError(
            f"features need {len(matches)} symbolic views of Relay Chain, not {views.dtype} of "
            f"shape {views.shape}"
        )
    return _features(np.ascontiguousarray(views), matches.argmax(axis=1).astype(np.int32))
