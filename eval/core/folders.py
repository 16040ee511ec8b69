"""Opening a study's run folder, and keeping small results in it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import count
from pathlib import Path
from typing import Any

from agents import Agent, VLMOptions
from agents.chat.cache import described
from agents.protocol import identity_of
from eval.commands import COMMANDS
from eval.core.options import RunOptions, WorldOptions, defaults_of
from eval.core.teams import Team
from relay_env.context import set_to
from relay_runs.files import read_json, write_json
from relay_runs.folder import FORMAT_VERSION, Run, config_of, default_path, open_run
from relay_runs.identity import Config, OtherRunError, deciding, require_same
from relay_runs.nesting import run_at
from relay_runs.progress import say
from relay_runs.tracking import following
from relay_runs.work import produce

_KEPT_AS_BEGUN = {"dtype": None, "second_turn": None}  # by `Team.keep_as_begun`
_only_checking = ContextVar("only_checking", default=False)
_searching = ContextVar("searching", default=False)
"""Whether a default folder is being looked for."""


class _CheckedError(Exception):
    """The command would resume its folder."""


@contextmanager
def open_folder(
    command: str,
    run: RunOptions,
    options: Mapping[str, Any],
    team: Mapping[str, Agent],
    warnings: Sequence[str] = (),
    check: Callable[[Run], None] = lambda _: None,
) -> Iterator[Run]:
    """Start a run, or resume it.

    Args:
        command: The command that makes it.
        run: Where its folder is, and whether wandb follows it.
        options: All that decides its results.
        team: Its agents by role. Take them from the team only afterwards: one may be loaded anew,
            in the dtype that the run began with.
        warnings: They are kept for the report, after the team's own.
        check: Raises `OtherRunError` if a begun run must not be resumed for some further reason.
    """
    kind = COMMANDS[command].kind if command in COMMANDS else WorldOptions
    defaults = defaults_of(VLMOptions) | defaults_of(kind)

    def config() -> dict[str, Any]:
        identities = {role: identity_of(agent) for role, agent in team.items()}
        weights = {
            role: known["weights"] for role, known in identities.items() if "weights" in known
        }
        return config_of(command, {**options, "weights": weights}, identities)

    path = run.out or _default_folder(config(), defaults, check)
    if begun := run_at(path):
        if isinstance(team, Team):
            team.keep_as_begun(begun)
        if run.out:
            _require_same(begun, config(), defaults, check)
    if _only_checking.get():
        raise _CheckedError
    now = config()
    with open_run(
        path, command, now["options"], now["agents"], dict(run.artifacts), defaults
    ) as opened:
        say(f"Run folder: {path}")
        with following(opened, run.wandb):
            for warning in dict.fromkeys([*getattr(team, "warnings", ()), *warnings]):
                opened.warn(warning)
            served = [
                agent
                for agent in map(_innermost, team.values())
                if hasattr(agent, "keep_replies_in")
            ]
            for agent in served:
                agent.keep_replies_in(opened)
            yield opened
            if served:
                say(described(served[0].endpoint.cache.usage))


@contextmanager
def only_checking() -> Iterator[None]:
    """A command in this block stops where it would open its folder. It has then read its files and
    loaded its agents, and has raised if they are not those that the folder began with."""
    with suppress(_CheckedError), set_to(_only_checking, True):
        yield


def _innermost(agent: Any) -> Any:
    return _innermost(agent.agent) if hasattr(agent, "agent") else agent


def _require_same(
    begun: Run, config: Config, defaults: Mapping[str, Any], check: Callable[[Run], None]
) -> None:
    require_same(begun.path, begun.config, config, defaults)
    # Two servers may give one name to different models. With --out, a run may change its server.
    if _searching.get() and _servers(begun.config) != _servers(config):
        raise OtherRunError(f"{begun.path} was started with another server")
    check(begun)


def _servers(config: Config) -> list[str | None]:
    return [identity.get("address") for identity in config["agents"].values()]


def _default_folder(
    config: Config, defaults: Mapping[str, Any], check: Callable[[Run], None]
) -> Path:
    """The folder under runs/ in which this same run was begun, or else a new one."""

    def in_any_dtype(config: Config) -> dict[str, Any]:
        """Whatever `auto` means on this hardware, the run is the same one."""
        agents = {role: identity | _KEPT_AS_BEGUN for role, identity in config["agents"].items()}
        return {**config, "agents": agents}

    now = in_any_dtype(config)
    for run in filter(None, map(run_at, sorted(Path("runs").glob("*-" + "[0-9a-f]" * 6)))):
        with suppress(OtherRunError), set_to(_searching, True):
            _require_same(Run(run.path, in_any_dtype(run.config)), now, defaults, check)
            return run.path
    agents = [*map(deciding, now["agents"].values())]
    named_by = [now["options"], agents, now["inputs"], _servers(now)]
    paths = (default_path(config["command"], [*named_by, attempt]) for attempt in count())
    return next(path for path in paths if not run_at(path))


def kept(run: Run, description: str, name: str, make: Callable[[], Any]) -> dict[str, Any]:
    """The dict that `make` gives. It is made once, and then read from the file `name`."""
    file = run.path / name

    def write(_: object) -> None:
        write_json(file, {"format_version": FORMAT_VERSION, **make()})

    produce(run, description, {file: None}, write)
    return read_json(file)
