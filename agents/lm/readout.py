"""From the logits of many jobs to their options' scores and their edits' KL, on the device."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from agents.lm.devices import upload
from agents.lm.option_scoring import Spellings
from agents.lm.prompts import Job, Result
from agents.protocol import Vector

Group = tuple[Sequence[Job], Spellings | None]
"""The jobs of one question, an unedited one first; and its options, unless a reply is written."""

_ROWS_AT_ONCE = 64


class Readout(NamedTuple):
    """What one job gave. `kl` is measured from the first job of its group."""

    kl: float
    scores: list[float]
    written: list[int]
    activations: Mapping[str, Vector]


def read_out(
    run: Callable[[Iterable[Job]], Iterator[Result]], groups: Sequence[Group]
) -> list[Readout]:
    """A readout for each job, in order. Nothing waits for the device until all have been `run`."""
    results = run(
        needed
        for jobs, spelled in groups
        for job in jobs
        for needed in (spelled.jobs(job) if spelled else [job])
    )
    outputs, tables = [], []
    for spelled, alike in groupby(groups, itemgetter(1)):
        stems = len(spelled.stems) if spelled else 1
        unedited = np.concatenate([np.arange(len(jobs)) == 0 for jobs, _ in alike])
        carried: list[Tensor] = []
        for firsts in np.split(unedited, range(_ROWS_AT_ONCE, len(unedited), _ROWS_AT_ONCE)):
            batch = list(islice(results, stems * len(firsts)))
            logits = torch.stack([result.logits for result in batch])
            logprobs = logits.log_softmax(-1).unflatten(0, (-1, stems))
            starting = logprobs[upload(np.flatnonzero(firsts), logits.device), 0]
            # The first rows may belong to the last group of the batch before, and pick row -1.
            yardsticks = torch.cat([starting, *carried])
            carried = [starting[-1:]] if firsts.any() else carried
            kl = _divergence(yardsticks, upload(firsts.cumsum() - 1, logits.device), logprobs[:, 0])
            scores = [spelled.scores(logprobs)] if spelled else []
            tables.append(table := torch.cat([kl, *scores], dim=1))
            outputs += [(table.shape[1], one.written, one.records) for one in batch[::stems]]
    numbers = iter(torch.cat([table.flatten() for table in tables]).tolist())
    return [
        Readout(next(numbers), list(islice(numbers, width - 1)), written, records())
        for width, written, records in outputs
    ]


def _divergence(unedited: Tensor, which: Tensor, logprobs: Tensor) -> Tensor:
    """(rows, 1): the KL of each row of `logprobs` from the row `which` of `unedited`."""
    chances = unedited.exp()[which]
    terms = unedited[which].sub_(logprobs).mul_(chances)
    return terms.masked_fill_(chances == 0, 0).sum(-1, keepdim=True)
