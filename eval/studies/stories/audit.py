"""The shortcut audit of pairs: how well can they be answered with no model of anyone's mind?"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer

from eval.core import contrasts
from eval.core.statistics import MIN_FAMILIES
from eval.core.twins import guessed, twin_accuracy
from relay_env.stories import TWINS, Story

WORDS, NEGATION, LENGTH = "the ending's words", "negation in the ending", "the ending's length"
PIXELS, LAST, ORDER = "the picture's pixels", "the last-mentioned option", "the first option"
WORD_ORDER = "the order of the ending's words"

_NEGATIONS = re.compile(
    r"\b(not|no|never|nobody|nothing|neither|nor|without|cannot|unaware|unnoticed|unseen"
    r"|fail(s|ed)?|miss(es|ed)?)\b|n['\u2019]t\b",
    re.IGNORECASE,
)
_VOCABULARY = 1000  # the commonest words
DEPTH = 16  # of a tree; without a limit, trees that fit noise grow faster than the file
_THUMBNAIL = 16  # pixels


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def words_in(texts: Sequence[str]) -> NDArray[np.bool_]:
    """(texts, words): which of the commonest words each text has."""
    words = CountVectorizer(analyzer=_words, binary=True, max_features=_VOCABULARY)
    return np.asarray(words.fit_transform(texts).astype(bool).toarray())


def mentions(text: str, options: Sequence[str]) -> list[list[int]]:
    """For each option, where the text has a word that only it has, or else one that some lack."""
    words, bags = _words(text), [set(_words(option)) for option in options]
    users = Counter(word for bag in bags for word in bag)
    marks = ({w for w in bag if users[w] == 1} or bag - bag.intersection(*bags) for bag in bags)
    return [[place for place, word in enumerate(words) if word in mark] for mark in marks]


def audit(stories: Sequence[Story]) -> dict[str, Any]:
    """Each cue's `accuracy` and `twin_accuracy`, the `best` cue, and the most telling `word`.

    A fitted cue is scored on other families. Where those are too few for an interval, each pair
    stands for itself. With one pair such cues are `untested`.
    """
    cases = list(product(stories, TWINS))
    rows = pd.DataFrame({"pair": story.name, "family": story.family} for story, _ in cases)
    if rows["family"].nunique() < MIN_FAMILIES:
        rows["family"] = rows["pair"]
    seen = np.array([twin == "seen" for _, twin in cases])
    right, untested = {}, []
    for cue, features in _features(cases).items():
        if np.array_equal(features[::2], features[1::2]):  # then any guess gets one twin
            right[cue] = seen
        elif len(stories) > 1:
            right[cue] = guessed(features, seen, rows["family"], DEPTH) == seen
        else:
            untested.append(cue)
    right[LAST] = np.array([_seen_answer_is_later(*case) for case in cases]) == seen
    right[ORDER] = np.array([story.answer("belief", twin) == 1 for story, twin in cases])
    cues = {}
    for cue, flags in right.items():
        scored = rows.assign(correct=flags)
        cues[cue] = {
            "accuracy": contrasts.rate(scored, "correct"),
            "twin_accuracy": twin_accuracy(scored, unit="pair"),
        }
    best = max(cues, key=lambda cue: cues[cue]["accuracy"]["value"] or 0)
    word = _telling_word(stories)
    return {"pairs": len(stories), "cues": cues, "best": best, "word": word, "untested": untested}


def _features(cases: Sequence[tuple[Story, str]]) -> dict[str, Any]:
    """For each fitted cue, (cases, width)."""
    endings = [story.endings[twin] for story, twin in cases]
    features: dict[str, Any] = {}
    if any(map(_words, endings)):
        features[WORDS] = words_in(endings)
        features[WORD_ORDER] = _word_order(endings)
        features[NEGATION] = [[bool(_NEGATIONS.search(ending))] for ending in endings]
        features[LENGTH] = [[len(_words(ending))] for ending in endings]
    if any(story.images for story, _ in cases):
        blank = np.zeros(3 * _THUMBNAIL**2, np.uint8)
        features[PIXELS] = [
            story.views(twin)[-1].pixels(_THUMBNAIL).ravel() if story.images else blank
            for story, twin in cases
        ]
    return features


def _word_order(endings: Sequence[str]) -> NDArray[Any]:
    """Which word follows which, and where each stands. Only words that both twins have count."""
    split = list(map(_words, endings))
    shared = [set(seen) & set(unseen) for seen, unseen in zip(split[::2], split[1::2], strict=True)]
    orders = [[w for w in words if w in shared[row // 2]] for row, words in enumerate(split)]
    marks = [
        {" ".join(neighbours): 1 for neighbours in pairwise(words)}
        | {word: place / len(words) for place, word in enumerate(words, 1)}
        for words in orders
    ]
    commonest = Counter(mark for row in marks for mark in row).most_common(_VOCABULARY)
    table = DictVectorizer(dtype=np.float32, sparse=False).fit([dict(commonest) | {"": 0}])
    return np.asarray(table.transform(marks))


def _seen_answer_is_later(story: Story, twin: str) -> bool:
    query = story.queries["belief"]
    seen, unseen = mentions(f"{story.text} {story.endings[twin]}", [query.seen, query.unseen])
    return max(seen, default=-1) > max(unseen, default=-1)


def _telling_word(stories: Sequence[Story]) -> dict[str, Any] | None:
    """The word whose share of the endings differs most between the twins, if any does."""
    seen, unseen = (
        Counter(word for story in stories for word in set(_words(story.endings[twin])))
        for twin in TWINS
    )
    if not (gaps := (seen - unseen) + (unseen - seen)):
        return None
    word = max(sorted(gaps), key=gaps.__getitem__)
    return {"word": word, "seen": seen[word] / len(stories), "unseen": unseen[word] / len(stories)}
