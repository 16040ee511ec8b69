"""cachetools' LRU cache, for values that come with their cost, under a budget that may change."""

from collections.abc import Hashable
from contextlib import suppress
from operator import itemgetter
from typing import Generic, TypeVar

from cachetools import LRUCache

V = TypeVar("V")


class Store(Generic[V]):
    """Drops the least recently used values beyond a total cost of `budget`."""

    def __init__(self, budget: int) -> None:
        self._items: LRUCache[Hashable, tuple[V, int]] = LRUCache(budget, itemgetter(1))

    @property
    def budget(self) -> int:
        """The most that all values may cost together. Setting it keeps the latest that fit."""
        return int(self._items.maxsize)

    @budget.setter
    def budget(self, budget: int) -> None:
        earlier, self._items = self._items, LRUCache(budget, itemgetter(1))
        while earlier:
            key, (value, cost) = earlier.popitem()
            Store.put(self, key, value, cost)  # a subclass has stored it elsewhere already

    @property
    def cost(self) -> int:
        """Of all the values that it holds."""
        return int(self._items.currsize)

    def get(self, key: Hashable) -> V | None:
        """The value under `key`, or None."""
        return self._items.get(key, (None,))[0]

    def put(self, key: Hashable, value: V, cost: int = 1) -> None:
        """Keep `value`, unless it alone costs more than the budget."""
        self._items.pop(key, None)
        with suppress(ValueError):
            self._items[key] = value, cost

    def clear(self) -> None:
        """Drop every value."""
        self._items.clear()
