"""Playing episodes into a run folder, skipping the rows that it already has."""

from collections.abc import Mapping, Sequence
from typing import Any

import agents
from agents import Agent, Condition
from agents.runner import Reader
from relay_env import Episode
from relay_runs.folder import Row, Run
from relay_runs.work import fill

BASELINES = ("oracle", "always-no")


def play(
    run: Run,
    team: Mapping[str, Agent],
    episodes: Sequence[Episode],
    conditions: Sequence[Condition],
    batch_size: int,
    description: str,
    *,
    role: str | None = None,
    reader: Reader | None = None,
    tags: Mapping[str, Any] | None = None,
) -> None:
    """`role` is by default the run's. `tags` are further fields for every row."""

    def rows_of(batch: Sequence[Episode]) -> list[Row]:
        focus = role or run.options["role"]
        rows = agents.run(team, batch, conditions, role=focus, batch_size=len(batch), reader=reader)
        return [{**row, **(tags or {})} for row in rows]

    fill(
        run,
        description,
        episodes,
        rows_of,
        key=("episode", "condition"),
        keys_of=lambda episode: [(episode.name, one.name) for one in conditions],
        batch_size=batch_size,
    )


def play_baselines(
    run: Run, team: Mapping[str, Agent], episodes: Sequence[Episode], batch_size: int
) -> None:
    """The oracle and always-no in the run's role, as conditions of those names."""
    for name in BASELINES:
        scripted = {**team, run.options["role"]: agents.load(name)}
        play(run, scripted, episodes, [Condition(name)], batch_size, f"Playing {name}")
