"""From `--agent` arguments to the agents of each role."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

import agents
from agents import Agent, VLMOptions
from agents.protocol import abilities_of
from eval.setup.episodes import Options, world_of
from eval.setup.options import RunOptions
from relay_env import InputError
from relay_env.errors import require_choice
from relay_runs.folder import Run


def cast(arguments: Sequence[str], options: Options, everyone: bool = False) -> dict[str, str]:
    """Each role's agent, by name. A bare name plays the run's role, or with `everyone` all."""
    named: dict[str | None, str] = {}
    world = world_of(options)
    for argument in arguments:
        match = re.fullmatch(r"(\w+)=(.*)", argument)
        role, name = match.groups() if match else (None if everyone else options["role"], argument)
        if match:
            require_choice("the role before '='", role, world.roles)
        if role in named:
            raise InputError(
                f"--agent names two agents for {role or 'all roles'}: {named[role]} and {name}"
            )
        named[role] = name
    return {role: named.get(role, named.get(None, world.baselines[0])) for role in world.roles}


def load_team(names: Mapping[str, str], vlm: VLMOptions, run: RunOptions) -> dict[str, Agent]:
    """A model that plays several roles is loaded once."""
    options = asdict(_resumed(vlm, run))
    loaded = {name: agents.load(name, **options) for name in dict.fromkeys(names.values())}
    return {role: loaded[name] for role, name in names.items()}


def load_everyone(
    arguments: Sequence[str], options: Options, vlm: VLMOptions, run: RunOptions
) -> tuple[dict[str, str], dict[str, Agent]]:
    """The names and the agents, where a bare name plays every role that its agent can."""
    names, world = cast(arguments, options, everyone=True), world_of(options)
    team, named = load_team(names, vlm, run), {argument.split("=")[0] for argument in arguments}
    for role, agent in list(team.items()):
        able = abilities_of(agent).roles or world.roles
        if not set(able) & set(world.roles):
            raise InputError(
                f"{names[role]} plays {', '.join(able)}, and {world.name} has no such role; "
                "choose another --world"
            )
        if role not in named and role not in able:
            names[role], team[role] = world.baselines[0], agents.load(world.baselines[0])
    return names, team


def _resumed(vlm: VLMOptions, run: RunOptions) -> VLMOptions:
    """A run that moves to other hardware keeps the dtype that it began with."""
    if vlm.dtype != "auto" or not run.out or not (run.out / "config.json").is_file():
        return vlm
    begun = Run.read(run.out).config["agents"].values()
    return next((replace(vlm, dtype=agent["dtype"]) for agent in begun if "dtype" in agent), vlm)


def agent_name(run: Run) -> str:
    """Who played the run's role. If the options do not say, the folder names it."""
    agent = run.options.get("agent")
    if isinstance(agent, Mapping):
        agent = agent.get(run.options.get("role"))
    return agent if isinstance(agent, str) else run.path.resolve().name
