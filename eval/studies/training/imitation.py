"""`relay train imitation`: teach a small network the expert's actions, then test it."""

import torch

import agents
from agents import NO_EDIT
from agents.checkpoint import FILE_NAME
from agents.recurrent import Architecture, Policy
from eval.core.episodes import episodes_of, stored_with_world, world_of
from eval.core.folders import open_folder
from eval.core.playing import play, play_baselines
from eval.core.splits import held_out
from eval.studies.training.options import Imitation
from relay_env.errors import InputError, require_int
from relay_runs.folder import Run
from relay_runs.work import produce
from train.imitation import demonstrate, imitate

_TEST_BATCH = 64


def imitation(options: Imitation) -> Run:
    config, seed = stored_with_world(options), options.run.seed
    role, config["agent"] = config["role"], {config["role"]: options.architecture}
    first, *_ = episodes_of(config, options.episodes)
    taught = {} if options.override is None else {"override": options.override}
    count = require_int("demonstrations", options.demonstrations, 1)
    world_of(config).configured(**taught).episodes(1, "fit")  # refused before a folder is made
    if "oracle" not in world_of(config).baselines:
        world_of(config).needed("expert", "imitation")
    architecture = Architecture.for_world(options.architecture, first.make(), role)
    with open_folder("train imitation", options.run, config, {}) as run:
        lessons = world_of(run.options).configured(**taught).episodes(count, "fit", seed, role)
        tested = held_out(run, None, lessons, episodes_of(run.options, options.episodes))

        def train(_: object) -> None:
            policy, shown = Policy(architecture, seed), demonstrate(lessons, role)
            if architecture.codes and (shown.frames >= torch.tensor(architecture.codes)).any():
                raise InputError("give the observation space the true bounds of its symbols")
            points = imitate(policy, shown, options.schedule, run.path / FILE_NAME, seed)
            run.log("Updating the weights", points, options.schedule.updates)

        produce(run, "Training", {run.path / FILE_NAME: None}, train)
        team = {role: agents.load(run.path)}
        play(run, team, tested, [NO_EDIT], _TEST_BATCH, "Playing test episodes")
        play_baselines(run, team, tested, _TEST_BATCH)
    return run
