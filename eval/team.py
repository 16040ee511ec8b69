"""From `--agent` arguments to the agents of each role."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import agents
from agents import Agent, VLMOptions
from agents.protocol import identity_of
from eval.options import RunOptions
from relay_env import InputError
from relay_env.errors import require_choice
from relay_env.worlds import roles
from relay_runs.folder import Run


def cast(arguments: Sequence[str], role: str | None, world: str = "chain") -> dict[str, str]:
    """Each role's agent, by name. A bare name plays `role`, or every role if that is None."""
    named: dict[str | None, str] = {}
    known = roles(world)
    for argument in arguments:
        match = re.fullmatch(r"(\w+)=(.*)", argument)
        who, name = match.groups() if match else (role, argument)
        require_choice("the role before '='", who, known if match else (role,))
        if who in named:
            raise InputError(
                f"--agent names two agents for {who or 'all roles'}: {named[who]} and {name}"
            )
        named[who] = name
    return {one: named.get(one, named.get(None, "oracle")) for one in known}


def load_team(names: Mapping[str, str], vlm: VLMOptions, run: RunOptions) -> dict[str, Agent]:
    """A model that plays several roles is loaded once."""
    options = asdict(_resumed(vlm, run))
    loaded = {name: agents.load(name, **options) for name in dict.fromkeys(names.values())}
    return {role: loaded[name] for role, name in names.items()}


def identities(team: Mapping[str, Agent]) -> dict[str, dict[str, Any]]:
    return {role: identity_of(agent) for role, agent in team.items()}


def _resumed(vlm: VLMOptions, run: RunOptions) -> VLMOptions:
    """A run that moves to other hardware keeps the dtype that it began with."""
    if vlm.dtype != "auto" or not run.out or not (run.out / "config.json").is_file():
        return vlm
    stored = [
        agent["dtype"] for agent in Run.read(run.out).config["agents"].values() if "dtype" in agent
    ]
    return replace(vlm, dtype=stored[0]) if stored else vlm
