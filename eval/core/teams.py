"""From `--agent` arguments to the agents of each role."""

import gc
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import agents
from agents import Agent, VLMOptions, shipped
from agents.protocol import abilities_of, identity_of
from eval.core.episodes import Options, world_of
from eval.core.options import RunOptions
from eval.core.unused import unused_by
from eval.core.wording import check_wording, questions_in
from relay_env import InputError, WorldSpec
from relay_env.errors import require_choice
from relay_env.worlds import DEFAULT
from relay_runs.files import user_path
from relay_runs.folder import Run
from relay_runs.nesting import run_at

DEFAULT_AGENT = ("oracle",)


class Team(dict[str, Agent]):
    """Each role's agent. A model that plays several roles is loaded once.

    `warnings` go into the run's folder when that is opened. `defaults` are the world's own values
    for options that were not given.
    """

    def __init__(
        self, names: Mapping[str, str], vlm: VLMOptions, defaults: Mapping[str, Any] | None = None
    ) -> None:
        self.names, self._vlm, self._defaults = dict(names), vlm, dict(defaults or {})
        self.warnings: list[str] = []
        self._load(vlm)

    def clear(self) -> None:
        """Let go of the agents at once: a model refers to itself, and two may not fit."""
        super().clear()
        gc.collect()

    def _load(self, vlm: VLMOptions) -> None:
        if self:
            self.clear()
        options = asdict(vlm) | self._defaults
        loaded = {name: agents.load(name, **options) for name in dict.fromkeys(self.names.values())}
        self.update({role: loaded[name] for role, name in self.names.items()})

    def keep_as_begun(self, run: Run) -> None:
        """A run keeps the dtype that it began with on other hardware, its form of a chain of
        thought, and the window that it began with before its world had a memory of its own."""
        wanted = _resumed(self._vlm, run)
        dtypes = {identity_of(agent).get("dtype", wanted.dtype) for agent in self.values()}
        windowed = any("frames" in a and "memory" not in a for a in run.config["agents"].values())
        outdated = windowed and self._defaults.pop("memory", None)
        in_two_turns = any("second_turn" in identity_of(agent) for agent in self.values())
        restates = wanted.restate_chain and in_two_turns
        if outdated or restates or (wanted.dtype != "auto" and dtypes != {wanted.dtype}):
            self._load(wanted)


def _resumed(vlm: VLMOptions, run: Run | None) -> VLMOptions:
    for agent in run.config["agents"].values() if run else ():
        if vlm.dtype == "auto" and "dtype" in agent:
            vlm = replace(vlm, dtype=agent["dtype"])
        if agent.get("reasoning") == "chain" and "dtype" in agent and "second_turn" not in agent:
            vlm = replace(vlm, restate_chain=True)
    return vlm


def cast(arguments: Sequence[str], options: Options, everyone: bool = False) -> dict[str, str]:
    """Each role's agent, by name. A bare name plays the run's role, or with `everyone` all."""
    named: dict[str | None, str] = {}
    world = world_of(options)
    for argument in arguments:
        match = re.fullmatch(r"([\w-]+)=(.*)", argument)
        role, name = match.groups() if match else (None if everyone else options["role"], argument)
        if match:
            require_choice("the role before '='", role, world.roles)
        if role in named:
            raise InputError(
                f"--agent names two agents for {role or 'all roles'}: {named[role]} and {name}"
            )
        named[role] = name
    if arguments is DEFAULT_AGENT:
        named[None] = world.baselines[0]
    if "oracle" in named.values() and "oracle" not in world.baselines:
        world.needed("expert", "the oracle")
    return {role: named.get(role, named.get(None, world.baselines[0])) for role in world.roles}


def cast_alone(arguments: Sequence[str], options: Options) -> dict[str, str]:
    """For a study in which one agent only watches, so that a partner would have no part."""
    role, names = options["role"], cast(arguments, options)
    if len(arguments) != 1 or arguments[0].partition("=")[0] in names.keys() - {role}:
        raise InputError(f"only {role} has a part in this command; give --agent one name, for it")
    return {role: names[role]}


def load_team(
    names: Mapping[str, str],
    vlm: VLMOptions,
    run: RunOptions,
    usual: VLMOptions | None = None,
    *,
    config: Options | None = None,
) -> Team:
    """An option that differs from the command's `usual` ones must be of use to some agent.

    With the run's `config`, its world has its say on the memory and on what models are shown.
    """
    usual = usual or VLMOptions()
    warnings = check_wording(vlm.prompts, questions_in(config)) if config else []
    defaults = _defaults_of(world_of(config), vlm, usual) if config else {}
    team = Team(names, _resumed(vlm, run_at(run.out) if run.out else None), defaults)
    who = " or ".join(dict.fromkeys(names.values()))
    team.warnings += [*warnings, *unused_by(team, who, vlm, usual)]
    team.warnings += filter(None, (_stopped_early(names[role], team[role]) for role in names))
    return team


def _defaults_of(world: WorldSpec, vlm: VLMOptions, usual: VLMOptions) -> dict[str, Any]:
    """Whoever gives --frames means a window, and whoever gives --video means pictures."""
    defaults = {}
    if world.memory != "window" and vlm.memory is None and vlm.frames == usual.frames:
        defaults["memory"] = world.memory
    if world.narrated and vlm.obs is None and not vlm.video:
        defaults["obs"] = "text"
    return defaults


def _stopped_early(name: str, agent: Agent) -> str | None:
    """A training that was stopped leaves a policy that loads like a finished one."""
    progress, run = getattr(agent, "progress", {}), run_at(user_path(name))
    step, steps = progress.get("step", 0), progress.get("steps", run and run.options.get("steps"))
    if not (progress and steps and step < steps):
        return None
    return (
        f"{name} is not fully trained: its training stopped at step {step:,} of {steps:,} "
        f"({step / steps:.0%}). Run its command again to finish it."
    )


def load_everyone(
    arguments: Sequence[str], options: Options, vlm: VLMOptions, run: RunOptions
) -> Team:
    """A bare name plays every role that its agent can."""
    world = world_of(options)
    team = load_team(cast(arguments, options, everyone=True), vlm, run, config=options)
    named = {argument.split("=")[0] for argument in arguments}
    for role, agent in list(team.items()):
        able, name = abilities_of(agent).roles or world.roles, team.names[role]
        if not set(able) & set(world.roles):
            raise InputError(
                f"{name} plays {', '.join(able)}, and {world.name} has no such role; choose "
                "another --world"
            )
        if role not in named and role not in able:
            team.names[role], team[role] = world.baselines[0], agents.load(world.baselines[0])
        elif warning := _out_of_place(name, role, world):
            team.warnings.append(warning)
    return team


def _out_of_place(name: str, role: str, world: WorldSpec) -> str | None:
    """A trained agent may play where it was never taught, but its failure would mislead."""
    if name in shipped.SHIPPED:
        home, taught = shipped.SHIPPED[name].world, shipped.ROLE
    elif (trained := run_at(user_path(name))) and trained.options.get("role"):
        home = trained.options.get("world", DEFAULT)
        one_role = (trained.path / "adapter_config.json").exists()
        taught = trained.options.get("role", role) if one_role else role
    else:
        return None
    if home != world.name:
        return f"{name} was trained in {home}, and plays in {world.name} here."
    if taught != role:
        return (
            f"{name} was tuned as {taught}, and plays {role} here. --agent {taught}={name} "
            "leaves the other roles to the oracle."
        )
    return None


def agent_name(run: Run) -> str:
    """Who played the run's role. If the options do not say, the folder names it."""
    agent = run.options.get("agent")
    if isinstance(agent, Mapping):
        agent = agent.get(run.options.get("role"))
    return agent if isinstance(agent, str) else run.path.resolve().name
