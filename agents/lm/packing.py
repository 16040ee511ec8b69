"""Laying many jobs out as one sequence, in which every distinct prefix stands once.

A prompt is cut into segments: the text before its first view, each view with the text that leads
up to it, and the rest but for the last token. In a prompt with no image, that rest is cut every few
tokens. Segments form a tree. Each job adds a private leaf, from the segment that its edits first
touch to its last token.
"""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from agents.lm.adapter import Reach
from agents.lm.context import Picture
from agents.lm.devices import upload
from agents.lm.prompts import Job, Prompt, Tokens
from agents.sites import Placed

KeysValues = list[Tensor]
"""Keys and values in turn, layer by layer. Neighbours of one shape on one device are stacked, as
(count, heads, tokens, width), so that moving them takes few operations."""

Lookup = Callable[[Hashable], KeysValues | None]
"""Gives the cached keys and values of a segment's key."""

_TEXT_STRIDE = 8


@dataclass(eq=False)
class Segment:
    """Tokens [start, end) of a prompt. `key` stands for them and for all that precedes them."""

    key: Hashable
    tokens: Tokens
    start: int
    end: int
    pictures: tuple[Picture, ...]
    ancestors: list[Hashable]
    cached: KeysValues | None = None

    def __len__(self) -> int:
        return self.end - self.start

    @property
    def prefix(self) -> Hashable:
        """Stands for all the tokens before it."""
        return self.ancestors[-1] if self.ancestors else None


def cut(job: Job, tokens: Tokens, cached: Lookup) -> tuple[list[Segment], Segment]:
    """The job's shared segments, and its leaf.

    A thought is one segment, from the leaf that it was written after to its last token but one. If
    it was edited it cannot run as a shared segment, so it is one only while it is `cached`.
    """
    prompt, touched = job.prompt, job.first_touched(tokens)
    thought, first_turn = prompt.thought, tokens.first_turn
    if not (thought and first_turn):
        return _cut_turn(prompt, tokens, touched)
    edited = Job(prompt.first_turn, thought.edits).first_touched(first_turn)
    shared, leaf = _cut_turn(prompt, first_turn, min(touched, edited))
    end, key = leaf.end + len(thought.tokens) - 1, thought_key(leaf, thought.tokens, thought.edits)
    if not thought.tokens or touched < end or (thought.edits and cached(key) is None):
        return shared, replace(leaf, tokens=tokens, end=len(tokens.ids))
    shared.append(replace(leaf, key=key, tokens=tokens, end=end))
    if not thought.edits and touched == tokens.last:
        question = key, tokens.ids[end:touched]
        shared.append(Segment(question, tokens, end, touched, (), [one.key for one in shared]))
    ancestors = [segment.key for segment in shared]
    return shared, Segment(None, tokens, shared[-1].end, len(tokens.ids), (), ancestors)


def thought_key(leaf: Segment, written: tuple[int, ...], edits: tuple[Placed, ...]) -> Hashable:
    """The key of a leaf together with the reply that was written after it under these edits."""
    pictures = tuple(picture.key for picture in leaf.pictures)
    return leaf.prefix, leaf.tokens.ids[leaf.start :], pictures, written, edits


def _cut_turn(prompt: Prompt, tokens: Tokens, touched: int) -> tuple[list[Segment], Segment]:
    """The leaf holds token `touched`. No cut falls in an image."""
    last, views = tokens.last, tokens.views
    cuts = {0, last, *(end for _, end in views), *(start for start, _ in views[:1])}
    if not tokens.spans:
        cuts |= set(range(views[-1][1] if views else 0, last, _TEXT_STRIDE))
    shared = sorted(index for index in cuts if index <= touched)
    segments: list[Segment] = []
    so_far = hashlib.sha256()
    images = list(zip(prompt.pictures, tokens.spans, strict=True))
    for start, end in pairwise([*shared, len(tokens.ids)]):
        pictures = tuple(picture for picture, span in images if start <= span[0] < end)
        so_far.update(repr((tokens.ids[start:end], [one.key for one in pictures])).encode())
        ancestors = [segment.key for segment in segments]
        segments.append(Segment(so_far.digest(), tokens, start, end, pictures, ancestors))
    return segments[:-1], segments[-1]


@dataclass
class Pack:
    """The jobs of one forward pass, and the segments that they need."""

    jobs: list[Job] = field(default_factory=list)
    leaves: list[Segment] = field(default_factory=list)
    shared: dict[Hashable, Segment] = field(default_factory=dict)
    size: int = 0
    _cuts: dict[tuple[Prompt, int], tuple[list[Segment], Segment]] = field(default_factory=dict)

    def add(self, job: Job, tokens: Tokens, budget: int, cached: Lookup) -> bool:
        """Take the job, unless it would make the pack longer than `budget` tokens.

        The first job's prefix is free, or a long prompt would leave no room for its conditions.
        """
        if (place := (job.prompt, job.first_touched(tokens))) not in self._cuts:
            self._cuts[place] = cut(job, tokens, cached)
        segments, leaf = self._cuts[place]
        new = [segment for segment in segments if segment.key not in self.shared]
        size = self.size + len(leaf) + (sum(map(len, new)) if self.jobs else 0)
        if self.jobs and size > budget:
            return False
        for segment in new:
            segment.cached = cached(segment.key)
            self.shared[segment.key] = segment
        self.jobs.append(job)
        self.leaves.append(
            Segment(object(), leaf.tokens, leaf.start, leaf.end, leaf.pictures, leaf.ancestors)
        )
        self.size = size
        return True

    def rows_of(self, leaf: Segment, indices: Sequence[int]) -> list[int]:
        """Where these tokens of a leaf's prompt stand among the new segments and the leaves."""
        running, path = self.new + self.leaves, {leaf.key, *leaf.ancestors}
        firsts = accumulate(map(len, running), initial=0)
        rows = {
            index: first + index - segment.start
            for segment, first in zip(running, firsts, strict=False)
            if segment.key in path
            for index in range(segment.start, segment.end)
        }
        return [rows[index] for index in indices]

    @property
    def old(self) -> list[Segment]:
        return [segment for segment in self.shared.values() if segment.cached is not None]

    @property
    def new(self) -> list[Segment]:
        return [segment for segment in self.shared.values() if segment.cached is None]


class Tree:
    """For each key of a pass: its segment, its index in its own prompt, and its image.

    `owners` holds the first of these, on the host.
    """

    def __init__(self, segments: list[Segment], device: torch.device) -> None:
        number = {segment.key: i for i, segment in enumerate(segments)}
        descends = np.eye(len(segments), dtype=np.bool_)
        heirs = np.repeat(np.arange(len(segments)), [len(s.ancestors) for s in segments])
        descends[heirs, [number[key] for s in segments for key in s.ancestors]] = True
        self._descends = upload(descends, device)
        self.owners = np.repeat(np.arange(len(segments)), [len(one) for one in segments])
        indices = [index for one in segments for index in range(one.start, one.end)]
        images = np.concatenate([s.tokens.image_of[s.start : s.end] for s in segments])
        self._keys = upload(np.stack([self.owners, indices, images]), device)

    def reach(self, queries: int) -> Reach:
        """How the last `queries` tokens stand to all the keys."""
        return self._between(self._keys[:, -queries:], self._keys)

    def reach_within(self, count: int, queries: Tensor, keys: Tensor, real: Tensor) -> Reach:
        """The same in blocks. `queries` index the last `count` tokens; only `real` keys count."""
        reach = self._between(self._keys[:, -count:][:, queries], self._keys[:, keys])
        return Reach(reach.causal & real[:, None], reach.distance, reach.same_image & real[:, None])

    def _between(self, queries: Tensor, keys: Tensor) -> Reach:
        (asker, place, own_image), (segment, index, image) = queries[..., None], keys[..., None, :]
        descends = self._descends[asker, segment]
        distance = place - index
        return Reach(
            descends & (distance >= 0), distance, descends & (own_image == image) & (image >= 0)
        )
