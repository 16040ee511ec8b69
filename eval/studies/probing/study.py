"""`relay probe`: record an agent's sites on generated layouts, and fit a probe set."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from eval.core.episodes import (
    episodes_of,
    pairs_of,
    recorded_episodes,
    require_label,
    stored_with_world,
    world_of,
)
from eval.core.folders import open_folder
from eval.core.methods.options import MIN_EPISODES, ProbeOptions
from eval.core.methods.probing import fitted
from eval.core.options import refuse_changed
from eval.core.teams import cast_alone, load_team
from eval.core.visibility import check_pairs, check_recordings
from eval.studies.probing.along import probe_along
from eval.studies.probing.apart import write_each
from eval.studies.probing.learned import search_and_test
from eval.studies.probing.options import Probing, SearchOptions
from eval.studies.probing.report import SECOND
from interventions.interchange import locations
from interventions.learning import require_gradients
from interventions.recording import classes_of, sites_of
from probes import ProbeSet
from probes.probe_set import LEARNED
from relay_env.errors import InputError
from relay_runs.folder import Row, Run
from relay_runs.work import fill


def probe(options: Probing) -> Run:
    config = stored_with_world(options)
    role = config["role"]
    config["agent"] = cast_alone(options.agent, config)
    episodes = recorded_episodes(config, options.episodes)
    if options.probe.method == LEARNED:
        return _learn(options, config)
    refuse_changed(options.search, SearchOptions(), "is for --method das")
    for label in (options.probe.label, options.probe.when, options.probe.apart):
        require_label(config, label)
    if options.probe.apart or options.probe.along:
        _require_plain_labels(options.probe, config)
    if config["test_seed"] is not None:
        raise InputError("a probe is tested on a part of its own episodes; leave out --test-seed")
    team = load_team(config["agent"], options.vlm, options.run, config=config)
    config["kind"] = team[role].sites[sites_of(team[role], options.probe.kind)[0]].kind
    team.warnings += check_recordings(
        team[role], episodes, role, options.probe.label, options.probe.when
    )
    with open_folder("probe", options.run, config, team) as run:
        agent, wanted, size = team[role], options.probe, options.run.batch_size
        episodes = episodes_of(run.options, options.episodes, "fit")
        if wanted.along:
            probe_along(run, agent, episodes, wanted)
        probes = fitted(run, agent, episodes, wanted, size)
        fill(
            run,
            "Listing sites",
            list(probes.probes),
            lambda sites: [_row(probes, site) for site in sites],
            key=("site",),
            keys_of=lambda site: [(site,)],
            batch_size=len(probes.probes),
        )
        if wanted.apart:
            second = fitted(run, agent, episodes, replace(wanted, label=wanted.apart), size, SECOND)
            write_each(run, agent, {wanted.label: probes, wanted.apart: second}, size)
    return run


def _require_plain_labels(options: ProbeOptions, config: Mapping[str, Any]) -> None:
    """For --apart and --along."""
    world, flag = world_of(config), "--apart" if options.apart else "--along"
    if "oracle" not in world.baselines:
        world.needed("expert", flag)
    if options.contrast != "state":
        raise InputError(f"{flag} probes the world's labels; leave out --contrast")
    if options.apart == options.label:
        raise InputError(f"--apart takes another label than --label, which is {options.label}")
    for name in filter(None, (options.label, options.apart)):
        if classes_of(name, world):
            raise InputError(f"{flag} needs labels that are true or false, and {name} has options")


def _learn(options: Probing, config: dict[str, Any]) -> Run:
    usual = ProbeOptions(kind=options.probe.kind, method="das")
    refuse_changed(options.probe, usual, "does not go with --method das")
    role, pairs = config["role"], pairs_of(config, MIN_EPISODES // 2, "fit")
    team = load_team(config["agent"], options.vlm, options.run, config=config)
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
