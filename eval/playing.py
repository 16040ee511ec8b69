"""Playing episodes into a run folder, skipping the rows that it already has."""

from collections.abc import Mapping, Sequence

from agents import Agent, Condition
from agents.runner import run_batches
from relay_env import Episode
from relay_runs.folder import Run
from relay_runs.progress import progress


def play(
    run: Run,
    team: Mapping[str, Agent],
    episodes: Sequence[Episode],
    conditions: Sequence[Condition],
    batch_size: int,
    description: str,
) -> None:
    done = {(row["episode"], row["condition"]) for row in run.rows()}
    left = [one for one in episodes if any((one.name, c.name) not in done for c in conditions)]
    with progress(description, len(episodes), len(episodes) - len(left)) as advance:
        for rows in run_batches(
            team, left, conditions, role=run.options["role"], batch_size=batch_size
        ):
            run.append(row for row in rows if (row["episode"], row["condition"]) not in done)
            advance(len(rows) // len(conditions))
