"""A layout as a value: its routes, its TB/FB access and its text."""

from collections import deque
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from relay_env.chain import codes as c
from relay_env.chain.rules import Bytes, Ints

Cell = tuple[int, int]
MOVES = (c.UP, c.DOWN, c.RIGHT, c.LEFT)


def moved(cell: Cell, action: int) -> Cell:
    return cell[0] + c.ROW_STEP[action], cell[1] + c.COL_STEP[action]


def distance(one: Cell, other: Cell) -> int:
    """Rows plus columns, whatever walls lie between."""
    return abs(one[0] - other[0]) + abs(one[1] - other[1])


@dataclass(frozen=True, eq=False)
class Layout:
    """`walls` is (rows, columns). `places` is (8, 2), in the order of `123abABG`."""

    walls: Bytes
    places: Ints

    def __str__(self) -> str:
        cells = np.where(self.walls, "#", ".")
        cells[self.places[:, 0], self.places[:, 1]] = list(c.MARKS)
        return "\n".join("".join(row) for row in cells)

    def cell(self, place: int) -> Cell:
        return int(self.places[place, 0]), int(self.places[place, 1])

    def before(self, gate: int) -> Cell:
        return moved(self.cell(c.GATE + gate), c.LEFT)

    def beyond(self, gate: int) -> Cell:
        return moved(self.cell(c.GATE + gate), c.RIGHT)

    @cached_property
    def floor(self) -> frozenset[Cell]:
        """Cells that anybody can stand on: neither walls nor gates."""
        cells = {(int(row), int(col)) for row, col in np.argwhere(self.walls == 0)}
        return frozenset(cells - {self.cell(c.GATE), self.cell(c.GATE + 1)})

    @cached_property
    def _routes(self) -> dict[Cell, dict[Cell, int]]:
        return {}

    def steps_to(self, target: Cell) -> dict[Cell, int]:
        """Steps to `target` from each cell that reaches it without passing a gate."""
        if target not in self._routes:
            steps = {target: 0} if target in self.floor else {}
            queue = deque(steps)
            while queue:
                cell = queue.popleft()
                for neighbour in (moved(cell, action) for action in MOVES):
                    if neighbour in self.floor and neighbour not in steps:
                        steps[neighbour] = steps[cell] + 1
                        queue.append(neighbour)
            self._routes[target] = steps
        return self._routes[target]

    def toward(self, cell: Cell, target: Cell) -> int:
        """The first action of a shortest route; `stay` on the target."""
        steps = self.steps_to(target)
        closer = steps[cell] - 1
        return next((move for move in MOVES if steps.get(moved(cell, move)) == closer), c.STAY)

    def access(self, holder: int, radius: int) -> str:
        """`TB`, `FB`, or `partial` for a lever that is neither."""
        lever = self.cell(c.LEVER + holder)
        crossing = self.cell(c.GATE + holder), self.beyond(holder)
        if all(distance(lever, cell) <= radius for cell in crossing):
            return "TB"
        telling = {self.before(holder)}
        for gate in range(holder, 2):
            start, end = self.beyond(gate), self.cell(c.GOAL) if gate else self.before(1)
            out, back = self.steps_to(start), self.steps_to(end)
            telling |= {cell for cell in out if out[cell] + back[cell] == out[end]}
            telling.add(self.cell(c.GATE + gate))
        return "FB" if all(distance(lever, cell) > radius for cell in telling) else "partial"
