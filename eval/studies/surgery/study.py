"""The command: train the models, fit their probes, and run their experiments."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import agents
from agents.checkpoint import FILE_NAME
from agents.recurrent import Architecture, Policy
from eval.core.episodes import parsed_settings
from eval.core.folders import open_folder
from eval.core.noise import measure_noise
from eval.core.options import stored
from eval.core.splits import require_held_out
from eval.core.unused import warn_unused
from eval.studies.surgery.editing import Editor
from eval.studies.surgery.experiments import Experiment, experiments_of
from eval.studies.surgery.models import Model, models_of
from eval.studies.surgery.options import Surgery
from eval.studies.surgery.reading import (
    PROBE_LAYOUTS,
    decoding,
    fitted,
    load_agent,
    probe_file,
    probe_kinds,
)
from relay_env.errors import InputError
from relay_env.importing import names_code
from relay_env.worlds import spec_of
from relay_runs.files import user_path
from relay_runs.folder import Row, Run
from relay_runs.nesting import run_at
from relay_runs.work import fill, produce
from train.imitation import Demonstrations, demonstrate, imitate


def surgery(options: Surgery) -> Run:
    config, team = _config(options)
    models = models_of(config)
    with open_folder("surgery", options.run, config, team) as run:
        if options.agent:
            names = " ".join(["architectures seeds demonstrations", *stored(options.schedule)])
            warn_unused(run, options, Surgery(), names, "on an agent that is already trained")
        if options.study == "certificate":
            warn_unused(run, options, Surgery(), "fractions", "without the sweep")
        _train(run, [model for model in models if not model.given], options)
        _read(run, [model for model in models if not model.is_twin], options.demonstrations)
        _operate(run, models, options.layouts)
    return run


def _config(options: Surgery) -> tuple[dict[str, Any], dict[str, agents.Agent]]:
    folder = options.agent and user_path(options.agent)
    if folder and not (folder / FILE_NAME).is_file():
        raise InputError(f"{folder} has no {FILE_NAME}; --agent takes a folder from relay train")
    training = trained.options if folder and (trained := run_at(folder)) else {}
    usual = [Run.read(folder).options.get("world", "chain")] if folder and not options.world else []
    if usual and names_code(usual[0]):
        raise InputError(f"this would run {usual[0]}. If you trust it, add --world {usual[0]}")
    worlds = list(dict.fromkeys(options.world or usual or ("tmaze", "tmaze3")))
    facts = [spec_of(world).needed("fact", "surgery") for world in worlds]
    if options.study != "certificate" and not facts[0].recues:
        raise InputError(f"the sweep needs a re-cue, as in the T-maze, and {worlds[0]} has none")
    config = {
        **stored(options),
        "world": worlds,
        "agent": folder and str(folder),
        "architectures": list(dict.fromkeys(options.architectures)),
        "fractions": sorted({float(f"{share:g}") + 0.0 for share in options.fractions}),
    }
    world = spec_of(worlds[0])
    at_home = training if training.get("world") == world.name else {}
    config["set"] = at_home.get("set", {}) | parsed_settings(options.set, world)
    if at_home.get("role", world.roles[0]) != world.roles[0]:
        config["role"] = at_home["role"]
    for model in {(model.world, model.seed): model for model in models_of(config)}.values():
        fitting, tested = (
            model.episodes(layouts * len(model.fact.classes), split, **model.fact.plain)
            for layouts, split in ((PROBE_LAYOUTS, "fit"), (options.layouts, "test"))
        )
        require_held_out(model.role, fitting, tested)
    if not folder:
        return config, {}
    if len(worlds) > 1:
        raise InputError("--agent takes one --world")
    agent, [model] = agents.load(folder), models_of(config)
    if not any(site.persists for site in agent.sites.values()):
        raise InputError(f"the agent in {folder} has no memory, and so no belief to operate on")
    agents.run({model.role: agent}, model.episodes(1, "validation"))  # refuses another world's
    return config, {model.role: agent}


def _train(run: Run, models: Sequence[Model], options: Surgery) -> None:
    @lru_cache(1)
    def shown(pupil: Model) -> Demonstrations:
        return demonstrate(pupil.episodes(options.demonstrations, "fit"), pupil.role)

    def train(batch: Sequence[Any]) -> None:
        for model in batch:
            world = model.episodes(1, "fit")[0].make()
            policy = Policy(Architecture.for_world(model.core, world, model.role), model.seed)
            lessons = shown(replace(model, core="", certified=False, swept=False))
            file = model.folder(run.path) / FILE_NAME
            list(imitate(policy, lessons, options.schedule, file, model.seed))

    produce(run, "Training", {model.folder(run.path) / FILE_NAME: model for model in models}, train)


def _read(run: Run, models: Sequence[Model], demonstrations: int) -> None:
    def fit(batch: Sequence[tuple[Model, str, bool]]) -> None:
        for model, timing, unsure in batch:
            probes = fitted(load_agent(model, run.path), model, timing, unsure)
            probes.save(probe_file(model, run.path, timing, unsure))

    def row(model: Model) -> Row:
        figures: Row = {
            "model": model.name,
            **(decoding(model, run.path) if model.certified else {}),
        }
        if model.override is not None:
            worlds = (episode.start() for episode in model.episodes(demonstrations, "fit"))
            kinds = [world.measures(model.role)["kind"] for world in worlds]
            figures["overrides"] = kinds.count("override")
        return figures

    units = {
        probe_file(model, run.path, *kind): (model, *kind)
        for model in models
        for kind in probe_kinds(model)
    }
    produce(run, "Fitting probes", units, fit)
    fill(
        run,
        "Decoding",
        models,
        lambda batch: map(row, batch),
        key=("model",),
        keys_of=lambda model: [(model.name,)],
        table="models",
    )


def _operate(run: Run, models: Sequence[Model], layouts: int) -> None:
    @lru_cache(1)
    def editor(model: Model) -> Editor:
        return Editor(model, load_agent(model, run.path), run.path)

    def play(batch: Sequence[Experiment]) -> list[Row]:
        return [row for experiment in batch for row in editor(experiment.model).rows(experiment)]

    def keys_of(experiment: Experiment) -> Iterator[tuple[str, str]]:
        names = [plan.name(experiment.model.fact.classes) for plan in experiment.plans]
        return ((episode.name, name) for episode in experiment.episodes() for name in names)

    experiments = []
    for model in models:
        experiments += experiments_of(model, layouts, list(editor(model).agent.sites))
    first = editor(next(model for model in models if not model.is_twin))
    measure_noise(run, first.agent, first.samples)
    key = ("episode", "condition")
    fill(run, "Playing the experiments", experiments, play, key=key, keys_of=keys_of)
