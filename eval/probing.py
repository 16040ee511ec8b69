"""`relay probe`: record an agent's sites on generated layouts, and fit a probe set."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from agents import Agent, VLMOptions
from eval.options import Label, Role, RunOptions, WorldOptions, episodes_of, flat, started
from eval.team import cast, identities, load_team
from interventions.recording import record_each, sites_of
from probes import Activations, ProbeSet, fit
from probes.probe_set import FILE_NAME
from relay_env import Episode
from relay_env.errors import require_int
from relay_runs.folder import Run
from relay_runs.progress import progress, say

MIN_EPISODES = 8  # four families: the fewest that fill the fit, selection and test sets


@dataclass(frozen=True)
class ProbeOptions:
    label: Label = "belief"
    """What to decode. For a holder, belief is saw_crossing and event is crossed."""
    contrast: Literal["state", "statement"] = "state"
    """state: one prompt, different clips. statement: a true statement against its negation."""
    kind: Literal["head", "attn_out", "residual"] = "head"
    """The sites to probe."""
    top: int | None = None
    """How many sites to keep for steering; by default 7% of them."""
    method: Literal["logistic", "mean-difference"] = "logistic"
    """How each site's direction is found."""
    scale: bool = True
    """Bring each site to unit variance before the logistic fit."""


@dataclass(frozen=True)
class Probing:
    """Fit a probe at every site of a model, with held-out scores and controls."""

    agent: tuple[str, ...]
    """A hub id or a folder."""
    episodes: int = 160
    """Episodes to record; the expert plays them, and the model watches."""
    role: Role = "holder_0"
    """The role whose view and question the model gets."""
    probe: ProbeOptions = field(default_factory=ProbeOptions)
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)
    vlm: VLMOptions = field(default_factory=VLMOptions)


def probe(options: Probing) -> Run:
    names: dict[str, str] = {options.role: cast(options.agent, options.role)[options.role]}
    config = {**flat(options), "agent": names}
    episodes = episodes_of(config, require_int("episodes", options.episodes, MIN_EPISODES), "fit")
    team = load_team(names, options.vlm, options.run)
    with started("probe", options.run, config, identities(team)) as run:
        probes = fitted(run, team[options.role], episodes, options.probe, options.run.batch_size)
        done = {row["site"] for row in run.rows()}
        run.append(
            {
                "site": site,
                "layer": one.layer,
                "selection": one.selection,
                "test": one.test,
                "shuffled": one.shuffled,
                "top": site in probes.top,
            }
            for site, one in probes.probes.items()
            if site not in done
        )
    return run


def fitted(
    run: Run, agent: Agent, episodes: Sequence[Episode], options: ProbeOptions, batch_size: int
) -> ProbeSet:
    """The run's probe set. Activations are saved by episode, so a stopped run loses little."""
    if (run.path / FILE_NAME).exists():
        return ProbeSet.load(run.path)
    if options.top is not None:
        require_int("top", options.top, 1, len(sites_of(agent, options.kind)))
    files = {one.name: run.path / "activations" / f"{one.name}.safetensors" for one in episodes}
    left = [one for one in episodes if not files[one.name].exists()]
    with progress("Recording episodes", len(episodes), len(episodes) - len(left)) as advance:
        for first in range(0, len(left), batch_size):
            batch = left[first : first + batch_size]
            found = record_each(
                agent,
                batch,
                role=run.options["role"],
                label=options.label,
                kind=options.kind,
                contrast=options.contrast,
            )
            for episode, own in zip(batch, found, strict=True):
                own.save(files[episode.name])
            advance(len(batch))
    activations = Activations.join([Activations.load(file) for file in files.values()])
    say(f"Fitting {len(activations.values)} probes on {len(activations)} samples")
    probes = fit(
        activations,
        seed=42 + run.options["seed"],
        top=options.top,
        method=options.method,
        scale=options.scale,
    )
    probes.save(run.path / FILE_NAME)
    return probes
