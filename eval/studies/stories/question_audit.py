"""The shortcut audit of unpaired questions: each cue picks an option, as if it were an agent."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from eval.core.stories import shares
from eval.core.twins import guessed
from eval.studies.stories.audit import DEPTH, LAST, mentions, words_in
from relay_env.stories import MultipleChoice

FIRST, USUAL = "the first-mentioned option", "the option that is most often right elsewhere"
BY_WORDING = "a simple cue, picked by the question's words"
_LEVELS = (12, 100)  # a column may have so many values; the more, if each has two questions


def audit_questions(questions: Sequence[MultipleChoice]) -> dict[str, Any]:
    """Each cue's `accuracy`, the `best` cue, and the same `by_factor` and level.

    Where a cue favours several options it gets its share of the credit, so one that tells nothing
    scores chance. What is fitted is scored on other families.
    """
    right_in: dict[str, Counter[int]] = defaultdict(Counter)  # how often, by option and family
    for question in questions:
        right_in[question.options[question.right]][question.family] += 1
    totals = Counter({option: counts.total() for option, counts in right_in.items()})

    def credits(question: MultipleChoice) -> dict[str, float]:
        places, options = mentions(question.story, question.options), question.options
        merits: dict[str, list[Any]] = {
            FIRST: [-min(at, default=np.inf) for at in places],
            LAST: [max(at, default=-1) for at in places],
            "the most-mentioned option": list(map(len, places)),
            "the longest option": list(map(len, options)),
            "the shortest option": [-len(option) for option in options],
            USUAL: [totals[option] - right_in[option][question.family] for option in options],
        }
        return {cue: (m[question.right] == max(m)) / m.count(max(m)) for cue, m in merits.items()}

    families = pd.Index([question.family for question in questions], name="family")
    credit = pd.DataFrame(map(credits, questions), families)
    if families.nunique() > 1 and any(map(str.isalnum, questions[0].text)):
        ranked = credit[credit.mean().sort_values(ascending=False, kind="stable").index].to_numpy()
        wordings = words_in([question.text for question in questions])
        picked = guessed(wordings, ranked.argmax(axis=1), families, DEPTH)
        credit[BY_WORDING] = ranked[np.arange(len(ranked)), picked]
    chance = np.array([1 / len(question.options) for question in questions])

    def figures(among: Any) -> dict[str, Any]:
        cues = {cue: {"accuracy": share} for cue, share in shares(credit.iloc[among]).items()}
        best = max(cues, key=lambda cue: cues[cue]["accuracy"]["value"])
        return {"questions": len(among), "chance": chance[among].mean(), "cues": cues, "best": best}

    factors, by_factor = pd.DataFrame([question.factors for question in questions]), {}
    for name in factors.columns:
        if 1 < factors[name].nunique() <= np.clip(len(questions) // 2, *_LEVELS):
            levels = factors.groupby(name).indices
            by_factor[name] = {str(level): figures(among) for level, among in levels.items()}
    untabled = [name for name in factors if name not in by_factor]
    return figures(range(len(questions))) | {"by_factor": by_factor, "untabled": untabled}
