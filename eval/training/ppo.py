"""`relay train ppo`: reinforcement learning from scratch, for one role or for the whole team."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import agents
from agents import NO_EDIT
from agents.checkpoint import FILE_NAME, load_checkpoint, save_checkpoint
from eval.rollout.episodes import play, play_baselines
from eval.setup.episodes import episodes_of, settings_of, stored_with_world, world_of
from eval.setup.folders import open_folder
from eval.setup.options import RunOptions, WorldOptions
from relay_env import InputError
from relay_runs.files import write_json
from relay_runs.folder import Row, Run
from relay_runs.work import produce
from train.ppo import WORLDS, Recipe, train
from train.vector import Batch

_FINISHED = "trained.json"


@dataclass(frozen=True)
class Reinforcement:
    """Train with PPO in a world that has a batch form, then play held-out layouts."""

    role: str | None = None
    """The role to train, with the expert as its partners; by default the world's first."""
    team: bool = False
    """Train one policy for all the roles. --role is then the one that is reported."""
    episodes: int = 120
    """Held-out episodes to play afterwards."""
    recipe: Recipe = field(default_factory=Recipe)
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)


def reinforce(options: Reinforcement) -> Run:
    config = stored_with_world(options)
    world, episodes = world_of(config), episodes_of(config, options.episodes)
    if options.team and len(world.roles) == 1:
        raise InputError(f"--team needs several roles, and {world.name} has one role")
    learners = world.roles if options.team else [config["role"]]
    batch: Batch = world.needed("batch", "PPO")(WORLDS, learners, **settings_of(config))
    config["steps"] = options.recipe.steps_for(batch)
    with open_folder("train ppo", options.run, config, {}) as run:
        produce(
            run, "Training", {run.path / _FINISHED: None}, lambda _: _train(run, batch, options)
        )
        team = dict.fromkeys(batch.roles, agents.load(run.path))
        play(run, team, episodes, [NO_EDIT], options.run.batch_size, "Playing the trained agent")
        play_baselines(run, {}, episodes, options.run.batch_size)
    return run


def _train(run: Run, batch: Batch, options: Reinforcement) -> None:
    file, total = run.path / FILE_NAME, run.options["steps"]
    resumed = load_checkpoint(file) if file.exists() else None

    def rounds() -> Iterator[Row]:
        for point, checkpoint in train(batch, options.recipe, options.run.seed, resumed):
            yield point
            save_checkpoint(file, checkpoint)

    run.log("PPO steps", rounds(), total)
    write_json(run.path / _FINISHED, {"format_version": 1, "step": run.curve()[-1]["step"]})
