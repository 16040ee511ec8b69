"""The statistics of episode rows, in any world."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from agents.protocol import FAULTS
from agents.runner import UNANSWERED
from eval.core import contrasts, statistics
from eval.core.contrasts import contrast
from eval.core.scores import answer_fields, score
from eval.core.statistics import Estimate
from eval.core.twins import twin_accuracy
from eval.core.unanswered import counted, tally
from relay_env import Episode, InputError, WorldSpec
from relay_runs.folder import Row
from relay_runs.frames import frame_of

Answer = tuple[float, int, bool]
"""A margin, the option that was chosen, and whether an edit applied."""

_TRACES = ("actions", "decisions", "prompts")
_FIELDS = ["edit", "axis", "alpha", "draw"]
# Summaries of format 1 have these in every world, with n = 0 where the world lacks them.
_ALWAYS_STORED = ("delay", "early_release")


def _mean(decisions: Sequence[Row], name: str) -> float | None:
    values = [decision[name] for decision in decisions if name in decision]
    return float(np.mean(values)) if values else None


def _digest(row: Row) -> Row:
    """The row with, in place of its traces, what the statistics need of them."""
    if not isinstance(row["return"], int | float) and row["outcome"] != UNANSWERED:
        raise InputError(f"the row of {row['episode']} is damaged: its return is {row['return']!r}")
    decisions = [decision for decision in row["decisions"] if decision["role"] == row["role"]]
    first, last = decisions[:1] or [{}], decisions[-1:] or [{}]
    faults = counted(row["decisions"])
    return {
        **{name: value for name, value in row.items() if name not in _TRACES},
        "first_margin": first[0].get("margin"),
        **answer_fields(first[0]),
        **{f"last_{name}": last[0].get(name) for name in ("margin", "kl", "answer_mass")},
        "kl": _mean([decision for decision in decisions if decision["edited"]], "kl"),
        "answer_mass": _mean(decisions, "answer_mass"),
        "replies": sum("reply" in decision for decision in row["decisions"]),
        **{fault: faults[fault] for fault in FAULTS},
        "unanswered": int(bool(faults)),
        "edited_steps": sum(decision["edited"] for decision in row["decisions"]),
        "answers": [(d["margin"], d["choice"], d["edited"]) for d in decisions if "margin" in d],
        "leads": [d.get("lead", d["margin"]) for d in decisions if "margin" in d],
        "course": hash(repr([row.get("actions"), row["return"]])),
        "success": row["outcome"] == "success",
        **({"outcome": UNANSWERED, "return": np.nan} if faults else {}),
    }


def episode_table(rows: Iterable[Row], episodes: Sequence[Episode] = ()) -> pd.DataFrame:
    """One line for each episode and condition.

    Where all the `episodes` start alike and a condition plays them all alike, they are one sample,
    and each line after its first is marked as a `copy`.
    """
    table = frame_of(map(_digest, rows), "episode", "condition", "family", "course", *_FIELDS)
    courses = contrasts.answered(table).groupby("condition")["course"]
    repeats = (courses.transform("nunique") == 1) & (courses.cumcount() > 0)
    repeats = repeats.reindex(table.index, fill_value=False)
    return table.assign(copy=(repeats & bool(repeats.any() and _start_alike(episodes))).astype(int))


def _start_alike(episodes: Sequence[Episode]) -> bool:
    def start(episode: Episode) -> list[bytes]:
        world = episode.start()
        views = (world.view(role, fog) for role in world.agents for fog in (False, True))
        return [repr(episode.options).encode(), *(view.array.tobytes() for view in views)]

    first = start(episodes[0]) if episodes else None
    return bool(episodes) and all(start(episode) == first for episode in episodes[1:])


def _shared_changes(plain: Sequence[Answer], answers: Sequence[Answer]) -> Iterator[float]:
    """Up to its first other choice, an edited episode is the same as with no edit."""
    for (before, usual, _), (after, choice, edited) in zip(plain, answers, strict=False):
        if edited:
            yield abs(after - before)
        if choice != usual:
            return


def effect_sizes(table: pd.DataFrame) -> dict[str, float]:
    """The mean size of each edit's change to the margin, over the answers that can be compared.

    The first alone would not do: writing what the agent already believes changes nothing there.
    """
    plain = table[table["condition"] == "none"].set_index("episode")["answers"]
    edited = table[table["episode"].isin(plain.index) & table["edit"].ne("offset")]
    sizes = [
        np.mean(list(_shared_changes(plain[episode], answers)) or np.nan)
        for episode, answers in edited[["episode", "answers"]].to_numpy()
    ]
    means = edited.assign(size=sizes).groupby("condition", sort=False)["size"].mean().dropna()
    return {str(condition): size for condition, size in means.items()}


def figures_of(rows: pd.DataFrame, world: WorldSpec) -> dict[str, Any]:
    """One condition's figures over `all` of its rows, and in each of the world's groups."""

    def figures(group: pd.DataFrame) -> dict[str, Estimate]:
        means = [name for name, measure in world.measures.items() if measure.form]
        flags = [
            name for name in group.columns if pd.api.types.infer_dtype(group[name]) == "boolean"
        ]
        estimates = {
            name: contrasts.mean(group, name) for name in ("return", *means, *_ALWAYS_STORED)
        }
        estimates |= {name: score(group, m.score) for name, m in world.measures.items() if m.score}
        return estimates | {name: contrasts.rate(group, name) for name in flags}

    grouped = contrasts.groups(rows, world.group_by) if world.group_by else {}
    twins = {"twin_accuracy": twin_accuracy(rows, world.correct)} if world.correct else {}
    return {
        "all": figures(rows) | twins,
        **{str(name): figures(group) for name, group in grouped.items()},
    }


def recovered(table: pd.DataFrame, condition: str, best: str, plainest: str) -> Estimate:
    """The share of the return between the two baselines that `condition` gains."""
    returns = contrasts.paired(table, "return", condition, plainest, best)
    return statistics.ratio(
        returns[0] - returns[1], returns[2] - returns[1], list(returns["family"])
    )


def with_shared_measures(table: pd.DataFrame, world: WorldSpec) -> pd.DataFrame:
    """A role that lacks a measure which is also an outcome goes by the team's outcome."""
    shared = {name for name in world.measures if name not in table} & set(table["outcome"])
    return table.assign(**{name: table["outcome"] == name for name in shared})


def summarise(table: pd.DataFrame, world: WorldSpec) -> dict[str, Any]:
    table = with_shared_measures(table, world)
    conditions = {
        condition: {
            **figures_of(rows, world),
            "outcomes": rows["outcome"].value_counts(sort=False).to_dict(),
            **{name: contrasts.mean(rows, name) for name in ("kl", "answer_mass")},
            **{name: int(rows[name].sum()) for name in ("edited_steps", "copy")},
            **tally(rows),
            "fields": json.loads(rows[_FIELDS].iloc[0].dropna().to_json()),
        }
        for condition, rows in contrasts.groups(table).items()
    }
    summary: dict[str, Any] = {"conditions": conditions}
    if "none" in conditions:
        against_none = {
            name: contrast(table, name, "none") for name in conditions if name != "none"
        }
        corrected = statistics.holm(
            {name: figures["wilcoxon_p"] for name, figures in against_none.items()}
        )
        for name, figures in against_none.items():
            conditions[name]["change"] = {**figures, "holm_p": corrected[name]}
            conditions[name]["margin_shift"] = contrasts.change(table, "first_margin", name, "none")
    # The strongest edit against its opposite: does the direction move the return?
    for key, edit in (("primary", "add"), ("primary_offset", "offset")):
        if pairs := contrasts.opposites(table[table["edit"] == edit]):
            strongest = max(pairs, key=lambda name: conditions[name]["fields"]["alpha"])
            summary[key] = contrast(table, strongest, pairs[strongest])
            if world.correct and world.fact:  # a push either way costs as much, so returns tie
                summary[key]["choice"] = contrast(table, strongest, pairs[strongest], "choice")
    if len(world.baselines) == 2 and set(world.baselines) <= set(conditions):
        for name, figures in conditions.items():
            figures["recovered"] = recovered(table, name, *world.baselines)
    return summary
