"""`relay train lora`: tune a VLM on beliefs, on actions, or on the team's return."""

from collections.abc import Callable
from typing import Any

from agents import NO_EDIT, Agent
from agents.lm.agent import LanguageAgent
from agents.lm.gradients import fast_engine
from eval.core.episodes import episodes_of, pairs_of, stored_with_world, world_of
from eval.core.methods.options import MIN_PAIRS, TUNING_STEPS
from eval.core.options import ONE_FRAME, RunOptions
from eval.core.playing import play, play_baselines
from eval.core.splits import held_out
from eval.core.teams import load_team
from eval.core.visibility import check_pairs
from eval.studies.training.adapters import checkpoint_scores, tuned
from eval.studies.training.options import Lora
from interventions.interchange import Twins
from relay_env import InputError
from relay_runs.folder import Row, Run
from train.holder import tune_holder
from train.supervised import WIDER


def lora(options: Lora, load: Callable[[str], Agent] | None = None) -> Run:
    """Tune, and then play held-out episodes. `load` turns a name into a fresh agent."""
    config, sizes = stored_with_world(options), options.tune
    quiz = world_of(config).questions(role := config["role"])
    if sizes.steady and options.objective != "action":
        raise InputError("--steady is for --objective action")
    if (options.vlm.control, options.vlm.readout) != ("decision", "score"):
        raise InputError("tuning needs --control decision and --readout score")
    config |= {"agent": {role: options.agent}}
    config["steps"] = options.steps or TUNING_STEPS[options.objective]
    episodes_of(config, options.episodes)  # bad options are refused before a model loads

    def team_of(name: str, where: RunOptions) -> dict[str, Agent]:
        if load:
            return {role: load(name)}
        return load_team({role: name}, options.vlm, where, ONE_FRAME, config=config)

    def check(agent: Any) -> list[str]:
        fast_engine(agent)
        warnings = list(check_pairs(agent, pairs_of(config, MIN_PAIRS, "validation"), role))
        if options.objective != "action" and sizes.polish != Lora().tune.polish:
            warnings.append("--polish has no effect without --objective action.")
        return warnings

    def train(run: Run, agent: LanguageAgent) -> None:
        pairs = pairs_of(run.options, 4 * sizes.checkpoint_pairs, "validation")

        def scores() -> Row:
            return checkpoint_scores(Twins(agent, role, quiz, pairs), sizes.checkpoint_pairs)

        tune_holder(run, agent, layouts(run), quiz, scores)

    def layouts(run: Run) -> list[Any]:
        return episodes_of(run.options, WIDER * sizes.layouts, "fit")

    with tuned("train lora", options, config, team_of, check, train) as (run, team):
        tested = episodes_of(run.options, options.episodes)
        episodes = held_out(run, team[role], layouts(run), tested)
        play(run, team, episodes, [NO_EDIT], options.run.batch_size, "Playing the tuned model")
        play_baselines(run, team, episodes, options.run.batch_size)
    return run
