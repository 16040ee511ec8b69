"""`relay train ppo`: reinforcement learning from scratch, for one role or for the whole team."""

import time
from dataclasses import dataclass, field

import agents
from agents import NO_EDIT
from agents.checkpoint import FILE_NAME, load_checkpoint, save_checkpoint
from eval.options import RunOptions, WorldOptions, episodes_of, flat, started
from eval.playing import play, play_baselines
from relay_env import InputError
from relay_env.chain.partners import RoleBatch
from relay_env.errors import require_choice
from relay_env.recall.batch import RecallBatch
from relay_env.worlds import roles
from relay_runs.files import write_json
from relay_runs.folder import Run
from relay_runs.progress import progress
from relay_runs.work import produce
from train.ppo import WORLDS, Recipe, train
from train.vector import Batch

_FINISHED = "trained.json"


@dataclass(frozen=True)
class Reinforcement:
    """Train with PPO in the chain or recall world, then play held-out layouts."""

    role: str | None = None
    """The role to train, with the expert as its partners; by default holder_0."""
    team: bool = False
    """Train one policy for all three roles. --role is then the one that is reported."""
    episodes: int = 120
    """Held-out episodes to play afterwards."""
    recipe: Recipe = field(default_factory=Recipe)
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)


def reinforce(options: Reinforcement) -> Run:
    world = options.world
    require_choice("the world for PPO", world.world, ("chain", "recall"))
    if options.team and world.world != "chain":
        raise InputError("--team is for the chain world; recall has one role")
    config = {**flat(options), "role": world.role(options.role)}
    episodes = episodes_of(config, options.episodes)
    batch: Batch
    if world.world == "recall":
        batch = RecallBatch(WORLDS, skip_ending=True)
    else:
        learners = roles("chain") if options.team else [config["role"]]
        limits = {name: config[name] for name in ("view_radius", "grace", "max_cycles")}
        batch = RoleBatch(WORLDS, learners, **limits)
    config["steps"] = options.recipe.steps_for(batch)
    with started("train ppo", options.run, config, {}) as run:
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
    step = resumed.progress["step"] if resumed else 0
    logged = {row["step"]: row["seconds"] for row in run.rows("curve")}
    start = time.monotonic() - logged.get(step, 0.0)
    with progress("PPO steps", total, min(step, total)) as advance:
        for row, checkpoint in train(batch, options.recipe, options.run.seed, resumed):
            if row["step"] not in logged:
                run.append([{**row, "seconds": round(time.monotonic() - start, 1)}], "curve")
            save_checkpoint(file, checkpoint)
            advance(min(row["step"], total) - step)
            step = row["step"]
    write_json(run.path / _FINISHED, {"format_version": 1, "step": step})
