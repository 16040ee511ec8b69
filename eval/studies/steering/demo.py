"""`relay demo --agent MODEL`: probing and steering in one command, small."""

from agents import Agent
from eval.core.episodes import episodes_of, require_label, stored_with_world
from eval.core.folders import open_folder
from eval.core.methods.options import MIN_EPISODES, ProbeOptions
from eval.core.methods.probing import fitted
from eval.core.teams import cast, load_team
from eval.core.visibility import check_recordings
from eval.studies.steering.options import Demo
from eval.studies.steering.study import require_tokens, steered
from interventions.recording import sites_of
from relay_env.errors import require_int
from relay_runs.folder import Run


def demo(options: Demo, agent: Agent | None = None) -> Run:
    """An `agent` that is already loaded plays the role, beside the oracle."""
    config = stored_with_world(options)
    role, config["agent"] = config["role"], cast(options.agent, config)
    episodes_of(config, options.episodes)  # bad options are refused before a model loads
    require_label(config, options.steer.event)
    require_int("probe_episodes", options.probe_episodes, MIN_EPISODES)
    recorded = episodes_of(config, options.probe_episodes, "fit")
    team = (
        {role: agent}
        if agent
        else load_team(config["agent"], options.vlm, options.run, config=config)
    )
    sites_of(team[role], None)
    require_tokens(team[role], options.steer)
    require_label(config, ProbeOptions.label)
    warnings = check_recordings(team[role], recorded, role, ProbeOptions.label)
    with open_folder("demo", options.run, config, team, warnings) as run:
        probes = fitted(run, team[role], recorded, ProbeOptions(), options.run.batch_size)
        steered(run, team, probes, options.steer, options.run.batch_size)
    return run
