"""`relay tuning`: a stock VLM, three tunings of it and a bridge, under the same measures."""

from dataclasses import replace
from typing import Any, cast

from agents import Agent, Condition
from agents.lm.agent import LanguageAgent
from agents.lm.gradients import fast_engine
from agents.vlm.feature_files import FeatureFiles
from eval.chaining import Step, passed_on, start
from eval.core.episodes import episodes_of
from eval.core.folders import open_folder
from eval.core.methods.options import OBJECTIVES, ProbeOptions, SteerOptions
from eval.core.methods.probing import fitted
from eval.core.methods.steering import tuned_bridge
from eval.core.options import by_name, stored
from eval.core.playing import play, play_baselines
from eval.core.splits import held_out
from eval.core.teams import load_team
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
        agent = load_team({ROLE: name}, options.vlm, replace(options.run, out=run.path))[ROLE]
        fast_engine(agent).features = engine.features
        return agent

    def step(command: str, model: str, folder: str, **values: Any) -> Step:
        return Step(command, f"{model}/{folder}", passed_on(options) | {"agent": model} | values)

    def measure(model: str, agent: Agent) -> None:
        say(f"Measuring the {model} model")
        play(run, {ROLE: agent}, episodes, [Condition(model)], size, f"Playing {model}")
        start(run, step("routing", model, "routing", **by_name(options.test)), agent=agent)
        matrix = step("card", model, "card", preset="quick", view="ego", bases=options.bases)
        start(run, matrix, agent=agent)

    with open_folder("tuning", options.run, config, team) as run:
        engine = fast_engine(stock := team[ROLE])
        base = cast(LanguageAgent, stock).model
        engine.features = FeatureFiles(
            run.path / "features", engine.features.budget, base.device, base.dtype
        )
        recorded = episodes_of(config, options.probe_episodes, "fit")
        episodes = held_out(run, stock, recorded, episodes)
        play_baselines(run, {}, episodes, size)
        for (model, objective), steps in zip(TUNED.items(), options.steps, strict=True):
            tune = by_name(options.tune) | {"objective": objective, "steps": steps, "episodes": 2}
            adapter = step("train lora", model, "adapter", agent=options.agent, **tune)
            measure(model, agent := load(str(start(run, adapter, load=load).path)))
            if objective == "action":
                sizes = {"probe_episodes": options.probe_episodes, "episodes": options.episodes}
                start(run, step("steer", model, "dose", **by_name(steer), **sizes), agent=agent)
        measure("stock", stock)
        probes = fitted(run, stock, recorded, ProbeOptions(), size)
        bridge = tuned_bridge(run, {ROLE: stock}, probes, steer, size)
        measure("bridged", Steered(stock, Condition("bridge", [bridge])))
    return run
