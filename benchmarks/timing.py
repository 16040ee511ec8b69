"""Timing contestants in turn, and stating the outcome as a ratio."""

import importlib
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

Work = Callable[[Any], float]
"""Takes one round's input, and returns how many units (steps, frames, cases) it did."""


@dataclass(frozen=True)
class Cost:
    """Seconds for one unit of work. `cpu` is the process's, over all its threads."""

    cpu: float
    wall: float


@dataclass(frozen=True)
class Figure:
    """`target` is the least speed-up; against a `floor`, it is the most that ours may cost."""

    work: str
    peer: str
    ours: Cost
    theirs: Cost | None
    target: float | None = None
    floor: bool = False
    note: str = ""

    def ratio(self, clock: str) -> float | None:
        if self.theirs is None:
            return None
        faster: float = getattr(self.theirs, clock) / getattr(self.ours, clock)
        return 1 / faster if self.floor else faster

    @property
    def verdict(self) -> str:
        """A target is met only if it is met on both clocks."""
        ratios = [one for one in map(self.ratio, ("cpu", "wall")) if one is not None]
        if not ratios:
            return "not installed"
        if self.target is None:
            return ""
        met = max(ratios) <= self.target if self.floor else min(ratios) >= self.target
        return "met" if met else "MISSED"


def race(contestants: Mapping[str, Work], rounds: Iterable[Any]) -> dict[str, Cost]:
    """Each contestant's cost. They take turns in every round, so a busy spell falls on all."""
    totals = {name: [0.0, 0.0, 0.0] for name in contestants}
    for given in rounds:
        for name, work in contestants.items():
            cpu, wall = time.process_time(), time.perf_counter()
            units = work(given)
            spent = time.process_time() - cpu, time.perf_counter() - wall, units
            totals[name] = [a + b for a, b in zip(totals[name], spent, strict=True)]
    return {name: Cost(cpu / units, wall / units) for name, (cpu, wall, units) in totals.items()}


def peer(name: str) -> ModuleType | None:
    """None if the package is not installed. One that is installed and broken raises."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name.partition(".")[0]:
            raise
        return None


def require_same(what: str, difference: float, bound: float) -> None:
    """A ratio means nothing unless both sides did the same work."""
    if not difference <= bound:
        raise SystemExit(f"{what} differ by {difference:.1e}, and only {bound:.0e} is allowed")


def print_figures(figures: Iterable[Figure]) -> list[Figure]:
    """A Markdown table, row by row as the figures come."""
    columns = ("work", "peer", "ours", "theirs", "ratio", "target", "result", "note")
    print(
        f"Times and ratios are CPU / wall.\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|"
    )
    printed = []
    for one in figures:
        ratio, sense = "", "as long" if one.floor else "faster"
        if one.theirs:
            ratio = f"{one.ratio('cpu'):.3g} / {one.ratio('wall'):.3g} times {sense}"
        target = f"{'at most ' * one.floor}{one.target:g}" if one.target else ""
        cells = (one.work, one.peer, _written(one.ours), _written(one.theirs), ratio, target)
        print(f"| {' | '.join((*cells, one.verdict, one.note))} |", flush=True)
        printed.append(one)
    return printed


def _written(cost: Cost | None) -> str:
    if cost is None:
        return ""
    unit, size = ("s", 1.0) if cost.cpu >= 0.01 else ("µs", 1e-6)
    cpu, wall = (float(f"{seconds / size:.3g}") for seconds in (cost.cpu, cost.wall))
    return f"{cpu:g} / {wall:g} {unit}"
