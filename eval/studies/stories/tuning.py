"""`relay train stories`: tune a language model on generated stories."""

from dataclasses import replace
from functools import partial
from typing import cast

from agents.lm.agent import LanguageAgent
from agents.lm.gradients import fast_engine
from agents.lm.peft_adapters import CONFIG_FILE, refuse_adapter
from eval.core.folders import open_folder
from eval.core.methods.tuning import tune
from eval.core.options import stored
from eval.core.stories import ask_items
from eval.core.teams import load_team
from eval.studies.stories.options import StoryTuning
from relay_env import InputError
from relay_env.stories import generated
from relay_env.stories.story import ROLE
from relay_runs.folder import Run
from relay_runs.work import produce
from train.lora import TRAINER_FILE, Tuner
from train.stories import teach

_FROZEN_SHARE = 1 / 7  # of the layers; no gradient has to reach the first ones


def train_stories(options: StoryTuning) -> Run:
    if options.vlm.readout != "score":
        raise InputError("tuning needs --readout score")
    refuse_adapter(options.agent)
    base = load_team({ROLE: options.agent}, options.vlm, options.run)
    fast_engine(base[ROLE])
    with open_folder("train stories", options.run, stored(options), base) as run:
        unit = {run.path / CONFIG_FILE: cast(LanguageAgent, base.pop(ROLE))}
        produce(run, "Tuning", unit, lambda agents: _tune(run, agents[0], options))
        del unit  # the saved adapter is what is asked, and two models may not fit
        team = load_team({ROLE: str(run.path)}, options.vlm, replace(options.run, out=run.path))
        stories = generated(options.pairs, "validation", options.run.seed)
        about = {"agent": f"{options.agent}, tuned", "condition": "none"}
        ask_items(run, team[ROLE], stories, about, options.run.batch_size)
    return run


def _tune(run: Run, agent: LanguageAgent, options: StoryTuning) -> None:
    steps, layers = options.steps, agent.adapter.layers
    tuner = Tuner(agent, steps, options.rank, options.rate, options.run.seed, slow_share=1)
    for layer in layers[: int(_FROZEN_SHARE * len(layers))]:
        layer.requires_grad_(False)
    if (run.path / TRAINER_FILE).exists():
        tuner.restore(run.path / TRAINER_FILE)
    kept = {round(steps * k / options.checkpoints) for k in range(1, options.checkpoints + 1)}
    tune(run, "Tuning on stories", tuner, partial(teach, agent, options.examples), kept - {0})
