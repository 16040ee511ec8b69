"""Attention in blocks, so that a long pass does not pay for every pair of its tokens.

Most of a packed pass's mask is closed, since a token sees only its own prompt. So jobs are grouped
into blocks, each block gathers the keys that its jobs can see, and the blocks go through the fused
kernel as one batch. The rest of the model still sees one sequence.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import AttentionInterface

from agents.lm.devices import upload
from agents.lm.packing import Pack, Segment

_ALIGNMENT = 16  # fused kernels copy a mask whose rows are not aligned


@dataclass(frozen=True)
class Blocks:
    """`queries` (blocks, height) and `keys` (blocks, width) index a pass's queries and keys.

    `real` is False at the keys that are padding. `rows` finds each query in the flattened blocks.
    """

    queries: Tensor
    keys: Tensor
    real: Tensor
    rows: Tensor

    def attend(
        self, module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, **options: Any
    ) -> tuple[Tensor, None]:
        """An `attention_override.Attention`, which takes the blocks' mask."""
        device = query.device

        def gathered(x: Tensor, tokens: Tensor) -> Tensor:
            """(blocks, query heads, tokens, width), so keys are not copied again for each head."""
            return x[0, _heads(query.shape[1], x.shape[1], device), tokens.to(device)[:, None]]

        parts = gathered(query, self.queries), *(gathered(x, self.keys) for x in (key, value))
        output, _ = AttentionInterface()["sdpa"](None, *parts, mask.to(device), **options)
        return output.flatten(0, 1)[self.rows.to(device)][None], None


@cache
def _heads(queries: int, keys: int, device: torch.device) -> Tensor:
    """(query heads, 1): the key head of each."""
    with torch.inference_mode(False):  # a later pass may need gradients
        return upload(np.arange(queries)[:, None] // (queries // keys), device)


def blocks_of(
    pack: Pack,
    segments: Sequence[Segment],
    size: int,
    owners: NDArray[Any],
    queries: int,
    device: torch.device,
) -> Blocks | None:
    """The blocks of a pass, or None if there would be a single one.

    Args:
        pack: Its jobs go in groups, of the first job's prefix and up to `size` further tokens.
        segments: All those of the pass. Each runs in the first group that sees it.
        size: In tokens.
        owners: For each key, the number of its segment.
        queries: How many of the last keys are also the queries.
        device: Where the indices go.
    """
    groups: list[set[Hashable]] = []
    taken = 0
    for leaf in pack.leaves:
        unseen = [key for key in leaf.ancestors if not groups or key not in groups[-1]]
        taken += len(leaf) + sum(len(pack.shared[key]) for key in unseen)
        if not groups or taken > size:
            groups.append(set())
            taken = len(leaf)
        groups[-1].update(leaf.ancestors, [leaf.key])
    if len(groups) == 1:
        return None
    sees = np.array([[segment.key in group for segment in segments] for group in groups])
    home = sees.argmax(axis=0)[owners[-queries:]]
    asking, real_queries = _padded([np.flatnonzero(home == n) for n in range(len(groups))], 1)
    keys, real = _padded(list(map(np.flatnonzero, sees[:, owners])), _ALIGNMENT)
    rows = np.empty(queries, np.int64)
    rows[asking[real_queries]] = np.flatnonzero(real_queries)
    return Blocks(*(upload(index, device) for index in (asking, keys, real, rows)))


def _padded(lists: list[NDArray[Any]], multiple: int) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The lists as rows of one length, each repeating its last entry; and where they are real."""
    columns = np.arange(-(-max(map(len, lists)) // multiple) * multiple)
    table = np.stack([row.take(columns, mode="clip") for row in lists])
    return table, columns < np.array([len(row) for row in lists])[:, None]


def is_fused(config: Any) -> bool:
    """Whether a decoder runs on the fused kernel, which blocks stand in for."""
    return bool(config._attn_implementation == "sdpa")
