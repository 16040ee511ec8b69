"""A study of your own, written in Python, with a run folder like any command's."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from agents import NO_EDIT, Agent, Condition
from agents.fingerprint import fingerprint
from agents.protocol import identity_of
from agents.runner import Reader
from eval.core.episodes import episodes_of, stored_with_world
from eval.core.folders import open_folder
from eval.core.noise import measure_noise, under
from eval.core.options import RunOptions, WorldOptions
from eval.core.playing import play, play_baselines
from eval.core.splits import held_out
from eval.report.episodes import episode_report, learning_curves
from eval.report.page import Page
from eval.report.publishing import publish
from interventions.bridging import calibration_requests
from relay_env import Episode, InputError
from relay_runs import tracking
from relay_runs.cells import number
from relay_runs.folder import Row, Run
from relay_runs.progress import say
from relay_runs.work import fill

__all__ = ["Study", "open_study"]

_RESERVED = ("world", "set", "layout", "slip", "test_seed", "weights", "grid")

Unit = TypeVar("Unit")


@dataclass(frozen=True)
class _Options:
    study: str
    episodes: int
    role: str | None
    world: WorldOptions
    run: RunOptions


@dataclass(frozen=True)
class Study:
    """What `open_study` gives. `run` is its folder, and `run.log` keeps a learning curve."""

    run: Run
    team: Mapping[str, Agent]
    batch_size: int
    _fitting: list[Episode] = field(default_factory=list)

    def episodes(self, count: int, split: str) -> list[Episode]:
        """Episodes of the study's world, from the split `fit`, `validation` or `test`.

        `play` leaves out any test episode that the agent would see as one from the split `fit`.
        """
        episodes = episodes_of(self.run.options, count, split)
        if split == "fit":
            self._fitting.extend(episodes)
        return episodes

    def play(self, conditions: Sequence[Condition] = (), reader: Reader | None = None) -> None:
        """Play the test episodes with no edit, under each condition, and with the baselines.

        Args:
            conditions: One that the folder already has must have the same edits as then.
            reader: Each decision then holds its reading, as in `agents.run`.
        """
        run, role = self.run, self.run.options["role"]
        conditions = [NO_EDIT, *(_with_kind(tried) for tried in conditions if tried is not NO_EDIT)]
        known = {row["condition"]: row["checksum"] for row in run.rows("conditions")}
        for condition in conditions:
            if known.get(condition.name, checksum := fingerprint(condition)) != checksum:
                raise InputError(
                    f"{run.path} has rows of {condition.name!r} under other edits; give the "
                    "condition another name, or the study another folder"
                )
        new = ({"condition": tried.name, "checksum": fingerprint(tried)} for tried in conditions)
        run.append((row for row in new if row["condition"] not in known), "conditions")
        if any(condition.edits for condition in conditions):
            agent, samples = self.team[role], self.episodes(4, "validation")
            measure_noise(
                run, agent, lambda: under(calibration_requests(agent, samples, role), conditions)
            )
        tested = self.episodes(run.options["episodes"], "test")
        episodes = held_out(run, self.team[role], self._fitting, tested)
        play(run, self.team, episodes, conditions, self.batch_size, "Playing", reader=reader)
        play_baselines(run, self.team, episodes, self.batch_size)

    def each(self, units: Mapping[str, Unit], figures: Callable[[Unit], Row]) -> list[Row]:
        """Any other work, done once for each unit. Returns a row for each, as the report shows it.

        Args:
            units: The pieces of work, by name.
            figures: Does one, and returns plain numbers and texts by name.
        """

        def rows_of(names: Sequence[str]) -> list[Row]:
            return [{"unit": name, **figures(units[name])} for name in names]

        where: dict[str, Any] = {"key": ("unit",), "table": "results", "needed": True}
        fill(self.run, "Working", list(units), rows_of, keys_of=lambda name: [(name,)], **where)
        return [row for row in self.run.rows("results") if row["unit"] in units]


def _with_kind(condition: Condition) -> Condition:
    """A report knows an edited condition by its field `edit`, and warns if it never applied."""
    kind = {"edit": "own" if condition.edits else "offset"}
    return replace(condition, fields={**kind, **condition.fields})


@contextmanager
def open_study(
    name: str,
    team: Mapping[str, Agent],
    *,
    world: str = "chain",
    settings: Mapping[str, Any] | None = None,
    episodes: int = 20,
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    wandb: bool = False,
    report: Callable[[Page], None] | None = None,
) -> Iterator[Study]:
    """Open a run folder, or resume it. When the block ends well, its report is written.

    Args:
        name: The study's title.
        team: Agents by role. The rows are about the first, and the world's expert plays the rest.
        world: A world's name, or `module:factory`.
        settings: The world's settings.
        episodes: How many test episodes `Study.play` plays.
        options: Plain values of your own that decide the results. Others do not resume the folder.
        seed: Picks the episodes.
        out: The folder; by default one under runs/, named after all of the above.
        wandb: Show the run in wandb as it is made, in your own wandb run if one is open.
        report: Fills the study's page, in place of the usual sections. `relay report` shows what it
            wrote, without running it.
    """
    run_options = RunOptions(None if out is None else Path(out), seed, wandb)
    words = tuple(f"{key}={json.dumps(value)}" for key, value in (settings or {}).items())
    role = next(iter(team), None)
    config = stored_with_world(
        _Options(name, episodes, role, WorldOptions(world, set=words), run_options)
    )
    config["agent"] = {role: identity_of(agent)["name"] for role, agent in team.items()}
    if taken := set(options or ()) & {*config, *_RESERVED}:
        raise InputError(f"the option name {taken.pop()!r} is taken; choose another")
    with tracking.kept_open():
        with open_folder("study", run_options, {**config, **(options or {})}, team) as run:
            yield Study(run, team, run_options.batch_size)
        publish(run, wandb, report=report)
    say(f"Report: {run.path / 'report.html'}")


def study_report(page: Page) -> None:
    """The episodes, the table of results and the learning curves, of those that the study has."""
    if next(page.run.rows(), None):
        episode_report(page, baselines=True)
    page.title, rows = page.options["study"], list(page.run.rows("results"))
    lines = [
        {k: number(v, ".4g") if isinstance(v, float) else v for k, v in r.items()} for r in rows
    ]
    page.table("Results", lines, headline=True)
    if rows:
        page.summary["results"] = {row.pop("unit"): row for row in rows}
    learning_curves(page)
    if not page.question:
        answer = f"The table has its {len(rows)} results." if rows else "It has no results yet."
        page.open_with(f"What did the study '{page.title}' find?", answer)
