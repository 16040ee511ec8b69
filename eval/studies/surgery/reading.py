"""Fitting a model's probes, and how well they decode beside their controls."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

import agents
from agents import Agent
from agents.network import NetworkAgent
from agents.recurrent import Policy
from eval.studies.surgery.experiments import EVENTS, ONE_SHOT
from eval.studies.surgery.models import Model
from interventions import record
from interventions.swap import subspace_of
from probes import Activations, ProbeSet, fit
from probes.subspace import fit_subspace
from relay_runs.folder import Row

PROBE_LAYOUTS = 32
SHUFFLES = 40
UNSURE = "unsure"


def load_agent(model: Model, run: Path) -> Agent:
    return agents.load(Path(model.given) if model.given else model.folder(run))


def probe_file(model: Model, run: Path, timing: str, unsure: bool = False) -> Path:
    return model.folder(run) / f"probes-{timing}{'-unsure' * unsure}.safetensors"


def probe_kinds(model: Model) -> list[tuple[str, bool]]:
    """The timing of each of the model's probe sets, and whether having no cue is a class in it."""
    kinds = [(timing, False) for timing in (EVENTS if model.certified else ONE_SHOT)]
    return kinds + [(timing, True) for timing in ONE_SHOT if model.certified and model.fact.recues]


def recorded(agent: Agent, model: Model, split: str, timing: str, unsure: bool) -> Activations:
    """The sites at the moment `timing`. With `unsure`, having no cue is a class of its own."""
    fact, label = model.fact, model.fact.label
    count = PROBE_LAYOUTS * len(fact.classes)
    episodes = model.episodes(count, split, **fact.plain)
    if unsure:
        episodes += model.episodes(count, split, kind="scout")[:: len(fact.classes)]
        label = (*label, UNSURE)
    return record(agent, episodes, role=model.role, label=label, when=EVENTS[timing])


def fitted(agent: Agent, model: Model, timing: str, unsure: bool = False) -> ProbeSet:
    """Probes at all of the agent's sites, from what is `recorded` on the fit split."""
    return _fit_all(recorded(agent, model, "fit", timing, unsure))


def _fit_all(activations: Activations, nonlinear: bool = False) -> ProbeSet:
    return fit(activations, top=len(activations.values), nonlinear=nonlinear)


def decoding(model: Model, run: Path) -> Row:
    """At the choice, on test layouts. Of several sites, each figure is the worst one's."""
    agent, probes = load_agent(model, run), ProbeSet.load(probe_file(model, run, "late"))
    taught, test = (recorded(agent, model, split, "late", False) for split in ("fit", "test"))
    blank = _untrained(model, run, agent)
    untrained = _worst(fitted(blank, model, "late"), recorded(blank, model, "test", "late", False))
    clocks = [
        replace(part, values={"clock": part.extras["clock"]}, extras={}) for part in (taught, test)
    ]
    rest = {site: subspace_of(probes, site).removed(z) for site, z in test.values.items()}
    removed = _fit_all(replace(test, values=rest, extras={}), nonlinear=True).scores
    return {
        **_worst(probes, test),
        "untrained_auroc": untrained["auroc"],
        "clock_auroc": _worst(_fit_all(clocks[0]), clocks[1])["auroc"],
        "pixels_auroc": probes.scores["pixels_auroc"],
        "shuffled_accuracy": _shuffled(taught, test, probes.top[0], model.seed),
        "removed_accuracy": removed["best_site"],
        "removed_nonlinear_accuracy": removed["nonlinear"],
    }


def _worst(probes: ProbeSet, test: Activations) -> dict[str, float]:
    each = [subspace_of(probes, site).scores(z, test.labels) for site, z in test.values.items()]
    worst = {"accuracy": np.min, "auroc": np.min, "calibration_error": np.max}
    return {name: float(pick([scores[name] for scores in each])) for name, pick in worst.items()}


def _shuffled(taught: Activations, test: Activations, site: str, seed: int) -> float:
    """Classes lie in tight clusters, so any one shuffle gets each all right or all wrong."""
    rng = np.random.default_rng(seed)
    nulls = (
        fit_subspace(taught.values[site], rng.permutation(taught.labels), "logistic", scale=True)
        for _ in range(SHUFFLES)
    )
    return float(
        np.mean([null.scores(test.values[site], test.labels)["accuracy"] for null in nulls])
    )


def _untrained(model: Model, run: Path, trained: Any) -> Agent:
    """The same network with fresh weights."""
    if isinstance(trained.module, Policy):
        return Policy(trained.module.architecture, model.seed).agent()
    blank = load_agent(model, run)
    assert isinstance(blank, NetworkAgent)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(model.seed)
        for part in blank.module.modules():
            getattr(part, "reset_parameters", lambda: None)()
    return blank
