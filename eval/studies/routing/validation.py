"""`relay validate`: the routing test on agents whose wiring is known."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from agents import Agent
from eval.core.episodes import pairs_of
from eval.core.folders import open_folder
from eval.core.methods.patching import Patcher
from eval.core.methods.verdict import Margins, summarise
from eval.core.options import stored
from eval.studies.routing.options import Validation
from eval.studies.routing.planted import TEMPTING, WIRINGS, Planted
from interventions.interchange import Twins, locations
from interventions.learning import search
from interventions.recording import sites_of
from probes import Activations, fit
from relay_env import worlds
from relay_env.pairs import Pair
from relay_runs.folder import Row, Run
from relay_runs.work import fill
from train.wired import Lessons, wired

ROLE = "holder_0"
TRAINED = {
    "GRU, belief feeds the policy": "trained in the recall world to answer by what it saw",
    "GRU, belief feeds a side head": "the same, but its policy goes by where it stands",
}
ABOUT = {**WIRINGS, **TRAINED, **TEMPTING}
ROUTED = ("routed", "routed, stuck on No", "GRU, belief feeds the policy")
_POOL = 4  # each agent draws its pairs from a pool this many times as large


def tested(fitting: Twins, pairs: Sequence[Pair], seed: int, learned: bool = False) -> Row:
    """The summary that `relay routing` gives, without its files."""
    agent, count = fitting.agent, len(fitting.pairs)
    if learned:
        layers = sorted({site.layer for site in agent.sites.values()})
        parts = (fitting.pairs[count // 3 :], fitting.pairs[: count // 3])
        probes = search(
            fitting.of(parts[0]), fitting.of(parts[1]), locations(agent, layers=layers), seed=seed
        )
    else:
        recorded = [fitting.activations(pair, sites_of(agent, None)) for pair in range(count)]
        probes = fit(Activations.join(recorded), seed=seed)
    patcher = Patcher(fitting, probes, seed=seed)
    return summarise(Margins(row for pair in pairs for row in patcher.rows(pair)))


def validate(options: Validation) -> Run:
    @cache
    def pool(world: str, split: str) -> list[Pair]:
        count = options.pairs if split == "test" else options.probe_pairs
        return pairs_of({"world": world, "role": ROLE, **stored(options.run)}, _POOL * count, split)

    learned = options.method == "das"
    lessons = cache(lambda: Lessons(pool("recall", "validation")))

    def row(wiring: str, number: int) -> Row:
        world = "recall" if wiring in TRAINED else "chain"
        quiz = worlds.quiz(world, ROLE)
        rng = np.random.default_rng([options.run.seed, list(ABOUT).index(wiring), number])
        seed = int(rng.integers(2**31))
        agent: Agent = (
            wired(lessons(), quiz, wiring in ROUTED, seed)
            if wiring in TRAINED
            else Planted(wiring, quiz, seed)
        )
        recorded, pairs = (
            [drawn[k] for k in rng.choice(len(drawn), len(drawn) // _POOL, replace=False)]
            for drawn in (pool(world, "fit"), pool(world, "test"))
        )
        summary = tested(Twins(agent, ROLE, quiz, recorded), pairs, seed, learned)
        figures = {name: summary[name] for name in ("verdict", "decoding", "auroc", "gap_shift")}
        routing = {"R": summary["patch"]["routing"], "T": summary["swap"]["routing"]}
        return {
            "wiring": wiring,
            "agent": number,
            **figures,
            **routing,
            "checks": summary["checks"],
        }

    planted = [*WIRINGS, *TEMPTING] if learned else WIRINGS
    units = [(wiring, k) for k in range(options.seeds) for wiring in planted]
    units += [(wiring, k) for k in range(options.trained_seeds) for wiring in TRAINED]
    with open_folder("validate", options.run, stored(options), {}) as run:
        fill(
            run,
            "Testing agents",
            units,
            lambda batch: [row(*unit) for unit in batch],
            key=("wiring", "agent"),
            keys_of=lambda unit: [unit],
            batch_size=options.run.batch_size,
        )
    return run
