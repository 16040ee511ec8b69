"""`relay steer`: closed-loop conditions from a probe set, each beside its controls."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import interventions
from agents import Agent, Condition, VLMOptions
from agents.protocol import abilities_of
from eval.rollout.episodes import play, play_baselines
from eval.setup.episodes import episodes_of, require_label, stored_with_world
from eval.setup.folders import open_folder
from eval.setup.options import RunOptions, WorldOptions
from eval.setup.teams import cast, load_team
from eval.steering.conditions import SteerOptions, conditions_of
from interventions import Bridge, bridging
from interventions.bridging import bridge_fault, reader_fault
from interventions.recording import sites_of
from probes import ProbeSet
from probes.probe_set import FILE_NAME
from relay_runs.folder import Run
from relay_runs.progress import say
from relay_runs.work import produce


@dataclass(frozen=True)
class Steering:
    """Play held-out layouts under edits and their controls, beside the world's baselines."""

    agent: tuple[str, ...]
    """The model in --role: a hub id or a folder. ROLE=NAME sets a partner."""
    probes: Path
    """A probe set: its file, or the folder of a run of relay probe."""
    episodes: int = 40
    """Held-out episodes. Twins stand side by side."""
    role: str | None = None
    """The role that is steered; by default the world's first."""
    layout: str | None = None
    """A text map to play, in place of generated layouts."""
    transfer: bool = False
    """Accept a probe set that was fitted on other weights."""
    steer: SteerOptions = field(default_factory=SteerOptions)
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)
    vlm: VLMOptions = field(default_factory=VLMOptions)


def steer(options: Steering) -> Run:
    probes = ProbeSet.load(options.probes)
    config = {**stored_with_world(options), "probes": _digest(probes)}
    config["agent"] = cast(options.agent, config)
    episodes_of(config, options.episodes)  # bad options are refused before a model loads
    require_label(config, options.steer.event)
    team, role = load_team(config["agent"], options.vlm, options.run), config["role"]
    sites_of(team[role], None)
    probes = probes.transferred(team[role]) if options.transfer else probes
    probes.check(team[role])
    for name in ("frames", "frame_size", "role"):
        if probes.source.get(name, config[name]) != config[name]:
            say(
                f"Note: the probes were fitted with {name} {probes.source[name]}, "
                f"and this run has {config[name]}."
            )
    with open_folder("steer", options.run, config, team) as run:
        probes.save(run.path / FILE_NAME)
        steered(run, team, probes, options.steer, options.run.batch_size)
    return run


def steered(
    run: Run, team: Mapping[str, Agent], probes: ProbeSet, options: SteerOptions, batch_size: int
) -> None:
    """Fill the run with a row for each test episode under each condition and baseline."""
    role = run.options["role"]
    episodes = episodes_of(run.options, run.options["episodes"])
    conditions = conditions_of(run, team[role], probes, options)
    if options.bridge:
        fault = bridge_fault(probes) if abilities_of(team[role]).margins else "there is no margin"
        if fault:
            say(f"The bridge is left out: {fault}.")
        else:
            bridge = tuned_bridge(run, team, probes, options, batch_size)
            conditions.append(Condition("bridge", [bridge], role=role, fields={"edit": "bridge"}))
    # A probe fitted under other prompts, or at another token, would read nonsense here.
    reader = None if reader_fault(probes) else probes.reader
    description = f"Playing {len(conditions)} conditions"
    play(run, team, episodes, conditions, batch_size, description, reader=reader)
    play_baselines(run, team, episodes, batch_size)


def tuned_bridge(
    run: Run, team: Mapping[str, Agent], probes: ProbeSet, options: SteerOptions, batch_size: int
) -> Bridge:
    file, role = run.path / bridging.FILE_NAME, run.options["role"]

    def tune(_: object) -> None:
        episodes = episodes_of(run.options, options.validation_episodes, "validation")
        interventions.bridge(
            team[role], probes, episodes, role=role, partners=team, batch_size=batch_size
        ).save(file)

    produce(run, "Tuning the bridge", {file: None}, tune)
    return Bridge.load(file, probes)


def _digest(probes: ProbeSet) -> str:
    """Names a probe set by what is in it, wherever its file lies."""
    digest = hashlib.sha256(repr(probes.top).encode() + probes.reader.weights.tobytes())
    for probe in probes.probes.values():
        digest.update(probe.direction.tobytes())
    return digest.hexdigest()[:16]
