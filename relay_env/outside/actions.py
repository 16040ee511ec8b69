"""The actions of a Gymnasium space as a numbered list, and which of them a mask allows."""

import copy
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, reduce
from itertools import product
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from relay_env.errors import InputError

MOST_COMBINATIONS = 10_000
"""A space with several parts is offered as every combination of them, up to this many."""


class ActionList:
    """Every action of `space`, in the order in which its last part changes fastest."""

    def __init__(self, space: Any) -> None:
        self.space, self._actions = space, _listed(space)

    def __len__(self) -> int:
        return len(self._actions)

    def __getitem__(self, number: int) -> Any:
        """The action as the env takes it. It is a copy, which the env may change."""
        return copy.deepcopy(self._actions[number])

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Each action's own value, in JSON."""
        return tuple(map(_name, self._actions))

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.names)}

    def number_of(self, action: Any, whose: str) -> int:
        """The place of one of the env's actions in the list. `whose` names it in an error."""
        if (number := self._numbers.get(_name(action))) is None:
            raise InputError(f"{whose} must be in {self.space}, and is {action!r}")
        return number

    def allowed_by(self, mask: Any) -> tuple[bool, ...]:
        """Marks the legal actions. `mask` is as for the space's `sample`, or for MaskablePPO."""
        try:
            return tuple(_allowed(self.space, mask).tolist())
        except (ValueError, TypeError, KeyError):
            raise InputError(
                f"the action mask {mask!r:.200} does not fit {self.space}: it needs 1 for each "
                "legal value and 0 for each other one. `mask` in a WorldSpec can translate it"
            ) from None


def ranges_of(space: Any) -> list[range]:
    """The values that each entry may take, in a space of whole numbers or of arrays of them."""
    lows: Any
    highs: Any
    if isinstance(space, spaces.Discrete):
        lows, highs = space.start, int(space.start) + int(space.n) - 1
    elif isinstance(space, spaces.MultiDiscrete):
        lows, highs = space.start, space.start.astype(int) + space.nvec - 1
    elif isinstance(space, spaces.MultiBinary):
        lows, highs = np.zeros(space.shape), np.ones(space.shape)
    elif isinstance(space, spaces.Box) and np.dtype(space.dtype).kind in "iub":
        lows, highs = space.low, space.high
    else:
        raise InputError(
            f"the values of {space} cannot be listed. Wrap the env so that it offers a list of "
            "actions, as gymnasium.wrappers.DiscretizeAction does"
        )
    bounds = zip(np.ravel(lows), np.ravel(highs), strict=True)
    return [range(int(low), int(high) + 1) for low, high in bounds]


def _listed(space: Any) -> Sequence[Any]:
    if isinstance(space, spaces.Discrete):
        return ranges_of(space)[0]
    if isinstance(space, spaces.OneOf):
        return [(i, action) for i, part in enumerate(space.spaces) for action in _listed(part)]
    if isinstance(space, spaces.Tuple):
        return list(_combinations([_listed(part) for part in space.spaces]))
    if isinstance(space, spaces.Dict):
        choices = _combinations([_listed(part) for part in space.values()])
        return [dict(zip(space.keys(), choice, strict=True)) for choice in choices]
    choices = _combinations(ranges_of(space))
    return [np.array(choice, space.dtype).reshape(space.shape) for choice in choices]


def _combinations(parts: Sequence[Sequence[Any]]) -> Iterator[tuple[Any, ...]]:
    if math.prod(len(part[: MOST_COMBINATIONS + 1]) for part in parts) > MOST_COMBINATIONS:
        raise InputError(
            f"their parts have more than {MOST_COMBINATIONS:,} combinations. Wrap the env so that "
            "it offers a shorter list of actions"
        )
    return product(*parts)


def _name(action: Any) -> str:
    """The same for an array and a list, and for True and 1."""

    def plain(value: Any) -> Any:
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, Mapping):
            return dict(sorted((str(key), plain(part)) for key, part in value.items()))
        if isinstance(value, list | tuple):
            return [plain(part) for part in value]
        return int(value) if isinstance(value, int) else value

    return json.dumps(plain(action), default=repr, ensure_ascii=False)


def _allowed(space: Any, mask: Any) -> NDArray[np.bool_]:
    """Raises a ValueError, TypeError or KeyError where the mask does not fit."""
    if mask is None:
        return np.ones(len(_listed(space)), np.bool_)
    if isinstance(space, spaces.Dict):
        parts = [_allowed(part, mask[name]) for name, part in space.items()]
    elif isinstance(space, spaces.Tuple | spaces.OneOf):
        parts = [_allowed(*pair) for pair in zip(space.spaces, mask, strict=True)]
    else:
        marks, sizes = _flat(mask), [len(values) for values in ranges_of(space)]
        if isinstance(space, spaces.MultiBinary) and len(marks) == len(sizes):
            # To Gymnasium, 0 and 1 fix an entry at that value, and 2 leaves it free.
            marks = np.column_stack([marks != 1, marks != 0]).ravel()
        if len(marks) != sum(sizes) or not np.isin(marks, (0, 1)).all():
            raise ValueError
        parts = np.split(marks.astype(np.bool_), np.cumsum(sizes)[:-1])
    if isinstance(space, spaces.OneOf):
        return np.concatenate(parts)
    return np.ravel(reduce(np.logical_and.outer, parts))


def _flat(mask: Any) -> NDArray[Any]:
    if isinstance(mask, list | tuple) and not np.isscalar(next(iter(mask), 0)):
        return np.concatenate([_flat(part) for part in mask])
    return np.ravel(np.asarray(mask))
