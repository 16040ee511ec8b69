"""Reports that need none of a user's code.

Building a report plays the run's world again. A user's own world is code, which whoever reads the
folder may not have, or not trust. So such a run keeps its report as plain data.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

from eval.core.episode_statistics import episode_table
from eval.core.episodes import episodes_of, world_of
from eval.report.replay import is_episode
from relay_env import InputError, WorldSpec
from relay_env.importing import importing_only, may_import, names_code
from relay_env.worlds import WORLDS, spec_of
from relay_runs.folder import Run
from relay_runs.kept_report import KeptReport, KeptWorld, read_kept, write_kept
from relay_runs.report import Report


@contextmanager
def trusting(worlds: Sequence[str]) -> Iterator[None]:
    """In this block no code is run but ours and that of these worlds, whatever a folder names."""
    spec_of.cache_clear()
    with importing_only([*WORLDS.values(), *worlds]):
        yield


def has_episodes(run: Run) -> bool:
    """Where a study keeps the actions of only some rows, those are no fair sample."""
    return bool(run.options.get("role")) and {*map(is_episode, run.rows())} == {True}


def kept_report(run: Run, custom: bool = False) -> KeptReport | None:
    """The run's stored report, if its world may not be run here; with `custom`, also if a user's
    own function wrote it."""
    if not all(map(may_import, _own_worlds(run))):
        return read_kept(run)
    return kept if custom and (kept := read_kept(run)) and kept.custom else None


def keep(run: Run, report: Report, replays: Mapping[str, Any] | None, custom: bool) -> None:
    """Store the report, if it took a user's world, or a `custom` function of theirs."""
    if not (custom or _own_worlds(run)):
        return
    described = None
    if _own_worlds(run) and has_episodes(run):
        world, options = world_of(run.options), run.options
        table = episode_table(run.rows(), episodes_of(options, options["episodes"]))
        parts = {name: getattr(world, name) for name in KeptWorld.PARTS}
        settings = {name: repr(value) for name, value in world.settings.items()}
        described = KeptWorld(parts, settings, world.beside(options["role"]), [*table["copy"]])
    write_kept(run, KeptReport(report, replays, described, custom))


def stand_in(world: KeptWorld) -> WorldSpec:
    """A spec that describes the world, and cannot play it."""

    def refuse(**_: Any) -> NoReturn:
        raise InputError(f"this would run {world.parts['name']}. If you trust it, add --world")

    make = partial(refuse, **world.settings)
    return WorldSpec(make, **world.parts, yardsticks=lambda *_: world.scripted)


def _own_worlds(run: Run) -> list[str]:
    named = run.options.get("world") or []
    return list(filter(names_code, [named] if isinstance(named, str) else named))
