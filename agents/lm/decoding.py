"""The decode loop: it writes many replies at once, each under its own edits and its own seed.

Prompts come prefilled, in a stream. Each takes a free slot, and gives it to the next when its reply
ends. A step runs one token of every live reply. Tokens stay on the device from step to step, and
the host looks at them only now and then, to see which replies have ended.
"""

import math
from collections import Counter, deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np
import torch
from torch import Tensor

from agents.lm.adapter import Adapter
from agents.lm.attention_override import attending
from agents.lm.cache_slots import SlotAttention, Slots, token_bytes
from agents.lm.devices import free_bytes, upload
from agents.lm.hooks import Tap, Taps
from agents.lm.packing import KeysValues, Segment, thought_key
from agents.lm.prompts import Job, Result
from agents.lm.sampling import Sampler

_SEATS = 16  # replies that read one prefix slot; every slot pays for as many as the fullest has
_AHEAD = 4  # how many rounds of slots may end and wait, while an earlier reply goes on
_FIRST_LENGTH = 512  # of a reply's slot. It grows, since few replies come near a generous limit
_MEMORY_SHARE = 0.5  # of the free memory; prefill passes need the rest


@dataclass(eq=False)
class Prefilled:
    """A job whose prompt has run. If its reply is still to be written, `leaf` is set.

    The leaf and the `shared` segments before it then hold their keys and values.
    """

    job: Job
    result: Result
    shared: Sequence[Segment] = ()
    leaf: Segment | None = None


@dataclass(eq=False)
class _Reply:
    """A job that has its two slots."""

    job: Job
    result: Result
    leaf: Segment
    prefix_slot: int
    tail_slot: int
    stream: np.random.Generator
    prefix_cache: dict[Hashable, KeysValues] = field(default_factory=dict)

    @property
    def tail_length(self) -> int:
        """The latest token is not counted: it has yet to run."""
        return len(self.leaf) + len(self.result.written) - 1


class DecodeLoop:
    """Writes the replies of one call.

    Args:
        adapter: The model's.
        taps: Its sites.
        leaves: The leaf of each job that writes, with the most tokens that it may write.
        slots: The most replies at once. There are fewer if memory is short.
        look_every: The steps between two looks at the tokens. A look waits for the device.
        counts: Gets the tally of passes and tokens.
    """

    def __init__(
        self,
        adapter: Adapter,
        taps: Taps,
        leaves: Sequence[tuple[Segment, int]],
        slots: int,
        look_every: int,
        counts: Counter[str],
    ) -> None:
        self._adapter, self._taps, self._counts = adapter, taps, counts
        self._look_every = look_every
        self.slots = min(slots, len(leaves))
        self._prefix_length = max(leaf.start for leaf, _ in leaves)
        self._tail_length = max(len(leaf) + limit - 1 for leaf, limit in leaves)
        groups = Counter(leaf.prefix for leaf, _ in leaves)
        self._prefixes_needed = sum(math.ceil(size / _SEATS) for size in groups.values())
        # Twice the average, since the last reply of a group keeps its prefix in use.
        self._prefixes_a_reply = min(1.0, 2 * self._prefixes_needed / len(leaves))
        self._live: list[_Reply] = []
        self._free: list[int] | None = None

    def run(self, prefilled: Iterator[Prefilled]) -> Iterator[Result]:
        """The results in the order of the jobs, each with its reply written."""
        unreported: deque[Result] = deque()
        upcoming = next(prefilled, None)
        while upcoming or self._live:
            already = len(self._live)
            while upcoming and len(unreported) < _AHEAD * self.slots and self._admit(upcoming):
                unreported.append(upcoming.result)
                upcoming = next(prefilled, None)
            if newcomers := self._live[already:]:
                logits = torch.stack([reply.result.logits for reply in newcomers])
                self._collect(newcomers, [_sampler(newcomers, logits.device)(logits)])
            elif self._live:
                self._write_until_one_ends()
            oldest = self._live[0].result if self._live else None
            while unreported and unreported[0] is not oldest:
                yield unreported.popleft()

    def _admit(self, prefilled: Prefilled) -> bool:
        """Copy the prompt's keys and values into slots. False if it has to wait for them."""
        job, leaf = prefilled.job, prefilled.leaf
        if leaf is None or leaf.cached is None:
            return True
        free = self._allocate(leaf.cached) if self._free is None else self._free
        prefix_cache = {segment.key: segment.cached or [] for segment in prefilled.shared}
        if not free or (prefix_slot := self._prefix_slot(leaf, prefix_cache)) is None:
            return False
        stream = np.random.default_rng(job.seed)
        reply = _Reply(job, prefilled.result, leaf, prefix_slot, free.pop(), stream)
        reply.prefix_cache = prefix_cache if job.keeps_cache else {}
        self._tails.reserve(len(leaf), self._tail_length)
        self._tails.fill(reply.tail_slot, [leaf.cached])
        leaf.cached = None
        self._live.append(reply)
        return True

    def _allocate(self, like: KeysValues) -> list[int]:
        """Only the first prefill shows how large a token's keys and values are."""
        tokens = self._tail_length + self._prefixes_a_reply * self._prefix_length
        room = _MEMORY_SHARE * free_bytes(self._adapter.model.device)
        self.slots = max(1, min(self.slots, int(room / (tokens * token_bytes(like)))))
        prefixes = min(self._prefixes_needed, math.ceil(self._prefixes_a_reply * self.slots))
        self._prefixes = Slots(like, prefixes, self._prefix_length)
        self._tails = Slots(like, self.slots, min(self._tail_length, _FIRST_LENGTH))
        self._free = list(reversed(range(self.slots)))
        return self._free

    def _prefix_slot(self, leaf: Segment, prefix_cache: dict[Hashable, KeysValues]) -> int | None:
        """A slot that holds the leaf's prefix and has a seat left, or else a free one, filled."""
        seated = Counter(reply.prefix_slot for reply in self._live)
        for reply in self._live:
            if reply.leaf.prefix == leaf.prefix and seated[reply.prefix_slot] < _SEATS:
                return reply.prefix_slot
        slot = next((slot for slot in range(self._prefixes.count) if slot not in seated), None)
        if slot is not None:
            self._prefixes.reserve(leaf.start, self._prefix_length)
            self._prefixes.fill(slot, list(prefix_cache.values()))
        return slot

    @torch.no_grad()
    def _write_until_one_ends(self) -> None:
        """All that depends on which replies are live is set up once, for all these steps."""
        live, adapter, device = list(self._live), self._adapter, self._adapter.model.device
        longest = max(reply.tail_length for reply in live)
        self._tails.reserve(longest + 1, self._tail_length)
        room = self._tails.length - longest
        attention = SlotAttention(
            (self._prefixes, [r.prefix_slot for r in live], [r.leaf.start for r in live]),
            (self._tails, [r.tail_slot for r in live], [r.tail_length for r in live]),
            adapter.text_config,
            device,
        )
        taps = [Tap.of_written(reply.job, row) for row, reply in enumerate(live, -len(live))]
        places = [r.leaf.tokens.places[..., -1:] + len(r.result.written) for r in live]
        positions = upload(np.concatenate(places, axis=-1), device)
        tokens = upload([reply.result.written[-1] for reply in live], device)
        sampler = None
        with self._taps.attached(taps), attending(adapter.text_config, attention):
            while room and len(self._live) == len(live):
                left = min(reply.job.new_tokens - len(reply.result.written) for reply in live)
                steps = []
                for _ in range(min(self._look_every, left, room)):
                    logits = adapter.model(
                        input_ids=tokens.to(device)[None],
                        position_ids=positions,
                        attention_mask=adapter.mask(attention.advance()),
                        use_cache=False,
                    ).logits[0]
                    sampler = sampler or _sampler(live, logits.device)
                    steps.append(tokens := sampler(logits.float()))
                    positions = positions + 1
                    self._counts.update(passes=1, tokens=len(live), answers=len(live))
                room -= len(steps)
                self._collect(live, steps)

    def _collect(self, replies: Sequence[_Reply], steps: list[Tensor]) -> None:
        """Fetch the tokens of some steps. Those after a stop token were written in vain."""
        stop_ids = self._adapter.stop_ids
        for reply, tokens in zip(replies, torch.stack(steps, dim=1).tolist(), strict=True):
            spoken = list(takewhile(lambda token: token not in stop_ids, tokens))
            reply.result.written += spoken
            if len(spoken) < len(tokens) or len(reply.result.written) == reply.job.new_tokens:
                self._retire(reply)

    def _retire(self, reply: _Reply) -> None:
        assert self._free is not None
        self._live.remove(reply)
        self._free.append(reply.tail_slot)
        if reply.job.keeps_cache:
            reply.result.cache = reply.prefix_cache
            if written := tuple(reply.result.written):
                key = thought_key(reply.leaf, written, reply.job.edits)
                reply.result.cache[key] = self._tails.read(reply.tail_slot, reply.tail_length)


def _sampler(replies: Sequence[_Reply], device: torch.device) -> Sampler:
    return Sampler([r.job.sampling for r in replies], [r.stream for r in replies], device)
