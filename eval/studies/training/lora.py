"""`relay train lora`: tune a VLM on beliefs, on actions, or on the team's return."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

from agents import NO_EDIT, Agent
from agents.lm.agent import LanguageAgent
from agents.lm.gradients import fast_engine
from agents.lm.peft_adapters import CONFIG_FILE, refuse_adapter
from eval.core.episodes import episodes_of, pairs_of, stored_with_world, world_of
from eval.core.folders import open_folder
from eval.core.methods.options import MIN_PAIRS, OBJECTIVES, TUNING_STEPS
from eval.core.methods.tuning import tune
from eval.core.options import ONE_FRAME
from eval.core.playing import play, play_baselines
from eval.core.splits import held_out
from eval.core.teams import load_team
from eval.core.unused import warn_unused
from eval.core.visibility import check_pairs
from eval.studies.training.checkpoints import checkpoint_scores
from eval.studies.training.options import Lora
from interventions.interchange import Twins
from relay_env import InputError
from relay_env.errors import require_choice, require_int
from relay_runs.folder import Row, Run
from relay_runs.progress import progress
from relay_runs.work import produce
from train.lora import TRAINER_FILE, Tuner
from train.reward import reinforced
from train.seeing import SEEING_LAYERS, teach_seeing
from train.supervised import WIDER, Steady, Supervised

Loader = Callable[[str], Agent]


def lora(options: Lora, load: Loader | None = None) -> Run:
    """`load` turns a name into a fresh agent."""
    require_choice("objective", options.objective, OBJECTIVES)
    config = stored_with_world(options)
    world_of(config).questions(role := config["role"])
    if options.tune.steady and options.objective != "action":
        raise InputError("--steady is for --objective action")
    if (options.vlm.control, options.vlm.readout) != ("decision", "score"):
        raise InputError("tuning needs --control decision and --readout score")
    refuse_adapter(options.agent)
    steps = TUNING_STEPS[options.objective] if options.steps is None else options.steps
    config |= {"agent": {role: options.agent}, "steps": require_int("steps", steps, 1)}
    episodes_of(config, options.episodes)  # bad options are refused before a model loads
    base = (
        {role: load(options.agent)}
        if load
        else load_team(config["agent"], options.vlm, options.run, ONE_FRAME, config=config)
    )
    fast_engine(base[role])
    warnings = check_pairs(base[role], pairs_of(config, MIN_PAIRS, "validation"), role)
    with open_folder("train lora", options.run, config, base, warnings) as run:
        if options.objective != "action":
            warn_unused(run, options, Lora(), "polish", "without --objective action")
        unit = {run.path / CONFIG_FILE: cast(LanguageAgent, base.pop(role))}
        produce(run, "Tuning", unit, lambda agents: _tune(run, agents[0], options))
        del unit  # the saved adapter is what plays, and two models may not fit
        tuned, here = str(run.path), replace(options.run, out=run.path)
        team = (
            {role: load(tuned)}
            if load
            else load_team({role: tuned}, options.vlm, here, ONE_FRAME, config=config)
        )
        layouts = episodes_of(run.options, WIDER * options.tune.layouts, "fit")
        episodes = held_out(run, team[role], layouts, episodes_of(run.options, options.episodes))
        play(run, team, episodes, [NO_EDIT], options.run.batch_size, "Playing the tuned model")
        play_baselines(run, team, episodes, options.run.batch_size)
    return run


def _tune(run: Run, agent: LanguageAgent, options: Lora) -> None:
    role, steps, sizes = run.options["role"], run.options["steps"], options.tune
    quiz = world_of(run.options).questions(role)
    layouts = episodes_of(run.options, WIDER * sizes.layouts, "fit")
    if options.objective == "reward":
        objective = reinforced(agent, layouts[: sizes.layouts], role, sizes.examples)
    else:
        action = options.objective == "action"
        kind = Steady if sizes.steady else Supervised
        objective = kind(agent, layouts, role, quiz, sizes.examples, action=action)
    pairs = pairs_of(run.options, 4 * sizes.checkpoint_pairs, "validation")
    total = steps + sizes.polish * (options.objective == "action")
    tuner = Tuner(agent, steps, sizes.rank, sizes.rate, options.run.seed, total - steps)
    if (run.path / TRAINER_FILE).exists():
        tuner.restore(run.path / TRAINER_FILE)
    elif sizes.seeing:
        with progress("Teaching the first layers to see", sizes.seeing) as advance:
            teach_seeing(agent, layouts, role, quiz, sizes.seeing, options.run.seed, advance)
    if sizes.seeing:
        for layer in agent.adapter.layers[:SEEING_LAYERS]:
            layer.requires_grad_(False)
    kept = {round(steps * k / sizes.checkpoints) for k in range(sizes.checkpoints + 1)} | {total}

    def scores() -> Row:
        return checkpoint_scores(Twins(agent, role, quiz, pairs), sizes.checkpoint_pairs)

    tune(run, f"Tuning on {options.objective}", tuner, objective, kept, scores)
