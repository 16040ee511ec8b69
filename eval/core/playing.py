"""Playing episodes into a run folder, skipping the rows that it already has."""

from collections.abc import Mapping, Sequence

import agents
from agents import Agent, Condition
from agents.runner import Reader, run_batches
from eval.core.episodes import world_of
from relay_env import Episode
from relay_runs.folder import Row, Run
from relay_runs.work import fill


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
) -> None:
    """The rows are about `role`, by default the run's."""
    focus = role or run.options["role"]

    def rows_of(batch: Sequence[Episode]) -> list[Row]:
        return next(
            run_batches(team, batch, conditions, role=focus, batch_size=len(batch), reader=reader)
        )

    fill(
        run,
        description,
        episodes,
        rows_of,
        key=("episode", "condition"),
        keys_of=lambda episode: [(episode.name, condition.name) for condition in conditions],
        batch_size=batch_size,
    )


def play_baselines(
    run: Run,
    team: Mapping[str, Agent],
    episodes: Sequence[Episode],
    batch_size: int,
    only_yardsticks: bool = False,
) -> None:
    """The world's baselines and yardsticks in the run's role, as conditions of their names."""
    for name in world_of(run.options).beside(run.options["role"], not only_yardsticks):
        scripted = {**team, run.options["role"]: agents.load(name)}
        play(run, scripted, episodes, [Condition(name)], batch_size, f"Playing {name}")
