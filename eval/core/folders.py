"""Opening a study's run folder, and keeping small results in it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from agents import Agent
from agents.chat.cache import described
from agents.protocol import identity_of
from eval.core.options import RunOptions
from eval.core.teams import Team
from relay_runs.files import read_json, write_json
from relay_runs.folder import FORMAT_VERSION, Run, default_path, open_run
from relay_runs.identity import changes, deciding
from relay_runs.nesting import run_at
from relay_runs.progress import say
from relay_runs.tracking import following
from relay_runs.work import produce

Identities = Mapping[str, Mapping[str, Any]]


@contextmanager
def open_folder(
    command: str,
    run: RunOptions,
    options: Mapping[str, Any],
    team: Mapping[str, Agent],
    warnings: Sequence[str] = (),
) -> Iterator[Run]:
    """Start a run of this team, or resume it. Take agents from the team only afterwards: one may
    be loaded anew, in the dtype that the run began with. The run keeps the team's warnings, and
    then `warnings`."""

    def identities() -> Identities:
        if isinstance(team, Team):
            return team.identities()
        return {role: identity_of(agent) for role, agent in team.items()}

    out = run.out or _default_folder(command, options, identities())
    if isinstance(team, Team) and (begun := run_at(out)):
        team.keep_as_begun(begun)
    with started(command, replace(run, out=out), options, identities()) as opened:
        loading = team.warnings if isinstance(team, Team) else ()
        for warning in dict.fromkeys([*loading, *warnings]):
            opened.warn(warning)
        served = [own for own in map(_innermost, team.values()) if hasattr(own, "keep_replies_in")]
        for agent in served:
            agent.keep_replies_in(opened)
        yield opened
        if served:
            say(described(served[0].endpoint.cache.usage))


def _innermost(agent: Any) -> Any:
    return _innermost(agent.agent) if hasattr(agent, "agent") else agent


@contextmanager
def started(
    command: str, run: RunOptions, options: Mapping[str, Any], agents: Identities
) -> Iterator[Run]:
    """The same, from the agents' identities."""
    path = run.out or _default_folder(command, options, agents)
    options = _with_weights(options, agents)
    with open_run(path, command, options, agents, dict(run.artifacts)) as opened:
        say(f"Run folder: {path}")
        with following(opened, run.wandb):
            yield opened


def _with_weights(options: Mapping[str, Any], agents: Identities) -> dict[str, Any]:
    """Other weights under the same name count as other options."""
    weights = {role: agent["weights"] for role, agent in agents.items() if "weights" in agent}
    return {**options, "weights": weights}


def _default_folder(command: str, options: Mapping[str, Any], agents: Identities) -> Path:
    """The options' own folder. If another agent has begun that, the agents name the folder too."""
    options = _with_weights(options, agents)
    # Two servers may give one name to different models. With --out, a run may change its server.
    if servers := {role: agent["address"] for role, agent in agents.items() if "address" in agent}:
        options["servers"] = servers
    usual = default_path(command, options)
    if not (begun := run_at(usual)):
        return usual
    # Whatever `auto` means on this hardware, the run is the same one.
    earlier = {role: {**agent, "dtype": None} for role, agent in begun.config["agents"].items()}
    now = {role: {**agent, "dtype": None} for role, agent in agents.items()}
    if not (others := list(changes({**begun.config, "agents": earlier}, now))):
        return usual
    say(f"{usual} holds a run of another agent ({others[0]}), so this one has its own folder.")
    return default_path(command, {**options, "agents": {r: deciding(now[r]) for r in now}})


def kept(run: Run, description: str, name: str, make: Callable[[], Any]) -> dict[str, Any]:
    """The dict that `make` gives. It is made once, and then read from the file `name`."""
    file = run.path / name

    def write(_: object) -> None:
        write_json(file, {"format_version": FORMAT_VERSION, **make()})

    produce(run, description, {file: None}, write)
    return read_json(file)
