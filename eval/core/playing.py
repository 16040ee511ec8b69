"""Playing episodes into a run folder, skipping the rows that it already has."""

from collections.abc import Mapping, Sequence

import agents
from agents import Agent, Condition
from agents.runner import Reader, run_batches
from eval.core.episodes import episodes_of, world_of
from relay_env import Episode
from relay_env.world import MAX_EPISODES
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
    _warn_of_unplayed_items(run)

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


def _has_items(run: Run) -> bool:
    world = world_of(run.options)
    return "items" in world.embedded and bool(world.settings["items"])


def _warn_of_unplayed_items(run: Run) -> None:
    if not (count := run.options.get("episodes")) or not _has_items(run):
        return
    seeds = [episode.seed for episode in episodes_of(run.options, MAX_EPISODES)]
    played = len(set(seeds) - set(seeds[count:]))
    warning = (
        f"--episodes {count} plays only {played} of the file's {len(set(seeds))} test items in "
        f"full. --episodes {len(seeds)} plays them all."
    )
    if count < len(seeds) and warning not in run.warnings():
        run.warn(warning)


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
