"""Asking about pairs or unpaired questions, and the figures of those answers."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from agents import Agent, Decision
from eval.core import contrasts
from eval.core.asking import Ask, ask_each, is_correct
from eval.core.cases import Case
from relay_env.stories import trials_of
from relay_env.stories.files import Items
from relay_env.stories.story import KINDS, ROLE, TWINS
from relay_runs.folder import Row, Run

GENERATED_FACTORS = ("route", "order", "verb")


def ask_items(
    run: Run,
    agent: Agent,
    items: Items,
    about: Row,
    batch_size: int,
    rotations: int | None = None,
    table: str = "rows",
) -> None:
    """Fill the run with a row for each trial. `about` has the `agent` and `condition` of all."""

    def asks_of(item: Any) -> Iterator[Ask]:
        case_of = cache(lambda clip: Case(ROLE, clip, {"family": item.family, **item.factors}))
        for trial in trials_of(item, rotations):
            yield Ask(case_of(trial.clip), trial.question, trial.right, fields=about | trial.key)

    key = tuple(trials_of(items[0])[0].key)
    ask_each(run, "Asking about stories", agent, items, asks_of, key, _scored, batch_size, table)


def _scored(ask: Ask, decision: Decision) -> Row:
    options, choice = ask.question.options, None if decision.fault else decision.choice
    first = int(len(options) == 2)  # of two options, a prompt names option 1 first
    row = is_correct(ask, decision) | {"chose_first": None if choice is None else choice == first}
    if "rotation" in ask.fields:
        row |= {"chance": 1 / len(options), "choice": None if choice is None else options[choice]}
        if np.isfinite(decision.logits).all():
            row["scores"] = dict(
                sorted(zip(options, decision.logits.round(6).tolist(), strict=True))
            )
    return row


def by_item(rows: pd.DataFrame) -> pd.DataFrame:
    """How well each item was answered, indexed by the item and its family.

    A pair has a line for each order of the options, with a column for each kind of question: 1 if
    both twins are right, and NaN if one has no answer. An unpaired question has its `accuracy` over
    the rotations that were answered, its `chance`, and whether it is right in `every_order`.
    """
    rows = rows.astype({"correct": float})
    if "pair" in rows:
        twins = rows.groupby(["pair", "family", "flipped", "question"])["correct"]
        return twins.prod(min_count=len(TWINS)).unstack().reindex(columns=list(KINDS))
    questions = rows.groupby(["case", "family"])
    right = questions["correct"]
    columns = {"accuracy": right.mean(), "chance": questions["chance"].first()}
    return pd.DataFrame(columns | {"every_order": right.min().where(right.count() == right.size())})


def shares(items: pd.DataFrame) -> dict[str, Any]:
    """The estimate of each column of a table that is indexed as `by_item` is."""
    return {name: contrasts.share(items.reset_index(), name) for name in items.columns}


def scores(rows: pd.DataFrame, factors: Iterable[str] = GENERATED_FACTORS) -> dict[str, Any]:
    """The figures of one agent under one scaffold: in all, and at each level of the `factors`."""
    items, figures = by_item(rows), {"chose_first": contrasts.rate(rows, "chose_first")}
    by_factor = {
        factor: {str(level): shares(by_item(part)) for level, part in levels.items()}
        for factor in factors
        if (levels := contrasts.groups(rows, factor))
    }
    if "pair" not in rows:
        return {"questions": len(items), **shares(items), **figures, "by_factor": by_factor}
    gaps = items.assign(belief_not_action=items["belief"] * (1 - items["action"])).reset_index()
    beliefs = rows[rows["question"] == "belief"]
    return {
        "pairs": rows["pair"].nunique(),
        "twin_accuracy": shares(items),
        "belief_not_action": contrasts.rate(gaps, "belief_not_action"),
        "belief_by_twin": {
            t: contrasts.rate(beliefs[beliefs["twin"] == t], "correct") for t in TWINS
        },
        **figures,
        "by_factor": by_factor,
    }
