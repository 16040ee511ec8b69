"""`relay train imitation`: teach a small network the expert's actions, then test it."""

import time
from dataclasses import dataclass, field

import agents
import relay_env
from agents import NO_EDIT
from agents.checkpoint import FILE_NAME
from agents.recurrent import Architecture, Core, Policy
from eval.options import RunOptions, WorldOptions, episodes_of, flat, started
from eval.playing import play, play_baselines
from relay_env.errors import InputError, require_int
from relay_runs.folder import Run
from relay_runs.progress import progress
from relay_runs.work import produce
from train.imitation import DEMONSTRATIONS, Schedule, demonstrate, imitate

_TEST_BATCH = 64


@dataclass(frozen=True)
class Imitation:
    """Train a small network to act as the world's expert does, and play held-out episodes."""

    architecture: Core = "gru"
    """The core that follows the convolutional encoder."""
    role: str | None = None
    """The role to learn; by default the world's first. The expert plays the others."""
    demonstrations: int = DEMONSTRATIONS
    """Expert episodes to learn from."""
    override: float | None = None
    """In the T-maze, the share in which the re-cue overrules a false cue; by default 0.1."""
    episodes: int = 300
    """Held-out episodes to play afterwards."""
    schedule: Schedule = field(default_factory=Schedule)
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)


def imitation(options: Imitation) -> Run:
    role, seed = options.world.role(options.role), options.run.seed
    config = {**flat(options), "role": role, "agent": {role: options.architecture}}
    held_out = episodes_of(config, options.episodes)
    lessons = _lessons(options, config)
    architecture = Architecture.for_world(options.architecture, held_out[0].make(), role)
    with started("train imitation", options.run, config, {}) as run:

        def train(_: object) -> None:
            began, reached = time.monotonic(), 0
            policy, shown = Policy(architecture, seed), demonstrate(lessons, role)
            with progress("Updating the weights", options.schedule.updates) as advance:
                for point in imitate(policy, shown, options.schedule, run.path / FILE_NAME, seed):
                    run.append([{**point, "seconds": round(time.monotonic() - began, 2)}], "curve")
                    advance(int(point["step"]) - reached)
                    reached = int(point["step"])

        produce(run, "Training", {run.path / FILE_NAME: None}, train)
        team = {role: agents.load(run.path)}
        play(run, team, held_out, [NO_EDIT], _TEST_BATCH, "Playing held-out episodes")
        play_baselines(run, team, held_out, _TEST_BATCH)
    return run


def _lessons(options: Imitation, config: dict[str, object]) -> list[relay_env.Episode]:
    count, world = require_int("demonstrations", options.demonstrations, 1), options.world.world
    if options.override is None:
        return episodes_of(config, count, "fit")
    if not world.startswith("tmaze"):
        raise InputError(f"--override is for the T-maze, and this run is in {world}")
    seed = options.run.seed
    return relay_env.episodes(count, world=world, split="fit", seed=seed, override=options.override)
