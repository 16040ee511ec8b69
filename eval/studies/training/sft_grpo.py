"""`relay train sft` and `relay train grpo`: tune on any task, and test beside the stock model."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from agents import NO_EDIT, Agent, Condition
from eval.core.episodes import episodes_of, pairs_of, stored_with_world, world_of
from eval.core.methods.options import GeneratorOptions
from eval.core.options import RunOptions, WorldOptions, refuse_changed, stored
from eval.core.playing import play, play_baselines
from eval.core.splits import held_out
from eval.core.stories import ask_items
from eval.core.teams import Team, load_team
from eval.studies.training.adapters import checkpoint_scores, tuned
from eval.studies.training.options import STOCK, Grpo, Sft
from interventions.interchange import Twins
from relay_env import InputError
from relay_env.stories.story import ROLE
from relay_runs.files import user_path, write_bytes
from relay_runs.folder import Row, Run
from train import processes, tasks
from train.methods import Method
from train.tasks import Material


def sft_or_grpo(options: Sft | Grpo) -> Run | None:
    """Tune, and then test both models. Of several processes, only the first returns the run."""
    command = "train grpo" if isinstance(options, Grpo) else "train sft"
    config, material = (_stories if options.stories or options.file else _world)(options)
    in_world, method = "role" in config, Method.of(config)
    method.require_suits(material)
    vlm = replace(options.vlm, obs=options.vlm.obs or material.obs)
    vlm = replace(vlm, device=processes.device_for(vlm.device, options.run.out))

    def load(name: str, where: RunOptions) -> Team:
        return load_team({material.role: name}, vlm, where, config=config if in_world else None)

    def train(run: Run, agent: Agent) -> None:
        for name, data in material.files.items():
            write_bytes(run.path / name, data)
        method.tune(run, agent, material, partial(_beliefs, material, options.checkpoint_pairs))

    if options.run.out and processes.is_follower():
        method.follow(options.run.out, load(options.agent, options.run)[material.role], material)
        return None
    check = partial(method.check, material)
    with tuned(command, options, config, load, check, train) as (run, team):
        tested, size = material.test, options.run.batch_size
        if in_world:
            tested = held_out(run, team[material.role], material.fit, tested)
        for condition in (NO_EDIT, Condition(STOCK)):
            team = team or load(options.agent, replace(options.run, out=run.path))
            if in_world:
                name = STOCK if condition.name == STOCK else "tuned"
                play(run, team, tested, [condition], size, f"Playing the {name} model")
            else:
                about = {"agent": options.agent, "condition": condition.name}
                table = STOCK if condition.name == STOCK else "rows"
                ask_items(run, team[ROLE], tested, about, size, table=table)
            team.clear()
        if in_world:
            play_baselines(run, {}, tested, size)
    return run


def _world(options: Sft | Grpo) -> tuple[dict[str, Any], Material]:
    for name in ("format", "generator", "questions"):
        if getattr(options, name) != getattr(Sft(), name):
            flag = "routes, --orders or --verbs" if name == "generator" else name
            raise InputError(f"--{flag} is for --stories or a file; leave it out")
    config = stored_with_world(options)
    role, pairs = config["role"], []
    with suppress(InputError):  # most worlds of a user's own have none
        quiz = world_of(config).questions(role)
        pairs = pairs_of(config, 4 * options.checkpoint_pairs, "validation")
        pairs = [replace(pair, quiz=quiz) for pair in pairs]
    config["agent"] = {role: options.agent}
    return config, tasks.of_world(partial(episodes_of, config), config, pairs)


def _stories(options: Sft | Grpo) -> tuple[dict[str, Any], Material]:
    refuse_changed(replace(options.world, test_seed=None), WorldOptions(), "is for a world")
    for name in ("role", "frame_rank", "clip_questions"):
        if getattr(options, name):
            raise InputError(f"--{name.replace('_', '-')} is for a world; leave it out")
    config = stored(options)
    if options.file:
        refuse_changed(options.generator, GeneratorOptions(), "is for generated stories")
        material = tasks.of_file(user_path(options.file), config)
    else:
        material = tasks.of_generator(config)
    for name in ("role", "format", "world", "set"):
        del config[name]
    return config | {"file": material.digest, "pairs": len(material.test)}, material


def _beliefs(material: Material, count: int, agent: Agent) -> Row:
    pairs: Any = material.pairs
    if not count or len(pairs) < 4 * count:
        return {}
    return checkpoint_scores(Twins(agent, material.role, pairs[0].quiz, pairs), count)
