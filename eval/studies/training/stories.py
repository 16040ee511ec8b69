"""`relay train stories`: tune a language model on generated stories, lesson by lesson."""

from typing import Any

from agents.lm.gradients import fast_engine
from eval.core.options import RunOptions, stored
from eval.core.stories import ask_items
from eval.core.teams import Team, load_team
from eval.studies.training.adapters import tuned
from eval.studies.training.options import StoryTuning
from relay_env import InputError
from relay_env.stories import generated
from relay_env.stories.story import ROLE
from relay_runs.folder import Run
from train.stories import tune_on_lessons


def train_stories(options: StoryTuning) -> Run:
    """Tune, and then ask the tuned model about validation stories."""
    if options.vlm.readout != "score":
        raise InputError("tuning needs --readout score")

    def load(name: str, where: RunOptions) -> Team:
        return load_team({ROLE: name}, options.vlm, where)

    def check(agent: Any) -> list[str]:
        fast_engine(agent)
        return []

    with tuned("train stories", options, stored(options), load, check, tune_on_lessons) as made:
        run, team = made
        stories = generated(options.pairs, "validation", options.run.seed)
        about = {"agent": f"{options.agent}, tuned", "condition": "none"}
        ask_items(run, team[ROLE], stories, about, options.run.batch_size)
    return run
