"""`relay routing`: decide whether an agent's belief is routed to its action."""

from dataclasses import dataclass, field
from pathlib import Path

from agents import Agent, VLMOptions
from agents.protocol import abilities_of
from eval.probing.study import fitted_from
from eval.routing.asking import Asker
from eval.routing.layers import layer_rows, layer_swaps
from eval.routing.patching import MIN_RANDOM, Patcher, conditions
from eval.setup.episodes import pairs_of, stored_with_world, world_of
from eval.setup.folders import open_folder
from eval.setup.noise import measure_noise
from eval.setup.options import ADDED, RunOptions, WorldOptions
from eval.setup.teams import cast_alone, load_team
from eval.setup.twins import check_pairs
from eval.steering.axes import digest
from interventions.recording import sites_of
from probes import ProbeSet
from probes.probe_set import FILE_NAME
from relay_env import InputError
from relay_env.errors import require_int
from relay_runs.folder import Run
from relay_runs.work import fill

MIN_PAIRS = 8


@dataclass(frozen=True)
class RoutingOptions:
    pairs: int = 32
    """Held-out pairs of clips for the test."""
    probe_pairs: int = 64
    """Pairs on which the probes are fitted."""
    random: int = MIN_RANDOM
    """Random subspaces that the patch must beat; at least 19."""
    kind: str | None = None
    """The sites to probe. A VLM has head (the default), attn_out and residual."""
    top: int | None = None
    """How many sites are patched; by default 7% of them."""
    map_pairs: int = 4
    """Pairs for the map of layers; 0 leaves it out."""
    map_layers: int = 8
    """How many layers the map has, evenly spaced."""

    def __post_init__(self) -> None:
        require_int("pairs", self.pairs, MIN_PAIRS, 100_000)
        require_int("probe_pairs", self.probe_pairs, MIN_PAIRS, 100_000)
        require_int("random", self.random, MIN_RANDOM, 1000)
        require_int("map_pairs", self.map_pairs, 0, self.pairs)
        require_int("map_layers", self.map_layers, 1)


@dataclass(frozen=True)
class Routing:
    """Patch the belief from one clip into its twin, and see whether the action follows it."""

    agent: tuple[str, ...]
    """An agent with sites: a hub id or a folder."""
    role: str | None = None
    """The role under study; by default the world's first."""
    test: RoutingOptions = field(default_factory=RoutingOptions)
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)
    vlm: VLMOptions = field(default_factory=VLMOptions)
    probes: Path | None = field(default=None, metadata=ADDED)
    """A run of relay probe --method das. Its learned subspace is patched, in place of probes."""


def _learned(path: Path, test: RoutingOptions) -> ProbeSet:
    if not (probes := ProbeSet.load(path)).learned:
        raise InputError(
            f"{path} holds no learned subspace. Name a run of relay probe --method das, or leave "
            "out --probes: the test fits linear probes itself"
        )
    for name in ("probe_pairs", "kind", "top"):
        if getattr(test, name) != getattr(RoutingOptions, name):
            raise InputError(f"--{name.replace('_', '-')} is for probes that the test fits itself")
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
    team = {role: agent} if agent else load_team(config["agent"], options.vlm, options.run)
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
