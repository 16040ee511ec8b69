"""`relay validate`: the routing test on agents whose wiring is known."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from agents import Agent
from eval.core.episodes import pairs_of
from eval.core.folders import open_folder
from eval.core.options import stored
from eval.studies.routing.analysis import Margins, summarise
from eval.studies.routing.asking import Asker
from eval.studies.routing.options import Validation
from eval.studies.routing.patching import Patcher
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


def tested(
    asker: Asker, recorded: Sequence[Pair], pairs: Sequence[Pair], seed: int, learned: bool = False
) -> Row:
    """The summary that `relay routing` gives, without its files."""
    agent, sites = asker.agent, sites_of(asker.agent, None)
    if learned:
        parts = (recorded[len(recorded) // 3 :], recorded[: len(recorded) // 3])
        fitting, choosing = (Twins(agent, asker.role, asker.quiz, part) for part in parts)
        layers = sorted({site.layer for site in agent.sites.values()})
        probes = search(fitting, choosing, locations(agent, layers=layers), seed=seed)
    else:
        found = [asker.recorded(pair, sites, controls=False) for pair in recorded]
        probes = fit(Activations.join(found), seed=seed)
    return summarise(Margins(Patcher(asker, probes, recorded[0], seed=seed).rows(pairs)))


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
            [found[k] for k in rng.choice(len(found), len(found) // _POOL, replace=False)]
            for found in (pool(world, "fit"), pool(world, "test"))
        )
        summary = tested(Asker(agent, ROLE, quiz), recorded, pairs, seed, learned)
        kept = {name: summary[name] for name in ("verdict", "decoding", "auroc", "gap_shift")}
        routing = {"R": summary["patch"]["routing"], "T": summary["swap"]["routing"]}
        return {"wiring": wiring, "agent": number, **kept, **routing, "checks": summary["checks"]}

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
