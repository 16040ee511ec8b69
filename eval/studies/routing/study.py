"""`relay routing`: decide whether an agent's belief is routed to its action."""

from dataclasses import replace
from pathlib import Path

from agents import Agent
from agents.protocol import abilities_of
from eval.core.episodes import pairs_of, stored_with_world, world_of
from eval.core.folders import open_folder
from eval.core.methods.behaviour import ask_pairs, only_answers
from eval.core.methods.options import RoutingOptions
from eval.core.methods.probing import digest
from eval.core.methods.routing import probe_and_patch
from eval.core.options import refuse_changed
from eval.core.splits import held_out_pairs
from eval.core.teams import cast_alone, load_team
from eval.core.visibility import check_pairs
from eval.studies.routing.layers import layer_swaps, map_layers
from eval.studies.routing.options import Routing
from interventions.interchange import Twins
from interventions.recording import sites_of
from probes import ProbeSet
from probes.probe_set import FILE_NAME
from relay_env import InputError
from relay_env.errors import require_int
from relay_runs.folder import Run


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
            tested = pairs_of(run.options, test.pairs, "test")
            ask_pairs(run, team[role], role, quiz, tested, options.run.batch_size)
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
        fitting = recorded = pairs_of(run.options, 1 if learned else test.probe_pairs, "fit")
        sample = Twins(team[role], role, quiz, recorded[:1])
        if learned:
            learned.save(run.path / FILE_NAME)
            as_learned = run.options | {"seed": learned.source["seed"]}
            fitting = pairs_of(as_learned, len(learned.source["families"]["fit"]), "fit")
        tested = held_out_pairs(run, team[role], fitting, test.pairs)
        probe_and_patch(run, sample, recorded, tested, test, options.run.batch_size)
        map_layers(
            run, sample, tested[: test.map_pairs], layer_swaps(team[role], kind, test.map_layers)
        )
    return run
