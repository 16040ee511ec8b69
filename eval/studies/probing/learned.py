"""`relay probe --method das`: search for the subspace in which a belief is used, and test it."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from agents import Agent, Request
from eval.core.episodes import pairs_of, world_of
from eval.core.folders import kept
from eval.core.noise import measure_noise, under
from eval.studies.probing.options import SearchOptions
from interventions import Swap, random_swap, write
from interventions.interchange import Location, Twins, Writer, locations
from interventions.learning import (
    candidates,
    choose,
    class_means,
    interchange,
    learn,
    location_of,
)
from interventions.naturalness import distances
from probes import ProbeSet
from probes.probe_set import FILE_NAME
from relay_env.pairs import Quiz
from relay_runs.folder import Row, Run
from relay_runs.progress import progress
from relay_runs.work import fill, produce

SHUFFLED_FILE, MEANS_FILE, DISTANCES_FILE = (
    "shuffled.safetensors",
    "class-means.safetensors",
    "distances.json",
)
RANDOM = 3
_SHARES = {"fit": 0.4, "validation": 0.2, "test": 0.4}


def quiz_of(run: Run) -> Quiz:
    return world_of(run.options).questions(run.options["role"])


def twins_of(run: Run, agent: Agent, count: int, split: str) -> Twins:
    """The first `count` pairs of a split, as `agent` remembers them."""
    return Twins(agent, run.options["role"], quiz_of(run), pairs_of(run.options, count, split))


def closed_loop_requests(twins: Twins) -> list[Request]:
    """Each pair's unseen and seen clip in turn, under the question of closed loop."""
    return [twins.request(pair, belief, 0) for pair in range(len(twins.pairs)) for belief in (0, 1)]


def record(twins: Twins, where: Sequence[Location], description: str) -> Twins:
    """`twins`, once it holds the donors' values at these locations."""
    with progress(description, len(twins.pairs)) as advance:
        twins.record(where, advance)
    return twins


def search_and_test(run: Run, agent: Agent, options: SearchOptions) -> None:
    """Fill the run with the chosen subspace, its controls, and a row for each test pair."""
    families, seed = run.options["episodes"] // 2, run.options["seed"]
    steps = options.learning_steps
    fit, validation, test = (
        twins_of(run, agent, max(1, round(share * families)), split)
        for split, share in _SHARES.items()
    )
    where = locations(agent, run.options["kind"], options.layers, options.tokens)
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

    def on_shuffled() -> ProbeSet:
        with progress("Learning on shuffled labels", steps) as advance:
            return again(probes.source["rank"], steps=steps, shuffled=True, advance=advance)

    shuffled = kept_probes(run, "Making the shuffled control", SHUFFLED_FILE, on_shuffled)
    means = kept_probes(run, "Taking the class means", MEANS_FILE, lambda: again(steps=0))
    others = {"shuffled labels": class_means(shuffled, fit), "class means": class_means(means, fit)}
    interchange_rows(run, test, probes, RANDOM, {"write": class_means(probes, fit), **others})
    writes = [write(probes, belief) for belief in (True, False)]
    measure_noise(run, agent, lambda: under(closed_loop_requests(validation), writes))
    kept(
        run,
        "Measuring distances",
        DISTANCES_FILE,
        lambda: distances(fit, test, location_of(probes), class_means(probes, fit)),
    )


def kept_probes(run: Run, description: str, name: str, make: Callable[[], ProbeSet]) -> ProbeSet:
    """The probe set that `make` gives. It is made once, and then read from the file `name`."""
    file = run.path / name
    produce(run, description, {file: None}, lambda _: make().save(file))
    return ProbeSet.load(file)


def interchange_rows(
    run: Run,
    twins: Twins,
    probes: ProbeSet,
    random: int,
    others: Mapping[str, Writer],
    table: str = "rows",
) -> None:
    """Each pair's margins with no edit, under interchange, its random controls, and `others`."""
    location, seed = location_of(probes), 1000 * run.options["seed"]
    donated = interchange(probes, twins)
    prepare = cache(lambda: record(twins, [location], "Recording held-out pairs"))

    def turned(draw: int, *which: int) -> Swap:
        return random_swap(donated(*which), seed + draw)

    writers: dict[str, Writer | None] = {"none": None, "interchange": donated}
    writers |= {f"random #{draw + 1}": partial(turned, draw) for draw in range(random)}
    writers |= others

    def rows_of(numbers: Sequence[int]) -> list[Row]:
        prepare()
        return [
            {
                "pair": twins.pairs[number].name,
                "condition": name,
                "family": twins.pairs[number].family,
                "margins": twins.margins(writer, location.tokens, [number])[0].round(6).tolist(),
            }
            for number in numbers
            for name, writer in writers.items()
        ]

    fill(
        run,
        "Writing into held-out pairs",
        range(len(twins.pairs)),
        rows_of,
        key=("pair", "condition"),
        keys_of=lambda number: [(twins.pairs[number].name, name) for name in writers],
        table=table,
    )
