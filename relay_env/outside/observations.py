"""An observation of any Gymnasium space, taken apart into words and arrays."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from relay_env.outside.actions import ranges_of

Part = str | NDArray[Any]


class Reader:
    """Takes the observations of one world apart.

    An env may fill its dicts in another order from step to step. The first order that the reader
    meets holds for good, so that each entry of an array keeps its meaning.
    """

    def __init__(self) -> None:
        self._orders: dict[frozenset[Any], tuple[Any, ...]] = {}

    def _keys(self, observation: Mapping[Any, Any]) -> tuple[Any, ...]:
        keys = tuple(key for key in observation if key != "action_mask")
        return self._orders.setdefault(frozenset(keys), keys)

    def parts(self, observation: Any, name: str = "") -> Iterator[tuple[str, Part]]:
        """Each text, and a copy of each array, under the keys that lead to it."""
        if isinstance(observation, spaces.GraphInstance):
            observation = observation._asdict()
        if isinstance(observation, Mapping):
            for key in self._keys(observation):
                yield from self.parts(observation[key], f"{name} {key}".strip())
        elif isinstance(observation, tuple) or _is_uneven(observation):
            for part in observation:
                yield from self.parts(part, name)
        elif isinstance(observation, str):
            yield name, observation
        elif observation is not None:
            yield name, np.array(observation)

    def symbols(self, space: Any, observation: Any) -> Iterator[range | None]:
        """For each number in the observation, the values among which `space` says that it picks.
        None stands for a number that it does not declare to be such a choice."""
        if isinstance(space, spaces.Dict) and isinstance(observation, Mapping):
            for key in self._keys(observation):
                yield from self.symbols(space.spaces.get(key), observation[key])
        elif isinstance(space, spaces.Tuple):
            for pair in zip(space.spaces, observation, strict=False):
                yield from self.symbols(*pair)
        elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            yield from ranges_of(space)
        else:
            for _, part in self.parts(observation):
                yield from [] if isinstance(part, str) else [None] * part.size


def blank(space: Any) -> Any:
    """Stands in for the observation of an agent that has yet to join: zeros, and no words."""

    def emptied(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: emptied(part) for key, part in value.items()}
        if isinstance(value, tuple):
            return tuple(map(emptied, value))
        if isinstance(value, str):
            return ""
        return None if value is None else np.zeros_like(value)

    space = copy.deepcopy(space)  # the env may draw from its own
    space.seed(0)
    return emptied(space.sample())


def _is_uneven(observation: Any) -> bool:
    """Whether it is a list or an array that holds more than numbers of one shape."""
    if isinstance(observation, np.ndarray):
        return observation.ndim > 0 and observation.dtype.kind in "UO"
    try:
        return isinstance(observation, list) and np.array(observation).dtype.kind not in "biuf"
    except ValueError:
        return True
