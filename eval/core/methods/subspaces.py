"""Testing a write on held-out twins, one question at a time."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial

from agents import Edit, Request
from eval.core.asking import fill_conditions
from eval.core.conditions import random_like
from eval.core.noise import measure_noise, under
from interventions import write
from interventions.interchange import Location, Twins, Writer
from interventions.learning import interchange, location_of
from probes import ProbeSet
from relay_env.pairs import Pair
from relay_runs.folder import Row, Run
from relay_runs.progress import progress

SHUFFLED_FILE = "shuffled.safetensors"


def closed_loop_requests(twins: Twins) -> list[Request]:
    """Each pair's unseen and seen clip in turn, under the question of closed loop."""
    return [twins.request(pair, belief, 0) for pair in range(len(twins.pairs)) for belief in (0, 1)]


def record(twins: Twins, where: Sequence[Location], description: str) -> None:
    """Have `twins` hold the donors' values at these locations, and show the progress."""
    with progress(description, len(twins.pairs)) as advance:
        twins.record(where, advance)


def measure_write_noise(run: Run, validation: Twins, probes: ProbeSet) -> None:
    """The run's noise floor, under the write of each belief."""
    writes = [write(probes, belief) for belief in (True, False)]
    measure_noise(run, validation.agent, lambda: under(closed_loop_requests(validation), writes))


def interchanges(run: Run, twins: Twins, probes: ProbeSet, random: int) -> dict[str, Writer]:
    """For `write_rows`: the twin's values in the subspace, and so many `random` controls."""
    donors, seed = interchange(probes, twins), 1000 * run.options["seed"]
    prepare = cache(lambda: record(twins, [location_of(probes)], "Recording held-out pairs"))

    def donated(draw: int, *which: int) -> Edit:
        prepare()
        return random_like(donors(*which), seed + draw - 1) if draw else donors(*which)

    names = ["interchange", *(f"random #{draw + 1}" for draw in range(random))]
    return {name: partial(donated, draw) for draw, name in enumerate(names)}


def write_rows(
    run: Run, twins: Twins, writers: Mapping[str, Writer], tokens: str, table: str = "rows"
) -> None:
    """Each pair's margins in every cell, with no edit and under each of the `writers`."""
    numbers, names = {pair.name: n for n, pair in enumerate(twins.pairs)}, ["none", *writers]

    def rows_of(pair: Pair) -> Iterator[Row]:
        about = {"pair": pair.name, "family": pair.family}
        for name in names:
            [margins] = twins.margins(writers.get(name), tokens, [numbers[pair.name]])
            yield about | {"condition": name, "margins": margins.round(6).tolist()}

    fill_conditions(run, "Writing into held-out pairs", twins.pairs, names, rows_of, table=table)
