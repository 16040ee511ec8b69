"""A cache with a budget."""

import math
from collections.abc import Hashable
from operator import itemgetter
from typing import Generic, TypeVar

from cachetools import LRUCache

V = TypeVar("V")


class Store(Generic[V]):
    """Drops the least recently used values beyond a total cost of `budget`, which may change."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self._items: LRUCache[Hashable, tuple[V, int]] = LRUCache(math.inf, itemgetter(1))
        self.clear = self._items.clear

    @property
    def cost(self) -> int:
        return int(self._items.currsize)

    def get(self, key: Hashable) -> V | None:
        return self._items.get(key, (None,))[0]

    def put(self, key: Hashable, value: V, cost: int = 1) -> None:
        self._items.pop(key, None)
        if cost <= self.budget:  # or it would push out everything else, and then itself
            self._items[key] = value, cost
        while self.cost > self.budget:
            self._items.popitem()
