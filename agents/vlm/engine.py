"""The fast path: each distinct frame is encoded once, and each distinct prefix is run once."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from operator import add
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from agents.vlm.adapter import Adapter, Features
from agents.vlm.packing import KeysValues, Pack, Segment, Tree
from agents.vlm.prompts import Job, Picture, Result
from agents.vlm.store import Store
from agents.vlm.taps import Tap, Taps, follows_reply

MIB = 2**20


class Engine:
    """Runs jobs in packed passes. `counts` tallies the frames, tokens and passes paid for."""

    def __init__(self, adapter: Adapter, taps: Taps) -> None:
        self._adapter = adapter
        self._taps = taps
        on_cpu = adapter.model.device.type == "cpu"
        # Masked-out attention is paid for too. Up to about the hidden size, it stays a small share.
        self.budget = max(512, adapter.text_config.hidden_size)
        self._frames_at_once = 2 if on_cpu else 32
        self.features: Store[Features] = Store((256 if on_cpu else 2048) * MIB)
        self.prefixes: Store[KeysValues] = Store((192 if on_cpu else 2048) * MIB)
        self.counts: Counter[str] = Counter()

    def run(self, jobs: Iterable[Job]) -> Iterator[Result]:
        """A result for each job, in order. Jobs that share a prefix should stand together."""
        pack = Pack()
        for job in jobs:
            tokens = self._adapter.tokens(job.prompt)
            while not pack.add(job, tokens, self.budget, self.prefixes.get):
                yield from self._run(pack)
                pack = Pack()
        if pack.jobs:
            yield from self._run(pack)

    @torch.no_grad()
    def _run(self, pack: Pack) -> list[Result]:
        old, new, leaves = pack.old, pack.new, pack.leaves
        cache = _cache_of(old)
        tree = Tree([*old, *new, *leaves], self._adapter.model.device)
        private = sum(map(len, leaves))
        ends = [end - private for end in accumulate(map(len, leaves))]
        taps = [
            Tap.of(job, leaf.tokens, partial(add, end - leaf.end))
            for job, leaf, end in zip(pack.jobs, leaves, ends, strict=True)
        ]
        running = [*new, *leaves]
        ids = [token for s in running for token in s.tokens.ids[s.start : s.end]]
        positions = torch.cat([s.tokens.positions[..., s.start : s.end] for s in running], dim=-1)
        frames = self.encoded([picture for segment in running for picture in segment.pictures])
        images = {"mm_encoder_outputs": {"image": self._adapter.join(frames)}} if frames else {}
        # Given a count, some models run their late layers on that many tokens only, and a long
        # leaf needs them all. Indices also spare the logits of a leaf's other tokens.
        keep = private if private == len(leaves) else torch.tensor(ends) + len(ids) - 1
        logits = self._forward(ids, positions, tree, cache, taps, keep, **images)
        self._keep(new, cache, start=sum(map(len, old)))
        results = [
            Result(row.to(torch.float32, copy=True), tap.recorded)
            for row, tap in zip(logits, taps, strict=True)
        ]
        self._write(pack, tree, cache, results)
        return results

    def _forward(
        self,
        ids: list[int],
        positions: Tensor,
        tree: Tree,
        cache: DynamicCache,
        taps: list[Tap],
        keep: int | Tensor,
        **images: Any,
    ) -> Tensor:
        """The logits of the last `keep` tokens, or of the tokens at these indices."""
        model = self._adapter.model
        self.counts.update(passes=1, tokens=len(ids))
        with self._taps.attached(taps):
            output = model(
                input_ids=torch.tensor([ids], device=model.device),
                position_ids=positions.to(model.device),
                attention_mask=self._adapter.mask(tree.reach(len(ids))),
                cache=cache,
                use_cache=True,
                logits_to_keep=keep,
                **images,
            )
        logits: Tensor = output.logits[0]
        return logits

    def _write(self, pack: Pack, tree: Tree, cache: DynamicCache, results: list[Result]) -> None:
        """Greedy decoding for all the jobs that want a reply, one token each in a pass."""
        logits = {i: result.logits for i, result in enumerate(results) if pack.jobs[i].new_tokens}
        while logits:
            live = []
            for i, row in logits.items():
                if (token := int(row.argmax())) not in self._adapter.stop_ids:
                    results[i].written.append(token)
                    if len(results[i].written) < pack.jobs[i].new_tokens:
                        live.append(i)
            if not live:
                return
            step = len(results[live[0]].written)
            leaves = [pack.leaves[i] for i in live]
            tree.grow(
                [len(pack.shared) + i for i in live], [leaf.end - 1 + step for leaf in leaves]
            )
            positions = torch.cat(
                [leaf.tokens.positions[..., -1:] + step for leaf in leaves], dim=-1
            )
            taps = [
                Tap([(placed, [row]) for placed in pack.jobs[i].edits if follows_reply(placed)])
                for row, i in enumerate(live, -len(live))
            ]
            ids = [results[i].written[-1] for i in live]
            rows = self._forward(ids, positions, tree, cache, taps, len(live))
            logits = dict(zip(live, rows, strict=True))

    def encoded(self, pictures: Sequence[Picture]) -> list[Features]:
        found = {p.key: kept for p in pictures if (kept := self.features.get(p.key)) is not None}
        missing = list({p.key: p for p in pictures if p.key not in found}.values())
        for batch in _batches(missing, self._frames_at_once):
            encoded = self._adapter.encode([picture.pixels for picture in batch])
            for picture, views in zip(batch, encoded, strict=True):
                found[picture.key] = features = tuple(view.clone() for view in views)
                self.features.put(picture.key, features, sum(part.nbytes for part in features))
        self.counts.update(frames=len(missing))
        return [found[picture.key] for picture in pictures]

    def _keep(self, segments: list[Segment], cache: DynamicCache, start: int) -> None:
        layers: list[Any] = cache.layers
        for segment in segments:
            part = slice(start, start + len(segment))
            kept = [
                (one.keys[:, :, part].clone(), one.values[:, :, part].clone()) for one in layers
            ]
            self.prefixes.put(segment.key, kept, sum(k.nbytes + v.nbytes for k, v in kept))
            start = part.stop


def _batches(pictures: list[Picture], size: int) -> Iterator[list[Picture]]:
    """Frames of different shapes may be cut into different numbers of tiles, and not stack."""
    for shape in dict.fromkeys(picture.pixels.shape for picture in pictures):
        alike = [picture for picture in pictures if picture.pixels.shape == shape]
        for first in range(0, len(alike), size):
            yield alike[first : first + size]


def _cache_of(segments: list[Segment]) -> DynamicCache:
    """With no config the cache keeps every key, and sliding windows are left to the mask."""
    cache = DynamicCache()
    for layer, parts in enumerate(
        zip(*(segment.cached or [] for segment in segments), strict=True)
    ):
        keys, values = zip(*parts, strict=True)
        cache.update(torch.cat(keys, dim=2), torch.cat(values, dim=2), layer)
    return cache
