"""`relay demo`: the main job, small."""

from dataclasses import dataclass, field

from agents import Agent, VLMOptions
from eval.options import (
    DEMO_MODEL,
    RunOptions,
    WorldOptions,
    episodes_of,
    flat,
    require_label,
    started,
)
from eval.probing import MIN_EPISODES, ProbeOptions, fitted
from eval.steering import SteerOptions, steered
from eval.team import cast, identities, load_team
from interventions.recording import sites_of
from relay_env.errors import require_int
from relay_runs.folder import Run


@dataclass(frozen=True)
class Demo:
    """Fit a belief probe, then steer the model in closed loop on held-out TB and FB layouts."""

    agent: tuple[str, ...] = (DEMO_MODEL,)
    """The model in --role: a hub id or a folder. ROLE=NAME sets a partner."""
    probe_episodes: int = 120
    """Episodes recorded for the probe."""
    episodes: int = 32
    """Held-out episodes, half TB and half FB."""
    role: str | None = None
    """The role that the model plays; by default the first, such as holder_0."""
    steer: SteerOptions = field(default_factory=lambda: SteerOptions(validation_episodes=20))
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)
    vlm: VLMOptions = field(default_factory=VLMOptions)


def demo(options: Demo, agent: Agent | None = None) -> Run:
    """An `agent` that is already loaded plays the role, beside the oracle."""
    role = options.world.role(options.role)
    names = cast(options.agent, role, options.world.world)
    config = {**flat(options), "agent": names, "role": role}
    require_label(episodes_of(config, options.episodes)[0], role, options.steer.event)
    recorded = episodes_of(
        config, require_int("probe_episodes", options.probe_episodes, MIN_EPISODES), "fit"
    )
    team = {role: agent} if agent else load_team(names, options.vlm, options.run)
    sites_of(team[role], None)
    with started("demo", options.run, config, identities(team)) as run:
        probes = fitted(run, team[role], recorded, ProbeOptions(), options.run.batch_size)
        steered(run, team, probes, options.steer, options.run.batch_size)
    return run
