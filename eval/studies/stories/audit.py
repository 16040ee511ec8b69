"""The shortcut audit: how well can a file's stories be answered with no model of anyone's mind?"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer

from eval.core import contrasts
from eval.core.twins import guessed, twin_accuracy
from relay_env.stories import TWINS, Story

WORDS, NEGATION, LENGTH = "the ending's words", "negation in the ending", "the ending's length"
PIXELS, LAST, ORDER = "the picture's pixels", "the last-mentioned option", "the first option"

_NEGATIONS = re.compile(
    r"\b(not|no|never|nobody|nothing|neither|nor|without|cannot|unaware|unnoticed|unseen"
    r"|fail(s|ed)?|miss(es|ed)?)\b|n['\u2019]t\b",
    re.IGNORECASE,
)
_VOCABULARY = 1000  # the commonest words
_THUMBNAIL = 16  # pixels


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def audit(stories: Sequence[Story]) -> dict[str, Any]:
    """Each cue's `accuracy` and `twin_accuracy`, the `best` cue, and the most telling `word`."""
    cases = list(product(stories, TWINS))
    rows = pd.DataFrame({"pair": story.name, "family": story.family} for story, _ in cases)
    seen = np.array([twin == "seen" for _, twin in cases])
    right = {}
    if rows["family"].nunique() > 1:  # a fitted cue is scored on other families
        for cue, features in _features(cases).items():
            alike = np.array_equal(features[::2], features[1::2])  # then any guess gets one twin
            right[cue] = seen if alike else guessed(features, seen, rows["family"]) == seen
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
    return {"pairs": len(stories), "cues": cues, "best": best, "word": _telling_word(stories)}


def _features(cases: Sequence[tuple[Story, str]]) -> dict[str, Any]:
    """For each fitted cue, (cases, width)."""
    endings, found = [story.endings[twin] for story, twin in cases], {}
    if any(map(_words, endings)):
        words = CountVectorizer(analyzer=_words, binary=True, max_features=_VOCABULARY)
        found[WORDS] = words.fit_transform(endings).astype(bool).toarray()
        found[NEGATION] = [[bool(_NEGATIONS.search(ending))] for ending in endings]
        found[LENGTH] = [[len(_words(ending))] for ending in endings]
    if any(story.images for story, _ in cases):
        blank = np.zeros(3 * _THUMBNAIL**2, np.uint8)
        found[PIXELS] = [
            story.views(twin)[-1].pixels(_THUMBNAIL).ravel() if story.images else blank
            for story, twin in cases
        ]
    return found


def _seen_answer_is_later(story: Story, twin: str) -> bool:
    """An answer to the belief question is mentioned by any word that the other answer lacks."""
    places = {word: k for k, word in enumerate(_words(f"{story.text} {story.endings[twin]}"))}
    seen, unseen = (set(_words(getattr(story.queries["belief"], name))) for name in TWINS)

    def latest(words: set[str]) -> int:
        return max((places.get(word, -1) for word in words), default=-1)

    return latest(seen - unseen) > latest(unseen - seen)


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
