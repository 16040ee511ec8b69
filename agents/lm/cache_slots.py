"""Preallocated keys and values for the replies that are being written, and attention over them.

A reply reads two slots. The first holds the unedited start of its prompt, and serves all replies
with that prefix. The second is its own: the rest of the prompt, and the tokens written so far.
Attention reads both where they lie, so a step copies no key.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from agents.lm.adapter import Reach
from agents.lm.devices import upload
from agents.lm.packing import KeysValues


def token_bytes(like: KeysValues) -> int:
    """What one token takes in a slot, for a model whose keys and values look like these."""
    return sum(stack[:, :, 0].numel() * _held_as(stack).itemsize for stack in like)


def _held_as(stack: Tensor) -> torch.dtype:
    """Scores in 16 bits would be far coarser than those of the fused kernel."""
    return torch.promote_types(stack.dtype, torch.float32)


class Slots:
    """Room for `count` runs of up to `length` tokens, with keys and values shaped as in `like`."""

    def __init__(self, like: KeysValues, count: int, length: int) -> None:
        self.count, self.length = count, length
        self._dtypes = [stack.dtype for stack in like]
        self._stacks = []
        for stack in like:
            parts, heads, _, width = stack.shape
            shape = (parts, count, heads, length, width)
            self._stacks.append(stack.new_zeros(shape, dtype=_held_as(stack)))

    @property
    def layers(self) -> list[tuple[Tensor, Tensor]]:
        """Each layer's keys and values, as (slots, heads, tokens, width)."""
        in_turn = [part for stack in self._stacks for part in stack]
        return list(zip(in_turn[::2], in_turn[1::2], strict=True))

    def reserve(self, length: int, expected: int) -> None:
        """Make room for `length` tokens in each slot. It doubles, up to the most `expected`."""
        if length > self.length:
            added = max(length, min(2 * self.length, expected)) - self.length
            self._stacks = [pad(stack, (0, 0, 0, added)) for stack in self._stacks]
            self.length += added

    def fill(self, slot: int, pieces: Sequence[KeysValues]) -> None:
        """Put these pieces in a row at the start of the slot. What lay there is masked later."""
        for stack, parts in zip(self._stacks, zip(*pieces, strict=True), strict=False):
            joined = torch.cat(parts, dim=2)
            stack[:, slot, :, : joined.shape[2]] = joined

    def read(self, slot: int, length: int) -> KeysValues:
        """A copy of the slot's first tokens."""
        pairs = zip(self._stacks, self._dtypes, strict=True)
        return [stack[:, slot, :, :length].to(dtype, copy=True) for stack, dtype in pairs]


class _Readers:
    """Which of some `slots` each reply reads. Those of one slot go through one product.

    `length` is that of the longest run that any of them reads.
    """

    def __init__(self, slots: Slots, taken: Sequence[int], length: int) -> None:
        first, end = min(taken), max(taken) + 1
        self.length = length
        self.layers = [(keys[first:end], values[first:end]) for keys, values in slots.layers]
        seated: Counter[int] = Counter()
        seats = []
        for slot in taken:
            seats.append(seated[slot])
            seated[slot] += 1
        rows = np.array(taken) - first
        replies = np.zeros((end - first, max(seats) + 1), np.int64)  # an empty seat repeats one
        replies[rows, seats] = np.arange(len(taken))
        self.indices = cache(lambda device: [upload(x, device) for x in (rows, seats, replies)])

    def scores(self, queries: Tensor, layer: int) -> Tensor:
        """From (replies, key heads, queries of each, width) to (..., tokens)."""
        return self._product(queries, self.layers[layer][0][:, :, : self.length].mT)

    def mixed(self, weights: Tensor, layer: int) -> Tensor:
        """From (replies, key heads, queries of each, tokens) to (..., width)."""
        return self._product(weights, self.layers[layer][1][:, :, : self.length])

    def _product(self, by_reply: Tensor, by_slot: Tensor) -> Tensor:
        rows, seats, replies = self.indices(by_slot.device)
        product = by_reply[replies].transpose(1, 2).flatten(2, 3) @ by_slot
        return product.unflatten(2, (replies.shape[1], by_reply.shape[2]))[rows, :, seats]


class SlotAttention:
    """Attention for a fixed set of replies, which a pass holds as one token each, side by side.

    Args:
        prefixes: The shared slots, and for each reply its slot and that slot's length.
        tails: The same for the replies' own slots.
        config: The decoder's.
        device: Where masks are made.
    """

    def __init__(
        self,
        prefixes: tuple[Slots, Sequence[int], Sequence[int]],
        tails: tuple[Slots, Sequence[int], Sequence[int]],
        config: Any,
        device: torch.device,
    ) -> None:
        self._prefixes, self._tails = (
            _Readers(slots, taken, max(lengths)) for slots, taken, lengths in (prefixes, tails)
        )
        self._starts = upload(prefixes[2], device)[:, None]
        self._columns = upload(tails[2], device) - 1  # of each reply's latest token, in its tail
        self._layer_types = getattr(config, "layer_types", None)

    def advance(self) -> Reach:
        """Make room for one more token of each reply. Gives how it stands to the keys before it."""
        self._columns = self._columns + 1
        self._tails.length += 1
        device, columns = self._columns.device, self._columns[:, None]
        in_prefix = torch.arange(self._prefixes.length, device=device)
        in_tail = torch.arange(self._tails.length, device=device)
        distance = torch.cat([self._starts + columns - in_prefix, columns - in_tail], dim=1)
        visible = torch.cat([in_prefix < self._starts, in_tail <= columns], dim=1)
        return Reach(visible, distance, torch.zeros_like(visible))

    def __call__(
        self,
        module: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attention_mask: Tensor,
        scaling: float | None = None,
        softcap: float | None = None,
        s_aux: Tensor | None = None,
        **_: Any,
    ) -> tuple[Tensor, None]:
        """An `attention_override.Attention`. `s_aux` are attention sinks, one for each head."""
        prefixes, tails = self._prefixes, self._tails
        layer = self._store(module.layer_idx, key, value)
        keys = tails.layers[layer][0]
        queries = query[0].transpose(0, 1).unflatten(1, (keys.shape[1], -1)).to(keys)
        queries = queries * (scaling or query.shape[-1] ** -0.5)
        scores = torch.cat([prefixes.scores(queries, layer), tails.scores(queries, layer)], dim=-1)
        if softcap:
            scores = (scores / softcap).tanh() * softcap
        scores += attention_mask.to(keys.device).view(len(scores), 1, 1, -1)
        if s_aux is not None:
            sinks = s_aux.to(scores).view(*scores.shape[1:3], 1).expand(len(scores), -1, -1, -1)
            scores = torch.cat([scores, sinks], dim=-1)
        weights = scores.softmax(-1)
        mixed = prefixes.mixed(weights.narrow(-1, 0, prefixes.length), layer)
        mixed += tails.mixed(weights.narrow(-1, prefixes.length, tails.length), layer)
        return mixed.flatten(1, 2)[None].to(query), None

    def _store(self, layer: int, key: Tensor, value: Tensor) -> int:
        """Keep the new tokens' keys and values. Gives the layer under which they are kept."""
        stored = self._tails.layers
        if layer >= len(stored):  # Gemma 4's late layers use those of the last one of their type
            types: Any = self._layer_types
            return max(earlier for earlier in range(len(stored)) if types[earlier] == types[layer])
        rows, columns = self._tails.indices(key.device)[0], self._columns.to(key.device)
        for slots, new in zip(stored[layer], (key, value), strict=True):
            slots[rows, :, columns] = new[0].transpose(0, 1).to(slots)
        return layer
