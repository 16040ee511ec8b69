"""`python -m benchmarks.host`: would Python keep an H100 waiting? It needs no GPU."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
import tyro
from threadpoolctl import threadpool_limits

import agents
import interventions
import relay_cli  # noqa: F401  (it sets how often garbage is collected, as for any command)
import relay_env
from agents import Condition, Edit, Placed, Request
from agents.lm.agent import LanguageAgent
from agents.protocol import watched
from agents.sites import Seen
from benchmarks.hollow import hollow_agent, metered, metering_cost
from benchmarks.matrix import spread_cases, stand_in_probes
from eval.core.asking import answers
from eval.core.options import stored
from eval.studies.card.asks import Plan, scored
from eval.studies.card.options import Card
from interventions.recording import sites_of
from probes import ProbeSet

# Qwen2-VL-7B's weights: the decoder's layers, its read-out, the tower's blocks and their merger.
DECODER, READ_OUT, TOWER, MERGER = 6.53e9, 0.545e9, 0.631e9, 0.045e9
FLOAT32, BFLOAT16 = 67e12, 989e12  # an H100 SXM's peak FLOP/s, dense
RATES = {  # of the tower, the decoder and the read-out; split takes each product twice
    "mixed": (BFLOAT16, FLOAT32, FLOAT32),
    "split": (BFLOAT16 / 2,) * 3,
    "bfloat16": (BFLOAT16, BFLOAT16, FLOAT32),
}
LAUNCH = 10e-6  # seconds of the host's, allowed for each kernel
MOST_SHARE, MOST_GROWTH = 0.25, 1.3
HOLD = -1e6  # an offset under which the holder never lets go, so that every episode is long


@dataclass(frozen=True)
class Options:
    """Time the host on a hollow 7B model. The status is 1 if a target is missed."""

    episodes: int = 128
    cases: int = 16
    layers: int = 28
    """Fewer only try the script; the estimate is still for 28."""


@dataclass(frozen=True)
class Halving:
    """A user's own edit."""

    writes: tuple[str, ...]
    reads = ()

    def __call__(self, site: str, z: torch.Tensor, seen: Seen) -> torch.Tensor:
        return z / 2


def h100_seconds(counts: Counter[str], frame_size: int, dtype: str) -> float:
    """Two FLOP for each weight and token, at the peak rate."""
    tower_rate, decoder_rate, read_out_rate = RATES[dtype]
    merged = counts["frames"] * round(frame_size / 28) ** 2  # a token merges four patches
    tower = merged * (4 * TOWER + MERGER) / tower_rate
    decoder = (
        counts["tokens"] * DECODER / decoder_rate + counts["answers"] * READ_OUT / read_out_rate
    )
    return 2 * (tower + decoder)


def makers(agent: LanguageAgent, probes: ProbeSet) -> dict[str, Callable[[int], Edit]]:
    """For each kind of edit, a maker of as many different ones as are wanted."""
    heads = sites_of(agent, "head")
    late = [site for site in heads if site not in set(probes.reader.sites)]
    direction = {site: np.full(agent.sites[site].width, 0.01, np.float32) for site in late}
    donor = {site: np.ones(agent.sites[site].width) for site in probes.top}
    return {
        "add": lambda k: interventions.random_directions(probes, 10, k),
        "remove": lambda k: interventions.remove(probes, 1 + k / 64),
        "write": lambda k: interventions.swap(probes, k % 2, strength=1 + k / 64),
        "swap": lambda k: interventions.swap(probes, {site: k * z for site, z in donor.items()}),
        "bridge": lambda k: interventions.Bridge(probes, direction, 1, 1, k / 64),
    }


def reading_early(agent: LanguageAgent, probes: ProbeSet) -> ProbeSet:
    """With a reader of three quarters of the layers, which is about 600 sites."""
    heads = sites_of(agent, "head")
    sites = tuple(s for s in heads if agent.sites[s].layer < 0.75 * len(agent.adapter.layers))
    weights = np.random.default_rng(0).normal(size=sum(agent.sites[s].width for s in sites))
    reader = replace(probes.reader, sites=sites, weights=weights.astype(np.float32))
    return replace(probes, reader=reader)


def operations(agent: LanguageAgent, request: Request, edits: Sequence[Edit]) -> int:
    """Of one pass with an answer for each edit, once the prompt's prefix is cached."""
    agent.decide([request])
    with metered(agent) as meter:
        agent.decide([replace(request, edits=(Placed(edit),)) for edit in edits])
    return meter.operations


def _growth(agent: LanguageAgent, request: Request, probes: ProbeSet) -> Iterator[bool]:
    print("| a pass with different edits | 4 | 64 | ratio |\n|---|---|---|---|")
    for name, make in makers(agent, probes).items():
        few, many = (operations(agent, request, list(map(make, range(n)))) for n in (4, 64))
        print(f"| {name} | {few:,} | {many:,} | {many / few:.2f} |")
        yield many / few <= MOST_GROWTH


def _shares(name: str, agent: LanguageAgent, work: Callable[[], object]) -> float:
    """Prints a line of the table, and gives the host's share beside a float32 decoder."""
    assert agent.engine
    agent.forget()
    agent.identity  # noqa: B018  (a run pays for this checksum once, when it loads the model)
    before, start = agent.engine.counts.copy(), time.thread_time()
    with metered(agent) as meter:
        work()
    python = time.thread_time() - start - meter.arithmetic - meter.operations * metering_cost()
    host, counts = python + meter.launches * LAUNCH, agent.engine.counts - before
    device = {dtype: h100_seconds(counts, agent.options.frame_size, dtype) for dtype in RATES}
    sizes = " | ".join(f"{counts[what]:,}" for what in ("answers", "tokens", "frames", "passes"))
    shares = " | ".join(f"{seconds:.1f} s, {host / seconds:.0%}" for seconds in device.values())
    print(f"| {name} | {sizes} | {meter.operations:,} | {host:.1f} s | {shares} |", flush=True)
    return host / device["mixed"]


def mixed_conditions(agent: LanguageAgent, probes: ProbeSet) -> list[Condition]:
    """Twenty, all at the last token, where an edit gives a GPU the least to do."""
    kinds = {"add": 4, "remove": 4, "write": 3, "swap": 3, "bridge": 4}
    make = makers(agent, probes)
    edits = {f"{kind} {k}": make[kind](k) for kind, count in kinds.items() for k in range(count)}
    edits["own"] = Halving(probes.top)
    return [agents.NO_EDIT, *(Condition(name, [e], offset=HOLD) for name, e in edits.items())]


def main(arguments: Sequence[str] | None = None) -> int:
    options = tyro.cli(Options, args=arguments, prog="python -m benchmarks.host")
    with threadpool_limits(1):  # so that this thread's clock sees all the work
        player, scorer = (hollow_agent(options.layers, frames=frames) for frames in (2, 4))
        items = spread_cases(options.cases)
        fitted = stand_in_probes(scorer, items[0])
        probes = reading_early(player, fitted("belief", 0))
        request = Request(
            watched(player, items[0].role, items[0].clip()), items[0].questions["belief"]
        )
        met = list(_growth(player, request, probes))

        columns = "answers | tokens | frames | passes | operations | host"
        estimates = " | ".join(f"H100, {dtype}" for dtype in RATES)
        print(f"\n| work | {columns} | {estimates} |\n{'|---' * 10}|")
        episodes, conditions = (
            relay_env.episodes(options.episodes),
            mixed_conditions(player, probes),
        )
        play = partial(agents.run, {"holder_0": player}, episodes, conditions, batch_size=128)
        name = f"{options.episodes} episodes, {len(conditions)} conditions"
        agents.run(agents.load("oracle"), episodes[:1])  # compiles the world
        met.append(_shares(name, player, partial(play, reader=probes.reader)) <= MOST_SHARE)
        plan = Plan(stored(Card("benchmark")), list(items[0].questions), fitted)
        asked = [ask for item in items for ask in plan.of_case(item)]
        _shares(
            f"{len(items)} cases of the matrix", scorer, partial(answers, scorer, asked, scored)
        )
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
