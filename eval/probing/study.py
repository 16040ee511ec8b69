"""`relay probe`: record an agent's sites on generated layouts, and fit a probe set."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from agents import Agent, VLMOptions
from eval.probing.learned import SearchOptions, search_and_test
from eval.setup.episodes import episodes_of, pairs_of, require_label, stored_with_world
from eval.setup.folders import open_folder
from eval.setup.options import ADDED, RunOptions, WorldOptions, refuse_changed
from eval.setup.teams import cast_alone, load_team
from eval.setup.twins import check_pairs, check_recordings
from interventions.interchange import locations
from interventions.learning import require_gradients
from interventions.recording import record_each, sites_of
from probes import Activations, ProbeSet, fit
from probes.probe_set import FILE_NAME, LEARNED
from relay_env import Episode
from relay_env.errors import InputError, require_int
from relay_runs.folder import Row, Run
from relay_runs.work import Unit, fill, produce

MIN_EPISODES = 8  # four families: the fewest that fill the fit, selection and test sets


@dataclass(frozen=True)
class ProbeOptions:
    label: str = "belief"
    """The world's label to decode."""
    contrast: Literal["state", "statement"] = "state"
    """state: one prompt, different clips. statement: a true statement against its negation."""
    kind: str | None = None
    """The sites to probe. A VLM has head (the default), attn_out and residual."""
    top: int | None = None
    """How many sites to keep for steering; by default 7% of them."""
    method: Literal["logistic", "mean-difference", "das"] = "logistic"
    """How each site's direction is found. das searches for the subspace in which the belief is
    used, by default in the residual stream; relay steer then writes into it."""
    scale: bool = True
    """Bring each site to unit variance before the logistic fit."""
    nonlinear: bool = field(default=False, metadata=ADDED)
    """Also score a small nonlinear probe on the top sites."""
    when: str | None = field(default=None, metadata=ADDED)
    """Record the steps on which this label is true, in place of the role's decisions."""


@dataclass(frozen=True)
class Probing:
    """Fit a probe at every site of a model, with held-out scores and controls."""

    agent: tuple[str, ...]
    """A hub id or a folder."""
    episodes: int = 160
    """Episodes to record; the expert plays them, and the model watches."""
    role: str | None = None
    """The role whose view and question the model gets; by default the first, such as holder_0."""
    probe: ProbeOptions = field(default_factory=ProbeOptions)
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)
    vlm: VLMOptions = field(default_factory=VLMOptions)
    search: SearchOptions = field(default_factory=SearchOptions)


def probe(options: Probing) -> Run:
    config = stored_with_world(options)
    role = config["role"]
    config["agent"] = cast_alone(options.agent, config)
    episodes = episodes_of(config, require_int("episodes", options.episodes, MIN_EPISODES), "fit")
    if options.probe.method == LEARNED:
        return _learn(options, config)
    refuse_changed(options.search, SearchOptions(), "is for --method das")
    for label in (options.probe.label, options.probe.when):
        require_label(config, label)
    if "test_seed" in config:
        raise InputError("a probe is tested on a part of its own episodes; leave out --test-seed")
    team = load_team(config["agent"], options.vlm, options.run)
    config["kind"] = team[role].sites[sites_of(team[role], options.probe.kind)[0]].kind
    team.warnings += check_recordings(
        team[role], episodes, role, options.probe.label, options.probe.when
    )
    with open_folder("probe", options.run, config, team) as run:
        probes = fitted(run, team[role], episodes, options.probe, options.run.batch_size)
        fill(
            run,
            "Listing sites",
            list(probes.probes),
            lambda sites: [_row(probes, site) for site in sites],
            key=("site",),
            keys_of=lambda site: [(site,)],
            batch_size=len(probes.probes),
        )
    return run


def _learn(options: Probing, config: dict[str, Any]) -> Run:
    usual = ProbeOptions(kind=options.probe.kind, method="das")
    refuse_changed(options.probe, usual, "does not go with --method das")
    role, pairs = config["role"], pairs_of(config, MIN_EPISODES // 2, "fit")
    team = load_team(config["agent"], options.vlm, options.run)
    first, *_ = locations(
        team[role], options.probe.kind, options.search.layers, options.search.tokens
    )
    config["kind"] = team[role].sites[first.sites[0]].kind
    require_gradients(team[role])
    team.warnings += check_pairs(team[role], pairs, role)
    with open_folder("probe", options.run, config, team) as run:
        search_and_test(run, team[role], options.search)
    return run


def _row(probes: ProbeSet, site: str) -> Row:
    scores = {n: getattr(probes[site], n) for n in ("layer", "selection", "test", "shuffled")}
    return {"site": site, **scores, "top": site in probes.top}


def fitted(
    run: Run,
    agent: Agent,
    episodes: Sequence[Episode],
    options: ProbeOptions,
    batch_size: int,
) -> ProbeSet:
    """The run's probe set, from episodes that the expert plays and the agent watches."""
    if options.top is not None:
        require_int("top", options.top, 1, len(sites_of(agent, options.kind)))
    record = partial(
        record_each,
        agent,
        role=run.options["role"],
        label=options.label,
        kind=options.kind,
        contrast=options.contrast,
        when=options.when,
    )
    settings = {name: getattr(options, name) for name in ("top", "method", "scale", "nonlinear")}
    return fitted_from(run, {e.name: e for e in episodes}, record, batch_size, **settings)


def fitted_from(
    run: Run,
    units: Mapping[str, Unit],
    record: Callable[[Sequence[Unit]], Sequence[Activations]],
    batch_size: int,
    **settings: Any,
) -> ProbeSet:
    """The run's probe set. Each unit's activations are saved, so a stopped run loses little."""
    if (run.path / FILE_NAME).exists():
        return ProbeSet.load(run.path)
    files = {name: run.path / "activations" / f"{name}.safetensors" for name in units}

    def save(names: Sequence[str]) -> None:
        for name, found in zip(names, record([units[name] for name in names]), strict=True):
            found.save(files[name])

    def fit_all(_: object) -> None:
        activations = Activations.join([Activations.load(file) for file in files.values()])
        if not len(activations):
            raise InputError(
                "nothing was recorded: the role has no decision, or --when never holds"
            )
        fit(activations, seed=42 + run.options["seed"], **settings).save(run.path / FILE_NAME)

    named = {file: name for name, file in files.items()}
    produce(run, "Recording activations", named, save, batch_size=batch_size)
    produce(run, "Fitting probes", {run.path / FILE_NAME: None}, fit_all)
    return ProbeSet.load(run.path)
