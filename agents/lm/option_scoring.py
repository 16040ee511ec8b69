"""Scoring a question's options from a model's next-token probabilities."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, dropwhile, product
from typing import Any

import torch
from torch import Tensor

from agents.lm.devices import upload
from agents.lm.prompts import Job
from relay_env import InputError

Path = tuple[int, ...]

_SPACES = ("▁", "Ġ", " ")  # as vocabularies write one


class Spellings:
    """The ways in which a reply can begin with each option.

    An option is spelled as given, in lower case and capitalised, with and without a space. Where
    the space is a token of its own, as it often is before a digit, it is part of the spelling.

    If some spelling is one token, the others count in full, so that no option gains by how the
    tokenizer cuts it. If none is, each counts up to the first token that sets it apart.

    Args:
        tokenizer: The model's.
        options: The question's.
        spaced: Whether the prompt ends in a word or a colon, so that a reply begins with a space.
            Each spelling that counts in full costs a pass, so only those that begin so are taken.

    Attributes:
        paths: For each option, the tokens that count of each spelling.
        stems: The beginnings after which the model must be asked for a next token. The first is
            empty, and it is the only one if every path is one token.
    """

    def __init__(self, tokenizer: Any, options: Sequence[str], spaced: bool = True) -> None:
        spelled = [_spelled(tokenizer, option, spaced) for option in options]
        beginnings = [{b for path in paths for b in _beginnings(path)} for paths, _ in spelled]
        users = Counter(chain.from_iterable(beginnings))
        self.paths: list[list[Path]] = []
        for option, (paths, in_full) in zip(options, spelled, strict=True):
            if not paths or any(users[path] > 1 for path in paths):
                raise InputError(
                    f"the options {', '.join(options)} cannot be scored: {option!r} is "
                    "empty, or the beginning of another. Reword them, or use the generate read-out"
                )
            counted = paths if in_full else {_telling(tokenizer, path, users) for path in paths}
            self.paths.append(sorted(counted))
        self.stems: list[Path] = sorted(
            {beginning[:-1] for path in chain(*self.paths) for beginning in _beginnings(path)}
        )
        self._steps: dict[torch.device, list[list[Tensor]]] = {}

    def jobs(self, job: Job) -> list[Job]:
        """`job`, and then the same after each further stem."""
        prompts = [replace(job.prompt, stem=stem) for stem in self.stems[1:]]
        return [job, *(Job(prompt, job.edits) for prompt in prompts)]

    def scores(self, logprobs: Tensor) -> Tensor:
        """From (..., stems, vocabulary) to (..., options): each option summed over its paths."""
        if logprobs.device not in self._steps:
            self._steps[logprobs.device] = [
                self._table(path, logprobs.device) for path in self.paths
            ]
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


def _spelled(tokenizer: Any, option: str, spaced: bool) -> tuple[set[Path], bool]:
    """The tokens of the option's spellings, and whether they count in full."""
    every: set[Path] = set()
    short: set[Path] = set()
    fitting: set[Path] = set()
    for word, space in product({option, option.lower(), option.capitalize()}, ("", " ")):
        ids = tuple(tokenizer.encode(space + word, add_special_tokens=False))
        # SentencePiece puts a space before any text, which a reply need not have.
        if not (bare := tuple(dropwhile(partial(_is_blank, tokenizer), ids))):
            continue
        paths = {bare}
        if bare != ids and not tokenizer.convert_ids_to_tokens(bare[0]).startswith(_SPACES):
            paths.add(ids[-len(bare) - 1 :])
        every |= paths
        if len(bare) == 1:
            short |= paths
        elif bool(space) == spaced:
            fitting.add(max(paths, key=len) if spaced else bare)
    return (short | fitting, True) if short else (every, False)


def _is_blank(tokenizer: Any, token: int) -> bool:
    return not tokenizer.decode([token]).strip()


def _beginnings(path: Path) -> Iterator[Path]:
    """From its first token to the whole of it."""
    return (path[:length] for length in range(1, len(path) + 1))


def _telling(tokenizer: Any, path: Path, users: Mapping[Path, int]) -> Path:
    """The shortest beginning of `path` that is more than a space, and that no other option has."""
    unshared = (beginning for beginning in _beginnings(path) if users[beginning] == 1)
    return next((b for b in unshared if not _is_blank(tokenizer, b[-1])), path)
