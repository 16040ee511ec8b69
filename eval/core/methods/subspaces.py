"""Testing a learned subspace on held-out twins, one question at a time."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial

from agents import Edit, Request
from eval.core.asking import fill_conditions
from eval.core.conditions import random_like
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
    donated, numbers = interchange(probes, twins), {p.name: n for n, p in enumerate(twins.pairs)}
    prepare = cache(lambda: record(twins, [location], "Recording held-out pairs"))

    def turned(draw: int, *which: int) -> Edit:
        return random_like(donated(*which), seed + draw)

    writers: dict[str, Writer | None] = {"none": None, "interchange": donated}
    writers |= {f"random #{draw + 1}": partial(turned, draw) for draw in range(random)}
    writers |= others

    def rows_of(pair: Pair) -> Iterator[Row]:
        prepare()
        about = {"pair": pair.name, "family": pair.family}
        for name, writer in writers.items():
            [margins] = twins.margins(writer, location.tokens, [numbers[pair.name]])
            yield about | {"condition": name, "margins": margins.round(6).tolist()}

    fill_conditions(run, "Writing into held-out pairs", twins.pairs, writers, rows_of, table=table)
