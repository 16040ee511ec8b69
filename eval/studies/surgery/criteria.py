"""The certificate. Its criteria were fixed before its first run, and are no options."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Criterion:
    """A model passes if its `measure` is at least `bound`, or with `at_most` no more than it."""

    measure: str
    title: str
    bound: float
    at_most: bool = False

    @property
    def rule(self) -> str:
        return f"{'at most' if self.at_most else 'at least'} {self.bound:g}"

    def shortfall(self, value: float) -> float:
        return max(0.0, round(value - self.bound if self.at_most else self.bound - value, 9))


CRITERIA = (
    Criterion("task", "solves held-out episodes", 0.99),
    Criterion("twin_over_chance", "memoryless twin, above chance", 0.05, at_most=True),
    Criterion("auroc", "decoding AUROC", 0.99),
    Criterion("calibration_error", "calibration error", 0.05, at_most=True),
    Criterion("clock_auroc", "AUROC from time and position", 0.6, at_most=True),
    Criterion("late swap", "swap flips the choice", 0.9),
    Criterion("late random", "random edit flips it", 0.1, at_most=True),
    Criterion("early swap", "early swap flips it", 0.9),
    Criterion("early_over_motor", "early swap, less early motor push", 0.5),
    Criterion("locality", "same-fact donor changes nothing", 0.95),
    Criterion("equivalence", "acts as in the paired world", 0.9),
    Criterion("subspace_over_direction", "2-D subspace, less one direction", 0.1),
    Criterion("late no cue", "U: no-cue edit brings scouting", 0.9),
    Criterion("late random doubt", "U: random edit brings scouting", 0.1, at_most=True),
    Criterion("doubt_over_motor", "U: early edit, less early motor push", 0.5),
    Criterion("obeys", "E: guesses, then obeys the re-cue", 0.99),
    Criterion("late recovers", "E: edited, reverts and succeeds", 0.9),
    Criterion("late worst control", "E: turns at the worst control", 0.1, at_most=True),
)


def verdicts(measures: Mapping[str, float | None]) -> dict[str, bool]:
    """For the criteria that apply. One that applies and could not be measured is missed."""
    return {
        criterion.measure: (value := measures[criterion.measure]) is not None
        and not criterion.shortfall(value)
        for criterion in CRITERIA
        if criterion.measure in measures
    }
