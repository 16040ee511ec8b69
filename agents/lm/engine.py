"""The fast path: each distinct frame is encoded once, and each distinct prefix is run once."""

import copy
import logging
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate
from operator import add
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import DynamicCache

from agents.lm.adapter import Adapter, Features
from agents.lm.block_attention import Grouping, attending, is_fused
from agents.lm.bounded_cache import Store
from agents.lm.context import Picture
from agents.lm.devices import if_it_fits, upload
from agents.lm.hooks import Tap, Taps, follows_reply
from agents.lm.packing import KeysValues, Pack, Segment, Tree
from agents.lm.precision import or_halve
from agents.lm.prefix_cache import cache_of, taken
from agents.lm.prompts import Job, Result
from agents.noise import MemoryRanOutError

MIB = 2**20
ACCELERATOR_BUDGET = 8192
BLOCK = 512
_PATIENCE = 8  # passes that must fit before a halved limit is doubled
# cuDNN's kernel is left out. It plans anew for every shape, and no two passes have the same one.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _State:
    """What a pass leaves to the passes that write its replies."""

    tree: Tree
    grouping: Grouping
    cache: DynamicCache


class Engine:
    """Runs jobs in packed passes. `counts` tallies frames, tokens, answers and passes.

    A pass takes `budget` tokens, which attend in blocks of `block`. The vision tower takes
    `frames_at_once`. When memory runs out, the caches are emptied. If that is not enough, the one
    at fault is halved, and grows back after some passes that fit.
    """

    def __init__(self, adapter: Adapter, taps: Taps) -> None:
        self._adapter = adapter
        self._taps = taps
        self.block = BLOCK
        self.size_for(accelerator=adapter.model.device.type != "cpu")
        self.counts: Counter[str] = Counter()
        self._usual: dict[str, int] = {}  # the limits that were halved, as they were before
        self._calm, self._patience = 0, _PATIENCE

    def size_for(self, accelerator: bool) -> None:
        """Only an accelerator gains from long passes, and only blocks keep them cheap."""
        long = accelerator and is_fused(self._adapter.text_config)
        self.budget = ACCELERATOR_BUDGET if long else BLOCK
        self.frames_at_once = 64 if accelerator else 2
        self.features: Store[Features] = Store((2048 if accelerator else 256) * MIB)
        self.prefixes: Store[KeysValues] = Store((2048 if accelerator else 192) * MIB)

    def emptied(self) -> "Engine":
        """An engine with these settings, and empty caches of its own."""
        twin = copy.copy(self)
        twin.features, twin.prefixes = Store(self.features.budget), Store(self.prefixes.budget)
        twin.counts, twin._usual = Counter(), dict(self._usual)
        return twin

    def run(self, jobs: Iterable[Job]) -> Iterator[Result]:
        """A result for each job, in order. Jobs that share a prefix should stand together."""
        waiting, emptied, tokens = deque(jobs), False, cache(self._adapter.tokens)
        while waiting:
            pack = Pack()
            while waiting and pack.add(
                waiting[0], tokens(waiting[0].prompt), self.budget, self.prefixes.get
            ):
                waiting.popleft()
            if (results := if_it_fits(partial(self._run, pack))) is not None:
                emptied = False
                self._recover()
                yield from results
                del results
                continue
            waiting.extendleft(reversed(pack.jobs))
            if not emptied:
                emptied = True
                self._empty_caches()
            elif len(pack.jobs) > 1:
                self._shrink("budget", pack.size // 2)
            else:
                raise MemoryRanOutError(
                    "memory ran out on a single prompt; use fewer or smaller frames, or more "
                    f"GPUs{or_halve(self._adapter.model.dtype)}"
                )

    def _empty_caches(self) -> None:
        self.features.clear()
        self.prefixes.clear()

    def _shrink(self, limit: str, value: int) -> None:
        if self._calm >= self._patience:  # it had just grown, so the next try waits longer
            self._patience *= 2
        self._calm = 0
        self._usual.setdefault(limit, getattr(self, limit))
        setattr(self, limit, value)
        _log.warning("Memory ran out; the engine's %s is now %d", limit, value)

    def _recover(self) -> None:
        """Count a pass that fitted. After enough of them, each one doubles the halved limits."""
        self._calm = self._calm + 1 if self._usual else 0
        if self._calm >= self._patience:
            for limit, usual in list(self._usual.items()):
                if getattr(self, limit) >= usual:
                    del self._usual[limit]
                else:
                    setattr(self, limit, min(usual, 2 * getattr(self, limit)))

    @torch.no_grad()
    def _run(self, pack: Pack) -> list[Result]:
        old, new, leaves = pack.old, pack.new, pack.leaves
        running = [*new, *leaves]
        # Frames go first, so that an accelerator has work while the pass is laid out.
        ids, positions, images = self.inputs(running)
        segments = [*old, *running]
        block = self.block if is_fused(self._adapter.text_config) else pack.size
        tree = Tree(segments, self._adapter.model.device)
        state = _State(tree, Grouping(pack, segments, block), cache_of(old))
        private = sum(map(len, leaves))
        ends = [end - private for end in accumulate(map(len, leaves))]
        taps = [
            Tap.of(job, leaf.tokens, partial(add, end - leaf.end))
            for job, leaf, end in zip(pack.jobs, leaves, ends, strict=True)
        ]
        # Given a count, some models run their late layers on that many tokens only, and a long
        # leaf needs them all. Indices also spare the logits of a leaf's other tokens.
        keep = private if private == len(leaves) else torch.tensor(ends) + len(ids) - 1
        logits = self._forward(ids, positions, state, taps, keep, **images).float()
        for segment, kept in zip(new, taken(state.cache, new, sum(map(len, old))), strict=True):
            self.prefixes.put(segment.key, kept, sum(part.nbytes for part in kept))
        results = [Result(row, tap.recorded) for row, tap in zip(logits, taps, strict=True)]
        self._write(pack, state, results)
        return results

    def inputs(self, segments: Sequence[Segment]) -> tuple[list[int], Tensor, dict[str, Any]]:
        """The ids and positions of these segments in a row, and their frames as model arguments."""
        with torch.no_grad():
            frames = self.encoded([picture for segment in segments for picture in segment.pictures])
        images = {"mm_encoder_outputs": {"image": self._adapter.join(frames)}} if frames else {}
        ids = [token for s in segments for token in s.tokens.ids[s.start : s.end]]
        places = np.concatenate([s.tokens.places[..., s.start : s.end] for s in segments], axis=-1)
        return ids, torch.from_numpy(places), images

    def _forward(
        self,
        ids: list[int],
        positions: Tensor,
        state: _State,
        taps: list[Tap],
        keep: int | Tensor,
        **images: Any,
    ) -> Tensor:
        """The logits of the last `keep` tokens, or of the tokens at these indices."""
        adapter, tree, device = self._adapter, state.tree, self._adapter.model.device
        blocks = state.grouping.blocks(tree.owners, len(ids), device)
        if blocks is not None and isinstance(keep, int):  # blocks need every token in every layer
            keep = torch.arange(len(ids) - keep, len(ids))
        with ExitStack() as stack:
            stack.enter_context(self._taps.attached(taps))
            if device.type == "cuda":
                stack.enter_context(sdpa_kernel(_KERNELS))
            if blocks is None:
                reach = tree.reach(len(ids))
            else:
                reach = tree.reach_within(len(ids), blocks.queries, blocks.keys, blocks.real)
                stack.enter_context(attending(adapter.text_config, blocks))
            output = adapter.model(
                input_ids=upload([ids], device),
                position_ids=upload(positions, device),
                attention_mask=adapter.mask(reach),
                cache=state.cache,
                use_cache=True,
                logits_to_keep=keep,
                **images,
            )
        self.counts.update(passes=1, tokens=len(ids), answers=len(taps))
        logits: Tensor = output.logits[0]
        return logits

    def _write(self, pack: Pack, state: _State, results: list[Result]) -> None:
        """Greedy decoding for all the jobs that want a reply, one token each in a pass."""
        logits = {i: result.logits for i, result in enumerate(results) if pack.jobs[i].new_tokens}
        while logits:
            live = []
            tokens = torch.stack(list(logits.values())).argmax(-1).tolist()
            for i, token in zip(logits, tokens, strict=True):
                if token not in self._adapter.stop_ids:
                    results[i].written.append(token)
                    if len(results[i].written) < pack.jobs[i].new_tokens:
                        live.append(i)
            if not live:
                return
            step = len(results[live[0]].written)
            leaves = [pack.leaves[i] for i in live]
            owners = [len(pack.shared) + i for i in live]
            state.tree.grow(owners, [leaf.end - 1 + step for leaf in leaves])
            places = np.concatenate([leaf.tokens.places[..., -1:] for leaf in leaves], axis=-1)
            taps = [
                Tap([(placed, [row]) for placed in pack.jobs[i].edits if follows_reply(placed)])
                for row, i in enumerate(live, -len(live))
            ]
            ids = [results[i].written[-1] for i in live]
            rows = self._forward(ids, torch.from_numpy(step + places), state, taps, len(live))
            logits = dict(zip(live, rows, strict=True))

    def encoded(self, pictures: Sequence[Picture]) -> list[Features]:
        """The vision tower's output for each picture, from the cache where it is there."""
        found = {p.key: kept for p in pictures if (kept := self.features.get(p.key)) is not None}
        missing = list({p.key: p for p in pictures if p.key not in found}.values())
        emptied = False
        while missing:
            # Frames of different shapes may be cut into different numbers of tiles, and not stack.
            alike = [p for p in missing if p.pixels.shape == missing[0].pixels.shape]
            batch = alike[: self.frames_at_once]
            encode = partial(self._adapter.encode, [picture.pixels for picture in batch])
            # A frame that does not fit alone is left to `run`, which can make room.
            if (encoded := if_it_fits(encode) if batch[1:] else encode()) is None:
                if emptied:
                    self._shrink("frames_at_once", len(batch) // 2)
                else:
                    emptied = True
                    self._empty_caches()
                continue
            for picture, views in zip(batch, encoded, strict=True):
                found[picture.key] = features = tuple(view.clone() for view in views)
                self.features.put(picture.key, features, sum(part.nbytes for part in features))
            self.counts.update(frames=len(batch))
            missing = [picture for picture in missing if picture.key not in found]
        return [found[picture.key] for picture in pictures]
