"""`relay demo --agent MODEL`: probing and steering in one command, small."""

from dataclasses import dataclass, field

from agents import Agent, VLMOptions
from eval.probing.study import MIN_EPISODES, ProbeOptions, fitted
from eval.setup.episodes import episodes_of, require_label, stored_with_world
from eval.setup.folders import open_folder
from eval.setup.options import DEMO_MODEL, RunOptions, WorldOptions
from eval.setup.teams import cast, load_team
from eval.setup.twins import check_recordings
from eval.steering.conditions import SteerOptions
from eval.steering.study import require_tokens, steered
from interventions.recording import sites_of
from relay_env.errors import require_int
from relay_runs.folder import Run


@dataclass(frozen=True)
class Demo:
    """Fit a belief probe, then steer the model in closed loop on held-out layouts.

    Without --agent or any other option of this study, relay demo runs relay story instead.
    """

    agent: tuple[str, ...] = (DEMO_MODEL,)
    """The model in --role: a hub id or a folder. ROLE=NAME sets a partner."""
    probe_episodes: int = 120
    """Episodes recorded for the probe."""
    episodes: int = 32
    """Held-out episodes. Twins stand side by side."""
    role: str | None = None
    """The role that the model plays; by default the first, such as holder_0."""
    steer: SteerOptions = field(default_factory=lambda: SteerOptions(validation_episodes=20))
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)
    vlm: VLMOptions = field(default_factory=VLMOptions)


def demo(options: Demo, agent: Agent | None = None) -> Run:
    """An `agent` that is already loaded plays the role, beside the oracle."""
    config = stored_with_world(options)
    role, config["agent"] = config["role"], cast(options.agent, config)
    episodes_of(config, options.episodes)  # bad options are refused before a model loads
    require_label(config, options.steer.event)
    require_int("probe_episodes", options.probe_episodes, MIN_EPISODES)
    recorded = episodes_of(config, options.probe_episodes, "fit")
    team = {role: agent} if agent else load_team(config["agent"], options.vlm, options.run)
    sites_of(team[role], None)
    require_tokens(team[role], options.steer)
    require_label(config, ProbeOptions.label)
    warnings = check_recordings(team[role], recorded, role, ProbeOptions.label)
    with open_folder("demo", options.run, config, team, warnings) as run:
        probes = fitted(run, team[role], recorded, ProbeOptions(), options.run.batch_size)
        steered(run, team, probes, options.steer, options.run.batch_size)
    return run
