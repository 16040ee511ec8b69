"""`relay routing`: decide whether an agent's belief is routed to its action."""

from dataclasses import replace
from pathlib import Path

from agents import Agent
from agents.protocol import abilities_of
from eval.core.episodes import pairs_of, stored_with_world, world_of
from eval.core.folders import open_folder
from eval.core.noise import measure_noise
from eval.core.options import refuse_changed
from eval.core.teams import cast_alone, load_team
from eval.core.visibility import check_pairs
from eval.studies.probing.study import fitted_from
from eval.studies.routing.asking import Asker
from eval.studies.routing.behaviour import ask_pairs, only_answers
from eval.studies.routing.layers import layer_rows, layer_swaps
from eval.studies.routing.options import Routing, RoutingOptions
from eval.studies.routing.patching import Patcher, conditions
from eval.studies.steering.axes import digest
from interventions.recording import sites_of
from probes import ProbeSet
from probes.probe_set import FILE_NAME
from relay_env import InputError
from relay_env.errors import require_int
from relay_runs.folder import Run
from relay_runs.work import fill


def _learned(path: Path, test: RoutingOptions) -> ProbeSet:
    if not (probes := ProbeSet.load(path)).learned:
        raise InputError(
            f"{path} holds no learned subspace. Name a run of relay probe --method das, or leave "
            "out --probes: the test fits linear probes itself"
        )
    usual = replace(test, probe_pairs=RoutingOptions.probe_pairs, kind=None, top=None)
    refuse_changed(test, usual, "is for probes that the test fits itself")
    return probes


def routing(options: Routing, agent: Agent | None = None) -> Run:
    """An `agent` that is already loaded takes the place of `options.agent`, which then names it."""
    test, config = options.test, stored_with_world(options)
    role, quiz = config["role"], world_of(config).questions(config["role"])
    config["agent"] = cast_alone(options.agent, config)
    if learned := options.probes and _learned(options.probes, test):
        config["probes"] = digest({None: learned})
    tested = pairs_of(config, test.pairs, "test")
    recorded = pairs_of(config, 1 if learned else test.probe_pairs, "fit")
    team = (
        {role: agent}
        if agent
        else load_team(config["agent"], options.vlm, options.run, config=config)
    )
    if only_answers(team[role]) and not learned:
        refuse_changed(test, RoutingOptions(test.pairs), "is for an agent with sites")
        warnings = check_pairs(team[role], tested, role)
        config["behavioural"] = True
        with open_folder("routing", options.run, config, team, warnings) as run:
            ask_pairs(run, Asker(team[role], role, quiz), tested, options.run.batch_size)
        return run
    sites = sites_of(team[role], learned.source["kind"] if learned else test.kind)
    warnings = check_pairs(team[role], tested, role)
    if learned:
        learned.check(team[role])
    if not abilities_of(team[role]).margins:
        raise InputError("the test needs the answer's margin, so use --readout score")
    if test.top is not None:
        require_int("top", test.top, 1, len(sites))
    config["kind"] = kind = team[role].sites[sites[0]].kind

    with open_folder("routing", options.run, config, team, warnings) as run:
        asker, size = Asker(agent := team[role], role, quiz), options.run.batch_size
        if learned:
            learned.save(run.path / FILE_NAME)
        probes = fitted_from(
            run,
            {pair.name: pair for pair in recorded},
            lambda batch: [asker.recorded(pair, sites) for pair in batch],
            size,
            top=test.top,
        )
        patcher = Patcher(asker, probes, recorded[0], test.random, options.run.seed)
        measure_noise(run, agent, lambda: patcher.samples(recorded[0]))
        fill(
            run,
            "Patching pairs",
            tested,
            patcher.rows,
            key=("pair", "condition"),
            keys_of=lambda pair: [
                (pair.name, name) for name in conditions(test.random, probes.learned)
            ],
            batch_size=size,
        )
        where = layer_swaps(agent, kind, test.map_layers)
        fill(
            run,
            "Mapping layers",
            tested[: test.map_pairs],
            lambda batch: [row for pair in batch for row in layer_rows(asker, where, pair)],
            key=("pair", "condition"),
            keys_of=lambda pair: [(pair.name, n) for n in ("none", *(p.name for p in where))],
            table="layers",
        )
    return run
