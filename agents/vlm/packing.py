"""Laying many jobs out as one sequence, in which every distinct prefix stands once.

A prompt is cut into segments: the text before its first image, each image with the text that
leads up to it, and the rest but for the last token. Segments form a tree. Each job adds a private
leaf, from the segment that its edits first touch to its last token.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import pairwise

import torch
from torch import Tensor

from agents.vlm.adapter import Reach
from agents.vlm.prompts import Job, Picture, Tokens

KeysValues = list[tuple[Tensor, Tensor]]
"""For each layer, keys and values of shape (1, heads, tokens, width)."""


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


def cut(job: Job, tokens: Tokens) -> tuple[list[Segment], Segment]:
    """A job's shared segments, and its leaf. No cut falls inside an image."""
    last = len(tokens.ids) - 1
    cuts = {0, last, *(end for _, end in tokens.spans), *(start for start, _ in tokens.spans[:1])}
    if not tokens.spans:
        cuts |= set(range(0, last, 8))
    touched = job.first_touched(tokens)
    shared = sorted(index for index in cuts if index <= touched)
    segments: list[Segment] = []
    for start, end in pairwise([*shared, last + 1]):
        pairs = zip(job.prompt.pictures, tokens.spans, strict=True)
        pictures = tuple(picture for picture, span in pairs if start <= span[0] < end)
        ancestors = [segment.key for segment in segments]
        content = (*ancestors[-1:], tokens.ids[start:end], *(picture.key for picture in pictures))
        segments.append(
            Segment(content if end <= last else object(), tokens, start, end, pictures, ancestors)
        )
    return segments[:-1], segments[-1]


@dataclass
class Pack:
    """The jobs of one forward pass, and the segments that they need."""

    jobs: list[Job] = field(default_factory=list)
    leaves: list[Segment] = field(default_factory=list)
    shared: dict[Hashable, Segment] = field(default_factory=dict)
    size: int = 0

    def add(
        self, job: Job, tokens: Tokens, budget: int, cached: Callable[[Hashable], KeysValues | None]
    ) -> bool:
        """Take the job, unless it would make the pack longer than `budget` tokens.

        The first job's prefix is free, or a long prompt would leave no room for its conditions.
        """
        segments, leaf = cut(job, tokens)
        new = [segment for segment in segments if segment.key not in self.shared]
        size = self.size + len(leaf) + (sum(map(len, new)) if self.jobs else 0)
        if self.jobs and size > budget:
            return False
        for segment in new:
            segment.cached = cached(segment.key)
            self.shared[segment.key] = segment
        self.jobs.append(job)
        self.leaves.append(leaf)
        self.size = size
        return True

    @property
    def old(self) -> list[Segment]:
        return [segment for segment in self.shared.values() if segment.cached is not None]

    @property
    def new(self) -> list[Segment]:
        return [segment for segment in self.shared.values() if segment.cached is None]


class Tree:
    """For each key of a pass: its segment, its index in its own prompt, and its image."""

    def __init__(self, segments: list[Segment], device: torch.device) -> None:
        number = {segment.key: i for i, segment in enumerate(segments)}
        pairs = [(i, number[key]) for i, s in enumerate(segments) for key in (*s.ancestors, s.key)]
        self._descends = torch.zeros(len(segments), len(segments), dtype=torch.bool, device=device)
        self._descends[tuple(torch.tensor(pairs, device=device).T)] = True
        rows = [(i, index) for i, s in enumerate(segments) for index in range(s.start, s.end)]
        images = torch.cat([s.tokens.image_of[s.start : s.end] for s in segments])
        self._keys = torch.cat([torch.tensor(rows).T, images[None]]).to(device)

    def grow(self, segments: list[int], indices: list[int]) -> None:
        """Append one written token to each of these segments."""
        added = torch.tensor([segments, indices, [-1] * len(segments)], device=self._keys.device)
        self._keys = torch.cat([self._keys, added], dim=1)

    def reach(self, queries: int) -> Reach:
        """How the last `queries` tokens stand to all the keys."""
        segment, index, image = self._keys
        own = self._descends[segment[-queries:]][:, segment]
        distance = index[-queries:, None] - index
        same_image = own & (image[-queries:, None] == image) & (image >= 0)
        return Reach(own & (distance >= 0), distance, same_image)
