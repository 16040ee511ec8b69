"""Scoring a question's options from a model's next-token probabilities."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile
from typing import Any

import torch
from torch import Tensor

from agents.lm.devices import upload
from agents.lm.prompts import Job
from relay_env import InputError

Path = tuple[int, ...]


class Spellings:
    """The ways in which a reply can begin with each option.

    An option is spelled as given, in lower case and capitalised, with and without a space. Each
    spelling counts up to the first token that sets it apart from all other options.

    Attributes:
        paths: For each option, those tokens of its spellings.
        stems: The beginnings after which the model must be asked for a next token. The first is
            empty, and it is the only one if the options begin with different tokens.
    """

    def __init__(self, tokenizer: Any, options: Sequence[str]) -> None:
        spelled = [_spelled(tokenizer, option) for option in options]
        self.paths: list[list[Path]] = []
        for number, own in enumerate(spelled):
            others = (path for other in spelled if other is not own for path in other)
            taken = {path[:length] for path in others for length in range(len(path) + 1)}
            if not own or own & taken:
                raise InputError(
                    f"the options {', '.join(options)} cannot be scored: {options[number]!r} is "
                    "empty, or the beginning of another. Reword them, or use the generate read-out"
                )
            self.paths.append(sorted({_telling(path, taken) for path in own}))
        stems = {path[:length] for own in self.paths for path in own for length in range(len(path))}
        self.stems: list[Path] = sorted(stems)
        self._steps: dict[torch.device, list[list[Tensor]]] = {}

    def jobs(self, job: Job) -> list[Job]:
        """`job`, and then the same after each further stem."""
        prompts = [replace(job.prompt, stem=stem) for stem in self.stems[1:]]
        return [job, *(Job(prompt, job.edits) for prompt in prompts)]

    def scores(self, logprobs: Tensor) -> Tensor:
        """From (..., stems, vocabulary) to (..., options): each option summed over its paths."""
        if logprobs.device not in self._steps:
            self._steps[logprobs.device] = [self._table(own, logprobs.device) for own in self.paths]
        scores = [
            logprobs[..., stems, tokens].masked_fill(padding, 0).sum(-1).logsumexp(-1)
            for stems, tokens, padding in self._steps[logprobs.device]
        ]
        return torch.stack(scores, dim=-1)

    def _table(self, paths: list[Path], device: torch.device) -> list[Tensor]:
        """Each step's stem and token, and whether it lies past the path's end: (paths, steps)."""
        steps = range(max(map(len, paths)))
        stems = [[self.stems.index(p[:i] if i < len(p) else ()) for i in steps] for p in paths]
        tokens = [[p[i] if i < len(p) else 0 for i in steps] for p in paths]
        padding = [[i >= len(p) for i in steps] for p in paths]
        return [upload(table, device) for table in (stems, tokens, padding)]


def _spelled(tokenizer: Any, option: str) -> set[Path]:
    """Where some spellings are one token, the rest are left out: their first may begin any word."""

    def encoded(text: str) -> Path:
        ids = tokenizer.encode(text, add_special_tokens=False)
        return tuple(dropwhile(lambda token: not tokenizer.decode([token]).strip(), ids))

    words = {option, option.lower(), option.capitalize()}
    paths = {encoded(space + word) for word in words for space in ("", " ")} - {()}
    return {path for path in paths if len(path) == 1} or paths


def _telling(path: Path, taken: set[Path]) -> Path:
    """The shortest beginning of `path` that is not `taken`."""
    return next(path[:length] for length in range(1, len(path) + 1) if path[:length] not in taken)
