"""`relay tuning`: a stock VLM, three tunings of it and a bridge, under the same measures."""

from dataclasses import replace
from typing import cast

from agents import Agent, Condition
from agents.lm.agent import LanguageAgent
from agents.lm.gradients import fast_engine
from agents.vlm.feature_files import FeatureFiles
from eval.card import card, preset
from eval.core.episodes import episodes_of
from eval.core.folders import open_folder
from eval.core.methods.options import ProbeOptions, SteerOptions
from eval.core.methods.probing import fitted
from eval.core.methods.steering import tuned_bridge
from eval.core.options import RunOptions, stored
from eval.core.playing import play, play_baselines
from eval.core.teams import load_team
from eval.studies.card.options import CaseOptions
from eval.studies.routing.options import Routing
from eval.studies.routing.study import routing
from eval.studies.steering.demo import demo
from eval.studies.steering.options import Demo
from eval.studies.training.lora import lora
from eval.studies.training.options import OBJECTIVES, Lora
from eval.studies.tuning.options import Tuning
from interventions import Steered
from relay_runs.folder import Run
from relay_runs.progress import say

ROLE = "holder_0"
TUNED = {f"{objective}-tuned": objective for objective in OBJECTIVES}
MODELS = ("stock", *TUNED, "bridged")


def tuning(options: Tuning) -> Run:
    """Each model's tuning, routing test and CARD matrix is a run folder inside this one."""
    config = {**stored(options), "agent": {ROLE: options.agent}, "role": ROLE}
    episodes, size = episodes_of(config, options.episodes), options.run.batch_size
    steer = SteerOptions(
        options.alpha, remove=(), bridge=False, validation_episodes=options.validation_episodes
    )
    team = load_team({ROLE: options.agent}, options.vlm, options.run)
    fast_engine(team[ROLE])

    def load(name: str) -> Agent:
        """Tuning leaves the vision tower alone, so all the models share their frames' features."""
        agent = load_team({ROLE: name}, options.vlm, inside())[ROLE]
        fast_engine(agent).features = engine.features
        return agent

    def inside(*parts: str) -> RunOptions:
        return replace(options.run, out=run.path.joinpath(*parts), wandb=False)

    def measure(model: str, agent: Agent) -> None:
        say(f"Measuring the {model} model")
        play(run, {ROLE: agent}, episodes, [Condition(model)], size, f"Playing {model}")
        test = Routing((model,), ROLE, options.test, inside(model, "routing"), vlm=options.vlm)
        routing(test, agent)
        cases = CaseOptions("ego", bases=options.bases)
        matrix = preset("quick", model, cases=cases, run=inside(model, "card"), vlm=options.vlm)
        card(matrix, agent=agent)

    with open_folder("tuning", options.run, config, team) as run:
        engine = fast_engine(stock := team[ROLE])
        base = cast(LanguageAgent, stock).model
        engine.features = FeatureFiles(
            run.path / "features", engine.features.budget, base.device, base.dtype
        )
        play_baselines(run, {}, episodes, size)
        for (model, objective), steps in zip(TUNED.items(), options.steps, strict=True):
            folder = inside(model, "adapter")
            tune = Lora(
                options.agent, objective, steps, 2, ROLE, options.tune, folder, vlm=options.vlm
            )
            agent = load(str(lora(tune, load).path))
            measure(model, agent)
            if objective == "action":
                sizes, folder = (options.probe_episodes, options.episodes), inside(model, "dose")
                demo(Demo((model,), *sizes, ROLE, steer, folder, vlm=options.vlm), agent)
        measure("stock", stock)
        recorded = episodes_of(config, options.probe_episodes, "fit")
        probes = fitted(run, stock, recorded, ProbeOptions(), size)
        bridge = tuned_bridge(run, {ROLE: stock}, probes, steer, size)
        measure("bridged", Steered(stock, Condition("bridge", [bridge])))
    return run
