"""A cache with a budget."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

V = TypeVar("V")


class Store(Generic[V]):
    """Holds values up to a total cost, and drops the least recently used."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.cost = 0
        self._items: OrderedDict[Hashable, tuple[V, int]] = OrderedDict()

    def get(self, key: Hashable) -> V | None:
        if key not in self._items:
            return None
        self._items.move_to_end(key)
        return self._items[key][0]

    def put(self, key: Hashable, value: V, cost: int = 1) -> None:
        if key in self._items:
            self.cost -= self._items.pop(key)[1]
        if cost > self.budget:  # it would push out everything else, and then itself
            return
        self._items[key] = value, cost
        self.cost += cost
        while self.cost > self.budget:
            self.cost -= self._items.popitem(last=False)[1][1]

    def clear(self) -> None:
        self._items.clear()
        self.cost = 0
