"""`relay probe --method das`: search for the subspace in which a belief is used, and test it."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from agents import Agent
from eval.core.cases import twins_of
from eval.core.folders import kept
from eval.core.methods.probing import kept_probes
from eval.core.methods.subspaces import (
    SHUFFLED_FILE,
    interchanges,
    measure_write_noise,
    record,
    write_rows,
)
from eval.core.methods.tracing import surveyed
from eval.studies.probing.options import SearchOptions
from eval.studies.probing.report import DISTANCES_FILE, SHUFFLED
from interventions.interchange import Writer, locations
from interventions.learning import candidates, choose, class_means, learn, location_of
from interventions.naturalness import distances
from interventions.route import search_starts
from probes import ProbeSet
from probes.probe_set import FILE_NAME
from relay_runs.folder import Run
from relay_runs.identity import RELEASED
from relay_runs.progress import progress
from relay_runs.work import produce

MEANS_FILE = "class-means.safetensors"
RANDOM = 3
_SHARES = {"fit": 0.4, "validation": 0.2, "test": 0.4}


def search_and_test(run: Run, agent: Agent, options: SearchOptions) -> None:
    """Fill the run with the chosen subspace, its controls, and a row for each test pair."""
    families, seed = run.options["episodes"] // 2, run.options["seed"]
    steps = options.learning_steps
    sizes = {split: max(1, round(share * families)) for split, share in _SHARES.items()}
    fit, validation = (twins_of(run, agent, sizes[split], split) for split in ("fit", "validation"))
    test = twins_of(run, agent, sizes["test"], "test", fit, validation)
    kind, streams = run.options["kind"], any(s.kind == "residual" for s in agent.sites.values())
    if streams and not (options.layers or run.options.get(RELEASED)):
        where = search_starts(agent, surveyed(run, fit, "residual"), kind, options.tokens)
    else:
        where = locations(agent, kind, options.layers, options.tokens)
    files = {run.path / "search" / f"{at.tokens}-{at.layer}.safetensors": at for at in where}

    @cache
    def prepare() -> None:
        record(fit, where, "Recording pairs to fit on")
        record(validation, where, "Recording pairs to choose on")

    def try_out(paths: Sequence[Path]) -> None:
        prepare()
        location = files[paths[0]]
        description = f"Learning at layer {location.layer}, {location.tokens} tokens"
        with progress(description, (steps + len(validation.pairs)) * len(options.ranks)) as advance:
            settings: dict[str, Any] = {"steps": steps, "seed": seed, "advance": advance}
            choose(candidates(fit, validation, location, options.ranks, **settings)).save(paths[0])

    produce(run, "Searching", {path: path for path in files}, try_out)
    probes = kept_probes(run, "Choosing", FILE_NAME, lambda: choose(map(ProbeSet.load, files)))
    again = partial(learn, fit, location_of(probes), seed=seed)

    def on_shuffled(draw: int) -> ProbeSet:
        with progress("Learning on shuffled labels", steps) as advance:
            rank = probes.source["rank"]
            return again(rank, steps=steps, seed=seed + draw, shuffled=True, advance=advance)

    others: dict[str, Writer] = {}
    for draw in range(1 if run.options.get(RELEASED) else options.shuffles):
        file = f"search/shuffled-{draw + 1}.safetensors" if draw else SHUFFLED_FILE
        shuffled = kept_probes(run, f"Shuffle {draw + 1}", file, partial(on_shuffled, draw))
        others[f"{SHUFFLED} #{draw + 1}" if draw else SHUFFLED] = class_means(shuffled, fit)
    means = kept_probes(run, "Taking the class means", MEANS_FILE, lambda: again(steps=0))
    others["class means"] = class_means(means, fit)
    writers = interchanges(run, test, probes, RANDOM) | {"write": class_means(probes, fit)}
    write_rows(run, test, writers | others, probes.source["token"])
    measure_write_noise(run, validation, probes)
    measured = partial(distances, fit, test, location_of(probes), writers["write"])
    kept(run, "Measuring distances", DISTANCES_FILE, measured)
