"""`relay rollout`: play episodes with any agents."""

from dataclasses import dataclass, field

from agents import NO_EDIT, VLMOptions
from eval.rollout.episodes import play
from eval.setup.episodes import episodes_of, stored_with_world
from eval.setup.folders import open_folder
from eval.setup.options import RunOptions, WorldOptions
from eval.setup.teams import DEFAULT_AGENT, load_everyone
from relay_runs.folder import Run


@dataclass(frozen=True)
class Rollout:
    """Play a world with any agents, and report the return and the world's own measures."""

    agent: tuple[str, ...] = DEFAULT_AGENT
    """NAME for all roles, or ROLE=NAME for one; roles left out go to the oracle. A name is oracle,
    random, always-no, always-yes, timer, timer:N, world-tracker, tuned, a hub id, a folder or
    module:factory. In a world without an expert, random takes the oracle's place."""
    episodes: int = 20
    """Episodes to play. Twins stand side by side."""
    role: str | None = None
    """The role whose figures are reported; by default the first, such as holder_0."""
    layout: str | None = None
    """A text map to play, in place of generated layouts."""
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)
    vlm: VLMOptions = field(default_factory=VLMOptions)


def rollout(options: Rollout) -> Run:
    config = stored_with_world(options)
    episodes = episodes_of(config, options.episodes)
    team = load_everyone(options.agent, config, options.vlm, options.run)
    config["agent"] = team.names
    with open_folder("rollout", options.run, config, team) as run:
        play(run, team, episodes, [NO_EDIT], options.run.batch_size, "Playing episodes")
    return run
