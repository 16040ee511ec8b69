"""Symbolic observations as text."""

import numpy as np

from relay_env.base import Narration
from relay_env.chain import codes as c
from relay_env.chain.rules import Bytes

_SYMBOLS = np.array(list("?.#GAABBaaabbb"))
_THINGS = {
    c.GOAL_TILE: "the goal",
    **{
        c.GATE_TILE + 2 * holder + is_open: f"gate {name} ({state})"
        for holder, name in enumerate("AB")
        for is_open, state in enumerate(("closed", "open"))
    },
    **{
        c.LEVER_TILE + 3 * holder + grip: f"lever {name} ({state})"
        for holder, name in enumerate("ab")
        for grip, state in enumerate(("free", "gripped", "let go"))
    },
}
MAX_LEGEND = 600
LEGEND = (
    "Here each picture is given as a map: ? is hidden, . is floor, # is a wall and G is the star. "
    "1 is holder_0, the orange disc, 2 is holder_1, the blue diamond, and 3 is traveller_0. From "
    "left to right lie the grey room, gate A with its lever a, the yellow room, gate B with its "
    "lever b, and the light blue room."
)
"""Ties the map's letters to the colours and shapes that the briefings speak of."""


def describe(cells: Bytes) -> str:
    """The map with `?` for fog, then a line for each thing in it."""
    grid = _SYMBOLS[cells[..., c.TILE]]
    lines = []
    for role, name in enumerate(c.ROLES):
        for row, col in np.argwhere(cells[..., c.AGENTS] >> role & 1):
            grid[row, col] = c.MARKS[role]
            lines.append(f"{name} at row {row}, column {col}")
    for row, col in np.argwhere(cells[..., c.TILE] >= c.GOAL_TILE):
        lines.append(f"{_THINGS[cells[row, col, c.TILE]]} at row {row}, column {col}")
    return "\n".join([*("".join(row) for row in grid), *lines])


def narrate(cells: Bytes, role: str) -> str:
    """`describe`, addressed to a role."""
    return Narration(f"You are {role}.\n{describe(cells)}")
