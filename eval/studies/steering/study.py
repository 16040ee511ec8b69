"""`relay steer`: closed-loop conditions from a probe set, each beside its controls."""

from collections.abc import Mapping, Sequence

from agents import Agent, Condition
from agents.protocol import identity_of
from eval.core.episodes import episodes_of, recorded_episodes, require_label, stored_with_world
from eval.core.folders import open_folder
from eval.core.methods.options import ProbeOptions, SteerOptions
from eval.core.methods.probing import Axes, digest, fitted
from eval.core.methods.steering import conditions_of, margin_fault, tuned_bridge
from eval.core.methods.writing import require_writing_options, write_beliefs
from eval.core.playing import play, play_baselines
from eval.core.splits import held_out, recorded_for
from eval.core.teams import cast, load_team
from eval.core.visibility import check_recordings
from eval.studies.steering.axes import load_axes, narrowed, save_axes
from eval.studies.steering.options import Steering
from interventions.bridging import bridge_fault, reader_fault
from interventions.recording import sites_of
from interventions.vectors import as_probe_set, read_vectors
from probes import ProbeSet
from relay_env import Episode, InputError
from relay_runs.files import user_path
from relay_runs.folder import Run
from relay_runs.progress import say

_UNSTATED = {"obs": "pixels", "memory": "window"}  # an identity leaves these out


def steer(options: Steering, agent: Agent | None = None) -> Run:
    """An `agent` that is already loaded plays the role, beside the oracle."""
    config, size = stored_with_world(options), options.run.batch_size
    role, config["agent"] = config["role"], cast(options.agent, config)
    axes = load_axes(options.probes, options.where) if options.probes else {}
    vectors = options.vectors and read_vectors(user_path(options.vectors), options.where.sites)
    if learned := None in axes and axes[None].learned:
        require_writing_options(options.steer)
    episodes_of(config, options.episodes)  # bad options are refused before a model loads
    require_label(config, options.steer.event)
    recorded = [] if axes or vectors else recorded_episodes(config, options.probe_episodes)
    loaded = {role: agent} if agent else None
    team = loaded or load_team(config["agent"], options.vlm, options.run, config=config)
    sites_of(team[role], None)
    if options.steer.tokens != "last" and not any(
        site.tokens for site in team[role].sites.values()
    ):
        raise InputError("this agent's sites have no tokens to choose among; leave out --tokens")
    if vectors:
        axes = {None: narrowed(as_probe_set(team[role], vectors), options.where)}
    if options.transfer:
        axes = {axis: probes.transferred(team[role]) for axis, probes in axes.items()}
    if axes:  # the folder keeps them, and a rerun takes them from there
        config |= {"probes": digest(axes), "vectors": None, "axis": [*filter(None, axes)]}
        warnings = [line for probes in axes.values() for line in _misfits(probes, team[role], role)]
    else:
        require_label(config, ProbeOptions.label)
        warnings = check_recordings(team[role], recorded, role, ProbeOptions.label)
    with open_folder("steer", options.run, config, team, warnings) as run:
        if options.probes:
            recorded = recorded_for(run, user_path(options.probes))
        elif not axes:
            recorded = episodes_of(run.options, options.probe_episodes, "fit")
        axes = axes or {None: fitted(run, team[role], recorded, ProbeOptions(), size)}
        if learned and options.probes:
            write_beliefs(run, team, axes[None], user_path(options.probes), options.steer, size)
        else:
            _play_edits(run, team, axes, recorded, options.steer, size)
    return run


def _misfits(probes: ProbeSet, agent: Agent, role: str) -> list[str]:
    """Probes of other weights are refused. These are warnings of lesser differences."""
    probes.check(agent)
    playing = _UNSTATED | identity_of(agent) | {"role": role}
    return [
        f"The probes were fitted with {name} {then}, and this run has {playing.get(name)}."
        for name in ("frames", "frame_size", "role", "obs", "memory")
        if (then := probes.source.get(name, _UNSTATED.get(name))) not in (None, playing.get(name))
    ]


def _play_edits(
    run: Run,
    team: Mapping[str, Agent],
    axes: Axes,
    recorded: Sequence[Episode],
    options: SteerOptions,
    batch_size: int,
) -> None:
    """Fill the run with a row for each test episode under each condition and baseline."""
    role, first = run.options["role"], next(iter(axes.values()))
    tested = episodes_of(run.options, run.options["episodes"])
    episodes = held_out(run, team[role], recorded, tested)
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
