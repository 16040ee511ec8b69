"""Opening a study's run folder, and keeping small results in it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from agents import Agent
from agents.protocol import identity_of
from eval.setup.options import RunOptions
from relay_runs.files import read_json, write_json
from relay_runs.folder import FORMAT_VERSION, Run, default_path, open_run
from relay_runs.progress import say
from relay_runs.work import produce


def open_folder(
    command: str, run: RunOptions, options: Mapping[str, Any], team: Mapping[str, Agent]
) -> AbstractContextManager[Run]:
    """Start a run of this team, or resume it."""
    return started(command, run, options, {role: identity_of(team[role]) for role in team})


@contextmanager
def started(
    command: str,
    run: RunOptions,
    options: Mapping[str, Any],
    agents: Mapping[str, Mapping[str, Any]],
) -> Iterator[Run]:
    """The same, from the agents' identities. Other weights count as other options."""
    weights = {role: agent["weights"] for role, agent in agents.items() if "weights" in agent}
    options = {**options, "weights": weights}
    path = run.out or default_path(command, options)
    with open_run(path, command, options, agents) as opened:
        say(f"Run folder: {path}")
        yield opened


def kept(run: Run, description: str, name: str, make: Callable[[], Any]) -> dict[str, Any]:
    """The dict that `make` gives. It is made once, and then read from the file `name`."""
    file = run.path / name

    def write(_: object) -> None:
        write_json(file, {"format_version": FORMAT_VERSION, **make()})

    produce(run, description, {file: None}, write)
    return read_json(file)
