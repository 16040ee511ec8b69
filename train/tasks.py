"""A world, generated stories or a user's file, as the tasks of each step and those held out.

Each function reads the options of `relay train sft` or `grpo`, by name, as a run stores them.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, count, cycle, groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from relay_env import Episode, InputError
from relay_env.pairs import Clip, Pair, to_decision
from relay_env.stories import Story, generated
from relay_env.stories.files import CLEAN_FILE, clean_files, read_stories
from relay_env.stories.story import ROLE
from relay_env.world import MAX_EPISODES, family_seed
from train.clips import quizzed
from train.examples import Example, decisions, questions_about

Options = Mapping[str, Any]


@dataclass(frozen=True)
class Material:
    """All that one tuning reads.

    Attributes:
        role: The role that the model plays.
        tasks: The examples or episodes of all the steps, in order.
        fit: The episodes, stories or questions that those come from.
        test: Those that are held out.
        validation: Asked at each checkpoint.
        pairs: Validation pairs for the probes, each with its quiz, where there are any.
        files: By name, a clean copy of a user's file.
        obs: What a VLM must be shown, if the file decides that.
    """

    role: str
    tasks: Sequence[Any]
    fit: Sequence[Any]
    test: Sequence[Any]
    validation: Sequence[Example]
    pairs: Sequence[Pair]
    files: Mapping[str, bytes] = field(default_factory=dict)
    obs: Any = None

    def clips(self) -> Iterator[Clip]:
        """In a world, a clip for each seed that is fitted on, up to the role's first decision."""
        return (to_decision(twins[-1], self.role)[0] for twins in _twins(self.fit))

    @property
    def digest(self) -> str | None:
        """Stands for a file's items and their splits, however the file was saved."""
        return hashlib.sha256(self.files[CLEAN_FILE]).hexdigest()[:16] if self.files else None


def of_world(
    episodes_of: Callable[[int, str], list[Episode]], options: Options, pairs: Sequence[Pair]
) -> Material:
    """The expert's decisions, or for the reward `return` whole episodes.

    Args:
        episodes_of: Gives a number of the world's episodes of a split.
        options: The command's.
        pairs: Validation pairs, if the world has any.
    """
    role, control, size = options["role"], options["control"], _size(options)
    test = episodes_of(options["episodes"], "test")
    by_return = options.get("reward") == "return"
    fit: list[Episode] = []
    groups: list[Sequence[Any]] = []
    drawn, each, seed = 0, options["clip_questions"], options["seed"]
    if each and (by_return or control != "decision"):
        raise InputError(
            "--clip-questions goes with neither --reward return nor --control primitive"
        )
    quiz = each and test[0].spec and test[0].spec.questions(role)
    for twins in _twins(episodes_of(min(size, MAX_EPISODES), "fit")):
        new: Sequence[Sequence[Any]] = [twins]
        if quiz:
            new = [quizzed(twins, role, quiz, each, drawn / size, seed)]
        elif not by_return:
            new = decisions(twins, role, control)
        fit += twins
        groups += new
        if (drawn := drawn + sum(map(len, new))) >= size:
            break
    validation = []
    if options["validation"] and not (by_return and "oracle" not in _baselines(test[0])):
        families = _twins(episodes_of(options["validation"], "validation"))
        asked = [group for twins in families for group in decisions(twins, role, control)]
        validation = _some(asked, options["validation"], seed)
    # Clips that grow must keep their order. A world with too few gives them again.
    learned = [*islice(cycle(chain(*groups)), size)] if quiz else _shuffled(groups, size, seed)
    return Material(role, learned, fit, test, validation, pairs)


def of_generator(options: Options) -> Material:
    """Generated stories. Each split has names and things of its own."""
    if options["format"] != "columns":
        raise InputError(f"--format {options['format']} needs a file")
    kinds = {name: options[name] for name in ("routes", "orders", "verbs")}
    seed, test_seed = options["seed"], options["test_seed"]
    checked = max(1, options["validation"], 4 * options["checkpoint_pairs"])
    splits = {
        "fit": generated(-(-_size(options) // 4), "fit", seed, **kinds),
        "validation": generated(checked, "validation", seed, **kinds),
        "test": generated(
            options["episodes"], "test", seed if test_seed is None else test_seed, **kinds
        ),
    }
    return _of_items(splits, options)


def of_file(path: Path, options: Options) -> Material:
    """A file's pairs or questions, split as `relay stories --split` splits them."""
    splits = {name: read_stories(path, options["format"], name) for name in ("fit", "test")}
    with suppress(InputError):  # a file may name only the other two
        splits["validation"] = read_stories(path, options["format"], "validation")
    files, lines = dict[str, bytes](), []
    for name, items in splits.items():
        files |= clean_files(items)
        rows = map(json.loads, files[CLEAN_FILE].splitlines())
        lines += [json.dumps(row | {"split": name}) + "\n" for row in rows]
    files[CLEAN_FILE] = "".join(lines).encode()
    return replace(_of_items(splits, options), files=files, obs="both" if len(files) > 1 else None)


def _of_items(splits: Mapping[str, Sequence[Any]], options: Options) -> Material:
    if options.get("reward") == "return":
        raise InputError("--reward return is for a world; a story's reward is the right answer")
    kinds, seed, checked = options["questions"], options["seed"], splits.get("validation", ())
    chains = options["reasoning"] == "chain" and "reward" not in options
    groups = [group for item in splits["fit"] for group in questions_about(item, kinds, chains)]
    if not groups:
        raise InputError(f"these stories have no question on {' or '.join(kinds)}")
    asked = [group for item in checked for group in questions_about(item, kinds, False)]
    stories = [item for item in checked if isinstance(item, Story)]
    # With one order of the options, a probe could read the answer's place.
    pairs = [story.pair(flipped=family_seed(story.name) % 2 == 1) for story in stories]
    return Material(
        *(ROLE, _shuffled(groups, _size(options), seed), splits["fit"]),
        splits["test"][: options["episodes"]],
        _some(asked, options["validation"], seed),
        pairs[: 4 * options["checkpoint_pairs"]],
    )


def _size(options: Options) -> int:
    return int(options["steps"] * options["examples"])


def _baselines(episode: Episode) -> Sequence[str]:
    return episode.spec.baselines if episode.spec else ()


def _twins(episodes: Iterable[Episode]) -> Iterable[list[Episode]]:
    return (list(twins) for _, twins in groupby(episodes, lambda episode: episode.seed))


def _some(groups: Sequence[Sequence[Example]], most: int, seed: int) -> list[Example]:
    return _shuffled(groups, min(most, sum(map(len, groups))), seed) if groups else []


def _shuffled(groups: Sequence[Sequence[Any]], size: int, seed: int) -> list[Any]:
    """`size` items in the order in which they are learned: whole groups, shuffled for each pass."""
    if not groups:
        raise InputError("the role has nothing to decide in these episodes")
    passes = (np.random.default_rng([seed, number]).permutation(len(groups)) for number in count())
    return list(islice((item for k in chain.from_iterable(passes) for item in groups[k]), size))
