"""`relay routing`: decide whether an agent's belief is routed to its action."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from agents import Agent, VLMOptions
from eval.options import RunOptions, WorldOptions, episodes_of, flat, started
from eval.probing import fitted_from
from eval.routing.asking import Asker
from eval.routing.layers import layer_rows, places
from eval.routing.trial import MIN_RANDOM, Trial, conditions
from eval.team import cast, identities, load_team
from interventions.recording import sites_of
from relay_env import InputError, worlds
from relay_env.errors import require_int
from relay_env.pairs import Pair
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
    """The holder under study; by default holder_0."""
    test: RoutingOptions = field(default_factory=RoutingOptions)
    run: RunOptions = field(default_factory=RunOptions)
    world: WorldOptions = field(default_factory=WorldOptions)
    vlm: VLMOptions = field(default_factory=VLMOptions)


def pairs_of(options: Mapping[str, Any], count: int, split: str) -> list[Pair]:
    """The pairs of a run, from its `flat` options."""
    episodes = episodes_of(options, 2 * count, split)
    return worlds.pairs(options.get("world", "chain"), episodes, options["role"])


def routing(options: Routing, agent: Agent | None = None) -> Run:
    """An `agent` that is already loaded takes the place of `options.agent`, which then names it."""
    test, role, world = options.test, options.world.role(options.role), options.world.world
    names = {role: cast(options.agent, role, world)[role]}
    config = {**flat(options), "agent": names, "role": role}
    quiz = worlds.quiz(world, role)
    if options.vlm.readout == "generate":
        raise InputError("the test needs the answer's margin, so use --readout score")
    tested, recorded = (
        pairs_of(config, test.pairs, "test"),
        pairs_of(config, test.probe_pairs, "fit"),
    )
    agent = agent or load_team(names, options.vlm, options.run)[role]
    asker, sites = Asker(agent, role, quiz), sites_of(agent, test.kind)
    if test.top is not None:
        require_int("top", test.top, 1, len(sites))
    config["kind"] = kind = agent.sites[sites[0]].kind

    with started("routing", options.run, config, identities({role: agent})) as run:
        size = options.run.batch_size
        probes = fitted_from(
            run,
            {pair.name: pair for pair in recorded},
            lambda batch: [asker.recorded(pair, sites) for pair in batch],
            size,
            top=test.top,
        )
        trial = Trial(asker, probes, recorded[0], test.random, options.run.seed)
        fill(
            run,
            "Patching pairs",
            tested,
            trial.rows,
            key=("pair", "condition"),
            keys_of=lambda pair: [(pair.name, one) for one in conditions(test.random)],
            batch_size=size,
        )
        where = places(agent, kind, test.map_layers)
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
