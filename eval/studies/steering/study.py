"""`relay steer`: closed-loop conditions from a probe set, each beside its controls."""

from collections.abc import Mapping

from agents import Agent, Condition
from agents.protocol import identity_of
from eval.core.episodes import episodes_of, require_label, stored_with_world
from eval.core.folders import open_folder
from eval.core.methods.options import SteerOptions
from eval.core.methods.probing import Axes, digest
from eval.core.methods.steering import conditions_of, margin_fault, tuned_bridge
from eval.core.methods.writing import require_writing_options, shuffled_control, write_beliefs
from eval.core.playing import play, play_baselines
from eval.core.teams import cast, load_team
from eval.studies.steering.axes import load_axes, save_axes
from eval.studies.steering.options import Steering
from interventions.bridging import bridge_fault, reader_fault
from interventions.recording import sites_of
from probes import ProbeSet
from relay_env import InputError
from relay_runs.files import user_path
from relay_runs.folder import Run
from relay_runs.progress import say

_UNSTATED = {"obs": "pixels", "memory": "window"}  # an identity leaves these out


def steer(options: Steering) -> Run:
    axes = load_axes(options.probes, options.where)
    config = {**stored_with_world(options), "probes": digest(axes)}
    if learned := None in axes and axes[None].learned:
        require_writing_options(options.steer)
    config["agent"] = cast(options.agent, config)
    if None not in axes:
        config["axis"] = list(axes)
    episodes_of(config, options.episodes)  # bad options are refused before a model loads
    require_label(config, options.steer.event)
    team, role = load_team(config["agent"], options.vlm, options.run, config=config), config["role"]
    sites_of(team[role], None)
    if options.transfer:
        axes = {axis: probes.transferred(team[role]) for axis, probes in axes.items()}
    require_tokens(team[role], options.steer)
    playing = _UNSTATED | identity_of(team[role]) | {"role": role}
    for probes in axes.values():
        probes.check(team[role])
        team.warnings += [
            f"The probes were fitted with {name} {fitted}, and this run has {playing.get(name)}."
            for name in ("frames", "frame_size", "role", "obs", "memory")
            if (fitted := probes.source.get(name, _UNSTATED.get(name)))
            not in (None, playing.get(name))
        ]
    with open_folder("steer", options.run, config, team) as run:
        if learned:
            shuffled = shuffled_control(run, user_path(options.probes))
            write_beliefs(run, team, axes[None], shuffled, options.steer, options.run.batch_size)
        else:
            steered(run, team, axes, options.steer, options.run.batch_size)
    return run


def require_tokens(agent: Agent, options: SteerOptions) -> None:
    if options.tokens != "last" and not any(site.tokens for site in agent.sites.values()):
        raise InputError("this agent's sites have no tokens to choose among; leave out --tokens")


def steered(
    run: Run,
    team: Mapping[str, Agent],
    probes: ProbeSet | Axes,
    options: SteerOptions,
    batch_size: int,
) -> None:
    """Fill the run with a row for each test episode under each condition and baseline."""
    axes: Axes = {None: probes} if isinstance(probes, ProbeSet) else probes
    role = run.options["role"]
    episodes, first = episodes_of(run.options, run.options["episodes"]), next(iter(axes.values()))
    conditions = conditions_of(run, team[role], axes, options)
    save_axes(run.path, axes)
    if options.bridge:
        if fault := margin_fault(run, team[role]) or bridge_fault(first):
            say(f"The bridge is left out: {fault}.")
        else:
            bridge = tuned_bridge(run, team, first, options, batch_size)
            fields = {"edit": "bridge"}
            conditions.append(
                Condition("bridge", [bridge], role=role, fields=fields, **options.when)
            )
    # A probe fitted under other prompts, or at another token, would read nonsense here.
    reader = None if reader_fault(first) else first.reader
    description = f"Playing {len(conditions)} conditions"
    play(run, team, episodes, conditions, batch_size, description, reader=reader)
    play_baselines(run, team, episodes, batch_size)
