"""From the rows of `relay stories` to its figures. All bounds are set here."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from eval.core import contrasts, statistics
from eval.core.statistics import Estimate
from relay_env.stories.story import KINDS, TWINS
from relay_runs.folder import Row
from relay_runs.frames import frame_of

FACTORS = ("route", "order", "verb")

FRAMES = ("belief", "reality")
OUTCOMES = ("unchanged", "other frame", "donor's value", "donor's answer")
"""What follows a swap: the story's own place, in the frame that is asked or in the other one; or
the donor's place, in the frame that is asked or in the donor's own."""
SIGNATURES = {"slot": "donor's value", "router": "other frame"}
CONTROLS = ("wrong position", "random")
ABLE = 0.75  # of the unedited answers must be right before a swap's outcome means anything
MOST = 0.5  # the lower bound of a part's outcome must pass this under both questions


def by_pair(rows: pd.DataFrame) -> pd.DataFrame:
    """For each pair and order of the options: 1 under each question with both twins right, else 0.

    It is NaN where a twin has no answer.
    """
    index = ["pair", "family", "flipped"]
    wide = rows.astype({"correct": float}).pivot(
        index=index, columns=["question", "twin"], values="correct"
    )
    wide = wide.reindex(columns=pd.MultiIndex.from_product([KINDS, TWINS]))
    both = pd.DataFrame({kind: wide[kind, TWINS[0]] * wide[kind, TWINS[1]] for kind in KINDS})
    return both.assign(belief_not_action=both["belief"] * (1 - both["action"])).reset_index()


def scores(rows: pd.DataFrame) -> dict[str, Any]:
    """The figures of one agent under one scaffold."""
    pairs, beliefs = by_pair(rows), rows[rows["question"] == "belief"]
    return {
        "pairs": rows["pair"].nunique(),
        "twin_accuracy": {kind: contrasts.rate(pairs, kind) for kind in KINDS},
        "belief_not_action": contrasts.rate(pairs, "belief_not_action"),
        "belief_by_twin": {
            t: contrasts.rate(beliefs[beliefs["twin"] == t], "correct") for t in TWINS
        },
        "chose_first": contrasts.rate(rows, "chose_first"),
    }


def by_factor(rows: pd.DataFrame) -> dict[str, dict[str, dict[str, Estimate]]]:
    """Twin accuracy by factor, its level and the question. A user's file has no factors."""
    return {
        factor: {
            str(level): {kind: contrasts.rate(by_pair(own), kind) for kind in KINDS}
            for level, own in contrasts.groups(rows, factor).items()
        }
        for factor in FACTORS
        if factor in rows
    }


def against_first(rows: pd.DataFrame) -> list[dict[str, Any]]:
    """Each scaffold's paired change in twin accuracy from the agent's first, with Holm's p."""
    found: list[dict[str, Any]] = []
    for agent, own in contrasts.groups(rows, "agent").items():
        (first, plain), *others = contrasts.groups(own).items()
        for scaffold, scaffolded in others:
            both = by_pair(plain).merge(by_pair(scaffolded), on=["pair", "family", "flipped"])
            for kind in ("belief", "action"):
                changes = both.assign(change=both[f"{kind}_y"] - both[f"{kind}_x"])
                known = changes["change"].notna().any()
                found.append(
                    {"agent": agent, "scaffold": scaffold, "against": first, "question": kind}
                    | {"change": contrasts.mean(changes, "change")}
                    | {"p": contrasts.tests(changes)["sign_p"] if known else 1.0}
                )
    adjusted = statistics.holm({number: line["p"] for number, line in enumerate(found)})
    return [line | {"p": adjusted[number]} for number, line in enumerate(found)]


def best_layer(tried: Sequence[Mapping[str, Any]]) -> Mapping[str, Any]:
    """Of one part's searches, the best on validation stories, and of those the latest."""
    return max(tried, key=lambda found: (found["validation"], found["layer"]))


def swap_table(rows: Iterable[Row]) -> dict[str, Any]:
    """By route: the `shares` of each condition, question and outcome, and the parts `found`."""
    table = contrasts.complete(frame_of(rows, "pair"), "pair", ("question", "condition"))
    found = {}
    for route, own in contrasts.groups(table, "route").items():
        shares = {
            condition: {
                frame: {
                    outcome: contrasts.rate(asked.assign(hit=asked["outcome"] == outcome), "hit")
                    for outcome in OUTCOMES
                }
                for frame, asked in contrasts.groups(swapped, "question").items()
            }
            for condition, swapped in contrasts.groups(own).items()
        }
        able = all((shares["none"][f]["unchanged"]["value"] or 0) >= ABLE for f in FRAMES)
        parts = {part: _is_found(shares, part) for part in SIGNATURES} if able else None
        found[route] = {"shares": shares, "found": parts}
    return found


def _is_found(shares: Mapping[str, Any], part: str) -> bool:
    """Most answers to both questions show the part's outcome, and more than under its controls."""
    for frame in FRAMES:
        own, *controls = (
            shares[name][frame][SIGNATURES[part]]
            for name in (part, *(f"{part}, {control}" for control in CONTROLS))
        )
        if own["low"] <= max(MOST, *(control["value"] for control in controls)):
            return False
    return True
