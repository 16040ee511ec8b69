"""The fast path: each distinct frame is encoded once, and each distinct prefix is run once.

`Engine.run` packs jobs into passes (`packing`), which read and fill the cache of prefixes. Jobs
that want a reply then go on to the decode loop (`decoding`).
"""

import copy
import logging
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import DynamicCache

from agents.lm.adapter import Adapter, Features
from agents.lm.attention_override import attending
from agents.lm.block_attention import blocks_of, is_fused
from agents.lm.bounded_cache import Store
from agents.lm.context import Picture
from agents.lm.decoding import DecodeLoop, Prefilled
from agents.lm.devices import if_it_fits, upload
from agents.lm.hooks import Tap, Taps
from agents.lm.packing import KeysValues, Pack, Segment, Tree, cut
from agents.lm.precision import or_halve
from agents.lm.prefix_cache import cache_of, taken
from agents.lm.prompts import Job, Result
from agents.lm.reference import Reference
from agents.noise import MemoryRanOutError

MIB = 2**20
ACCELERATOR_BUDGET = 8192
BLOCK = 512
_PATIENCE = 8  # passes that must fit before a halved limit is doubled
# cuDNN's kernel is left out. It plans anew for every shape, and no two passes have the same one.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

_log = logging.getLogger(__name__)


class Engine:
    """Runs jobs in packed passes. `counts` tallies frames, tokens, answers and passes.

    A pass takes `budget` tokens, which attend in blocks of `block`. The vision tower takes
    `frames_at_once`. Up to `slots` replies are written at once, and the host looks at their tokens
    after `look_every` steps. When memory runs out, the caches are emptied. If that is not enough,
    the limit at fault is halved, and grows back after some passes that fit.
    """

    def __init__(self, adapter: Adapter, taps: Taps) -> None:
        self.adapter, self.taps = adapter, taps
        self.reference = Reference(adapter, taps)
        self.block = BLOCK
        self.size_for(accelerator=adapter.model.device.type != "cpu")
        self.counts: Counter[str] = Counter()
        self._held: dict[Hashable, KeysValues] = {}
        self._usual: dict[str, int] = {}  # the limits that were halved, as they were before
        self._calm, self._patience = 0, _PATIENCE

    def size_for(self, accelerator: bool) -> None:
        """Only an accelerator gains from long passes, and only blocks keep them cheap."""
        long = accelerator and is_fused(self.adapter.text_config)
        self.budget = ACCELERATOR_BUDGET if long else BLOCK
        self.frames_at_once = 64 if accelerator else 2
        self.slots, self.look_every = (256, 8) if accelerator else (64, 1)
        self.features: Store[Features] = Store((2048 if accelerator else 256) * MIB)
        self.prefixes: Store[KeysValues] = Store((2048 if accelerator else 192) * MIB)

    def emptied(self) -> "Engine":
        """An engine with these settings, and empty caches of its own."""
        twin = copy.copy(self)
        twin.features, twin.prefixes = Store(self.features.budget), Store(self.prefixes.budget)
        twin.counts, twin._held, twin._usual = Counter(), {}, dict(self._usual)
        return twin

    def serves(self, job: Job) -> bool:
        """False for a job so long that only `reference` gives transformers' answer."""
        switch = self.adapter.rope_switch
        return not switch or len(self.adapter.tokens(job.prompt).ids) + job.new_tokens <= switch

    def run(self, jobs: Iterable[Job]) -> Iterator[Result]:
        """A result for each job, in order. Jobs that share a prefix should stand together."""
        waiting, emptied = deque(jobs), False
        while leaves := self._leaves_of_replies(waiting):
            limits = self.slots, self.look_every
            loop = DecodeLoop(self.adapter, self.taps, leaves, *limits, self.counts)
            results = loop.run(self._prefill(deque(waiting)))
            while waiting and (result := self._next_reply(results, loop)):
                waiting.popleft()
                yield result
            if not waiting:
                return
            # Seeds belong to the jobs, so a reply that starts again comes out the same.
            emptied = self._make_room(emptied, "slots", loop.slots // 2)
            del loop, results
        yield from (prefilled.result for prefilled in self._prefill(waiting))

    @contextmanager
    def holding(self, results: Iterable[Result]) -> Iterator[None]:
        """Inside, what these replies left in the cache stays there, whatever the budget."""
        held = {key: piece for result in results for key, piece in result.cache.items()}
        for key, piece in held.items():
            self.prefixes.put(key, piece, _bytes(piece))
        self._held = held
        try:
            yield
        finally:
            self._held = {}

    def _cached(self, key: Hashable) -> KeysValues | None:
        return self._held.get(key) or self.prefixes.get(key)

    def _leaves_of_replies(self, jobs: Iterable[Job]) -> list[tuple[Segment, int]]:
        """What the decode loop sizes its slots by."""
        return [
            (cut(job, self.adapter.tokens(job.prompt), self._cached)[1], job.new_tokens)
            for job in jobs
            if job.new_tokens and self.serves(job)
        ]

    def _next_reply(self, results: Iterator[Result], loop: DecodeLoop) -> Result | None:
        """None if memory ran out, which the slots may also have caused in a prefill."""
        try:
            return if_it_fits(partial(next, results))
        except MemoryRanOutError:
            if loop.slots == 1:
                raise
            return None

    def _prefill(self, waiting: deque[Job]) -> Iterator[Prefilled]:
        """Runs the prompts. Nothing waits for a pass until the next one has been launched."""
        emptied, tokens = False, cache(self.adapter.tokens)
        earlier: list[Prefilled] = []
        while waiting:
            if not self.serves(waiting[0]):
                yield Prefilled(waiting[0], next(self.reference.run([waiting.popleft()])))
                continue
            pack = Pack()
            while waiting and self.serves(job := waiting[0]):
                if not pack.add(job, tokens(job.prompt), self.budget, self._cached):
                    break
                waiting.popleft()
            if (latest := if_it_fits(partial(self._run, pack))) is None:
                waiting.extendleft(reversed(pack.jobs))
                halved = pack.size // 2 if len(pack.jobs) > 1 else 0
                emptied = self._make_room(emptied, "budget", halved)
                continue
            for prefilled in earlier:  # frees the buffers through which their records came
                prefilled.result.records()
            emptied, earlier = False, [one for one in latest if one.job.record]
            self._recover()
            yield from latest
            del latest

    @torch.no_grad()
    def _run(self, pack: Pack) -> list[Prefilled]:
        new, cached_length = pack.new, sum(map(len, pack.old))
        logits, taps, keys_values = self.forward(pack, self.block)
        self.counts.update(passes=1, tokens=sum(map(len, new + pack.leaves)), answers=len(taps))
        writes = any(job.new_tokens for job in pack.jobs)
        kept = new + pack.leaves if writes else new
        for segment, piece in zip(kept, taken(keys_values, kept, cached_length), strict=True):
            segment.cached = piece
        for segment in new:
            self.prefixes.put(segment.key, segment.cached or [], _bytes(segment.cached or []))
        return [
            Prefilled(job, Result(row, tap.records), [pack.shared[k] for k in leaf.ancestors], leaf)
            if job.new_tokens
            else Prefilled(job, Result(row, tap.records))
            for job, leaf, tap, row in zip(pack.jobs, pack.leaves, taps, logits, strict=True)
        ]

    def forward(
        self, pack: Pack, block: int | None, rows: Sequence[int] = ()
    ) -> tuple[Tensor, list[Tap], DynamicCache]:
        """One pass, which attends in blocks of `block` tokens, or else all at once.

        Gives each job's logits and tap, and the keys of the old segments, new ones and leaves.
        With `rows`, the logits are instead those after these tokens of the new segments and leaves.
        """
        adapter, device = self.adapter, self.adapter.model.device
        running = pack.new + pack.leaves
        ids = np.concatenate([s.tokens.id_array[s.start : s.end] for s in running])
        places = np.concatenate([s.tokens.places[..., s.start : s.end] for s in running], axis=-1)
        ends = list(accumulate(map(len, running)))[-len(pack.leaves) :]
        taps = [
            Tap.of(job, leaf.tokens, leaf.start, end - len(ids) - leaf.end)
            for job, leaf, end in zip(pack.jobs, pack.leaves, ends, strict=True)
        ]
        segments, keys_values = pack.old + running, cache_of(pack.old)
        tree, blocks = Tree(segments, device), None
        if block and is_fused(adapter.text_config):
            blocks = blocks_of(pack, segments, block, tree.owners, len(ids), device)
        # Given a count, some models run their late layers on that many tokens only, and blocks or
        # a long leaf need them all. Indices also spare the logits of a leaf's other tokens.
        trims = blocks is None and not rows and all(len(leaf) == 1 for leaf in pack.leaves)
        with ExitStack() as stack:
            stack.enter_context(self.taps.attached(taps))
            if device.type == "cuda":
                stack.enter_context(sdpa_kernel(_KERNELS))
            if blocks is None:
                reach = tree.reach(len(ids))
            else:
                reach = tree.reach_within(len(ids), blocks.queries, blocks.keys, blocks.real)
                stack.enter_context(attending(adapter.text_config, blocks.attend))
            # Frames go last. transformers' towers wait for the device, and until here it may still
            # have been busy with the pass before.
            with torch.no_grad():
                frames = self.encoded([picture for one in running for picture in one.pictures])
            images = {"mm_encoder_outputs": {"image": adapter.join(frames)}} if frames else {}
            output = adapter.model(
                input_ids=upload(ids[None], device),
                position_ids=upload(places, device),
                attention_mask=adapter.mask(reach),
                cache=keys_values,
                use_cache=True,
                logits_to_keep=len(ends) if trims else torch.tensor(rows or [e - 1 for e in ends]),
                **images,
            )
        return output.logits[0].float(), taps, keys_values

    def encoded(self, pictures: Sequence[Picture]) -> list[Features]:
        """The vision tower's output for each picture, from the cache where it is there."""
        known = {p.key: kept for p in pictures if (kept := self.features.get(p.key)) is not None}
        missing = list({p.key: p for p in pictures if p.key not in known}.values())
        emptied = False
        while missing:
            # Frames of different shapes may be cut into different numbers of tiles, and not stack.
            alike = [p for p in missing if p.pixels.shape == missing[0].pixels.shape]
            batch = alike[: self.frames_at_once]
            encode = partial(self.adapter.encode, [picture.pixels for picture in batch])
            # A frame that does not fit alone is left to `_prefill`, which can make room.
            if (encoded := if_it_fits(encode) if batch[1:] else encode()) is None:
                emptied = self._make_room(emptied, "frames_at_once", len(batch) // 2)
                continue
            for picture, views in zip(batch, encoded, strict=True):
                known[picture.key] = features = tuple(view.clone() for view in views)
                self.features.put(picture.key, features, _bytes(features))
            self.counts.update(frames=len(batch))
            missing = [picture for picture in missing if picture.key not in known]
        return [known[picture.key] for picture in pictures]

    def _make_room(self, emptied: bool, limit: str, halved: int) -> bool:
        """Memory ran out: empty the caches, or if they are `emptied`, halve the limit.

        Gives True, which is what `emptied` is from then on.
        """
        if not emptied:
            self.features.clear()
            self.prefixes.clear()
            return True
        if not halved:
            raise MemoryRanOutError(
                "memory ran out on a single prompt; use fewer or smaller frames, or more "
                f"GPUs{or_halve(self.adapter.model.dtype)}"
            )
        if self._calm >= self._patience:  # it had just grown, so the next try waits longer
            self._patience *= 2
        self._calm = 0
        self._usual.setdefault(limit, getattr(self, limit))
        setattr(self, limit, halved)
        _log.warning("Memory ran out; the engine's %s is now %d", limit, halved)
        return True

    def _recover(self) -> None:
        """Count a pass that fitted. After enough of them, each one doubles the halved limits."""
        self._calm = self._calm + 1 if self._usual else 0
        if self._calm >= self._patience:
            for limit, usual in list(self._usual.items()):
                if getattr(self, limit) >= usual:
                    del self._usual[limit]
                else:
                    setattr(self, limit, min(usual, 2 * getattr(self, limit)))


def _bytes(tensors: Iterable[Any]) -> int:
    return sum(tensor.nbytes for tensor in tensors)
