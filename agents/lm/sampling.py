"""Choosing each reply's next token on the device, with noise that depends on that reply alone.

A token is drawn by the Gumbel-max rule in two steps: first one of about sqrt(vocabulary) groups of
tokens, then a token in that group. That is exact, and needs so little noise that the host can draw
it, so a seed means the same on every device. Rounding in the logits changes a draw only at a near
tie. Under the usual inverse CDF it would move every boundary, and a reply would follow its batch.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from agents.lm.devices import upload
from agents.protocol import Sampling


class Sampler:
    """Chooses the next token of some replies, without waiting for the device.

    Args:
        samplings: How each reply is sampled.
        streams: Each reply's own random numbers. Every token takes the same amount from it.
        device: Where the logits will be.
    """

    def __init__(
        self,
        samplings: Sequence[Sampling],
        streams: Sequence[np.random.Generator],
        device: torch.device,
    ) -> None:
        self._streams = streams
        self._all_greedy = not any(sampling.temperature for sampling in samplings)
        self._truncates = any(sampling.top_p < 1 for sampling in samplings)
        # A sum of probabilities can round to above 1, so a top-p of 1 is given as no limit.
        settings = [(s.temperature, s.top_p if s.top_p < 1 else math.inf) for s in samplings]
        table = upload(np.array(settings, np.float32), device)
        self._temperatures, self._top_ps = table[:, :1], table[:, 1:]

    def __call__(self, logits: Tensor) -> Tensor:
        """From (replies, vocabulary) to (replies,)."""
        if self._all_greedy:
            return logits.argmax(-1)
        greedy = self._temperatures == 0
        peaks, likeliest = logits.max(-1, keepdim=True)
        scores = (logits - peaks) / self._temperatures.masked_fill(greedy, 1)
        if self._truncates:
            scores = nucleus(scores, self._top_ps)
        return torch.where(greedy[:, 0], likeliest[:, 0], self._drawn(scores))

    def _drawn(self, scores: Tensor) -> Tensor:
        vocabulary = scores.shape[1]
        side = math.isqrt(vocabulary - 1) + 1
        uniform = np.stack([stream.random((2, side), np.float32) for stream in self._streams])
        between, within = (-(-upload(uniform, scores.device).log()).log()).unbind(1)
        padded = torch.nn.functional.pad(scores, (0, side * side - vocabulary), value=-math.inf)
        groups = padded.view(-1, side, side)
        group = (groups.logsumexp(-1) + between).argmax(-1)
        members = groups.take_along_dim(group[:, None, None], dim=1)[:, 0]
        # Only NaN logits can choose the padding, and the agent refuses those afterwards.
        return (group * side + (members + within).argmax(-1)).clamp(max=vocabulary - 1)


def nucleus(scores: Tensor, top_ps: Tensor) -> Tensor:
    """`scores` with all but the fewest likeliest tokens whose probability reaches top-p ruled out.

    Tokens that tie with the last of those stay, so the order of a sort cannot matter.
    """
    ranked = scores.sort(dim=-1, descending=True).values
    short_of_top_p = (ranked.softmax(-1).cumsum(-1) < top_ps).sum(-1, keepdim=True)
    least = ranked.gather(-1, short_of_top_p.clamp(max=scores.shape[1] - 1))
    return scores.masked_fill(scores < least, -math.inf)
