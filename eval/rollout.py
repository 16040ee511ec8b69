"""`relay rollout`: play episodes with any agents."""

from dataclasses import dataclass, field

import agents
from agents import NO_EDIT, VLMOptions
from eval.options import RunOptions, WorldOptions, episodes_of, flat, map_text, started
from eval.playing import play
from eval.team import cast, identities, load_team
from relay_env import InputError
from relay_runs.folder import Run


@dataclass(frozen=True)
class Rollout:
    """Play a world with any agents, and report return, delay and early releases."""

    agent: tuple[str, ...] = ("oracle",)
    """NAME for all roles, or ROLE=NAME for one; roles left out go to the oracle. A name is oracle,
    random, always-no, always-yes, timer, timer:N, world-tracker, a hub id or a folder."""
    episodes: int = 20
    """On generated layouts they alternate between the TB and FB twins of --role."""
    role: str | None = None
    """The role whose figures are reported; by default the first, such as holder_0."""
    layout: str | None = None
    """A text map to play, in place of generated layouts."""
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)
    vlm: VLMOptions = field(default_factory=VLMOptions)


def rollout(options: Rollout) -> Run:
    names = cast(options.agent, None, options.world.world)
    role = options.world.role(options.role)
    config = {**flat(options), "role": role, "layout": map_text(options.layout)}
    episodes = episodes_of(config, options.episodes)
    team = load_team(names, options.vlm, options.run)
    named = {argument.split("=")[0] for argument in options.agent}
    for one, agent in list(team.items()):
        # A bare name stands for every role that its agent was trained to play.
        able = getattr(agent, "roles", None) or team
        if not set(able) & set(team):
            raise InputError(
                f"{names[one]} plays {', '.join(able)}, and the {options.world.world} world has no "
                "such role; choose another --world"
            )
        if one not in named and one not in able:
            names[one], team[one] = "oracle", agents.load("oracle")
    config["agent"] = names
    with started("rollout", options.run, config, identities(team)) as run:
        play(run, team, episodes, [NO_EDIT], options.run.batch_size, "Playing episodes")
    return run
