"""`relay rollout`: play episodes with any agents."""

from agents import NO_EDIT
from eval.core.episodes import episodes_of, stored_with_world
from eval.core.folders import open_folder
from eval.core.playing import play, play_baselines
from eval.core.teams import load_everyone
from eval.studies.rollout.options import Rollout
from relay_runs.folder import Run


def rollout(options: Rollout) -> Run:
    config = stored_with_world(options)
    episodes_of(config, options.episodes)  # bad options are refused before a model loads
    team = load_everyone(options.agent, config, options.vlm, options.run)
    config["agent"] = team.names
    with open_folder("rollout", options.run, config, team) as run:
        episodes = episodes_of(run.options, options.episodes)
        play(run, team, episodes, [NO_EDIT], options.run.batch_size, "Playing episodes")
        play_baselines(run, team, episodes, options.run.batch_size, only_yardsticks=True)
    return run
