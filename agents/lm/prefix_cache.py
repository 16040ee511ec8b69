"""Moving the keys and values of shared segments out of a pass's cache, and into a later one."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import Any

import torch
from transformers import DynamicCache

from agents.lm.packing import KeysValues, Segment

_COPIED_AT_ONCE = 2048  # tokens; a whole pass's keys and values take 4 GB at 32B


def taken(cache: DynamicCache, segments: Sequence[Segment], start: int) -> Iterator[KeysValues]:
    """Copies for each of `segments`, which stand in a row in the cache, from `start` on."""
    lengths = [len(segment) for segment in segments]
    spans = zip(accumulate(lengths, initial=start), lengths, strict=False)
    for _, nearby in groupby(spans, lambda span: (span[0] - start) // _COPIED_AT_ONCE):
        starts, counts = zip(*nearby, strict=True)
        yield from _copies(cache, starts[0], counts)


def _copies(cache: DynamicCache, start: int, lengths: Sequence[int]) -> Iterator[KeysValues]:
    layers: list[Any] = cache.layers
    span = slice(start, start + sum(lengths))
    parts = [part[:, :, span] for layer in layers for part in (layer.keys, layer.values)]
    stacks = [torch.cat(list(run)) for _, run in groupby(parts, lambda p: (p.shape, p.device))]
    for pieces in zip(*(stack.split(lengths, dim=2) for stack in stacks), strict=True):
        yield [piece.clone() for piece in pieces]


def cache_of(segments: Sequence[Segment]) -> DynamicCache:
    """With no config the cache keeps every key, and sliding windows are left to the mask."""
    cache = DynamicCache()
    stacks = zip(*(segment.cached or [] for segment in segments), strict=True)
    parts = [part for pieces in stacks for part in torch.cat(pieces, dim=2).split(1)]
    for layer, (keys, values) in enumerate(zip(parts[::2], parts[1::2], strict=True)):
        cache.update(keys, values, layer)
    return cache
