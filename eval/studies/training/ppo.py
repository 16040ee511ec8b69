"""`relay train ppo`: reinforcement learning from scratch, for one role or for the whole team."""

from collections.abc import Iterator, Sequence

import agents
from agents import NO_EDIT
from agents.checkpoint import FILE_NAME, load_checkpoint, save_checkpoint
from agents.encoding import Encoding
from eval.core.episodes import Options, episodes_of, settings_of, stored_with_world, world_of
from eval.core.folders import open_folder
from eval.core.playing import play, play_baselines
from eval.core.splits import held_out
from eval.studies.training.options import Reinforcement
from relay_env import InputError
from relay_env.batches import Batch, WorldBatch
from relay_env.world import MAX_EPISODES
from relay_runs.files import write_json
from relay_runs.folder import Row, Run
from relay_runs.identity import RELEASED
from relay_runs.work import produce
from train.ppo import WORLDS, train

_FINISHED = "trained.json"
_SAMPLE = 5  # fitting episodes for each test episode


def reinforce(options: Reinforcement) -> Run:
    config = stored_with_world(options)
    world, episodes = world_of(config), episodes_of(config, options.episodes)
    if options.team and len(world.roles) == 1:
        raise InputError(f"--team needs several roles, and {world.name} has one role")
    learners = world.roles if options.team else [config["role"]]
    if not world.coaching.features:
        Encoding.require_symbols(episodes[0].start().view(config["role"]).array)
    config["steps"] = options.recipe.steps_for(_batch(config, learners))
    with open_folder("train ppo", options.run, config, {}) as run:
        batch = _batch(run.options, learners)
        # Training draws episodes without end, so the test is checked against a sample of them.
        sample = episodes_of(run.options, min(_SAMPLE * options.episodes, MAX_EPISODES), "fit")
        episodes = held_out(run, None, sample, episodes_of(run.options, options.episodes))
        produce(
            run, "Training", {run.path / _FINISHED: None}, lambda _: _train(run, batch, options)
        )
        team = dict.fromkeys(batch.roles, agents.load(run.path))
        play(run, team, episodes, [NO_EDIT], options.run.batch_size, "Playing the trained agent")
        play_baselines(run, {}, episodes, options.run.batch_size)
    return run


def _batch(options: Options, learners: Sequence[str]) -> Batch:
    if not (world := world_of(options)).batch:
        return WorldBatch(world, WORLDS, learners)
    released = world.released if options.get(RELEASED) else {}
    batch: Batch = world.batch(WORLDS, learners, **{**settings_of(options), **released})
    return batch


def _train(run: Run, batch: Batch, options: Reinforcement) -> None:
    file, total = run.path / FILE_NAME, run.options["steps"]
    resumed = load_checkpoint(file) if file.exists() else None

    def rounds() -> Iterator[Row]:
        world = world_of(run.options)
        for point, checkpoint in train(batch, options.recipe, options.run.seed, resumed, world):
            yield point
            save_checkpoint(file, checkpoint)

    run.log("PPO steps", rounds(), total)
    write_json(run.path / _FINISHED, {"format_version": 1, "step": run.curve()[-1]["step"]})
