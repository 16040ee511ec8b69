"""From one model's rows to its figures. The model, not the episode, is the unit of the study."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from scipy import stats

from eval.surgery.experiments import DOUBTS, ONE_SHOT, STRENGTHS
from eval.surgery.models import Model
from relay_env.spec import Fact
from relay_runs.folder import Row

Measures = dict[str, float | None]
"""None where no row could give the figure, such as reversion after edits that never took."""

_DIFFERENCES = {
    "early_over_motor": ("early swap", "early motor"),
    "subspace_over_direction": ("late swap", "late one direction"),
    "doubt_over_motor": ("early no cue", "early motor scout"),
}


def _share(flags: Iterable[bool]) -> float | None:
    return float(np.mean(found)) if (found := list(flags)) else None


def _solved(row: Row, may_mend: bool) -> bool:
    """With a re-cue, a wrong choice may be mended. Without one it counts, whatever the outcome."""
    return bool(row["outcome"] == "success" and (may_mend or row["choice"] == row["fact"]))


def measures_of(model: Model, rows: Sequence[Row]) -> Measures:
    experiments = defaultdict(list)
    for row in rows:
        experiments[row["trial"]].append(row)
    found = {"task": _share(_solved(row, bool(model.fact.recues)) for row in experiments["task"])}
    if model.certified:
        found |= _flips(experiments["edit"]) | _doubts(experiments["edit"])
    if "guess" in experiments:
        found |= _reversions(experiments, model.fact)
    for name, pair in _DIFFERENCES.items():
        if set(pair) <= found.keys():
            high, low = (found[measure] for measure in pair)
            found[name] = None if high is None or low is None else high - low
    return found


def _flips(rows: Sequence[Row]) -> Measures:
    natural = {(row["family"], row["fact"]): row for row in rows if row["edit"] == "none"}
    edits = defaultdict(list)
    for row in rows:
        if row["target"] not in (None, row["fact"]):
            edits[" ".join(filter(None, (row["timing"], row["edit"], row["site"])))].append(row)

    def as_in(row: Row, fact: int) -> bool:
        """Whether it acts as the unedited agent does in that twin, for as long as both last."""
        twin = natural[row["family"], fact]
        return all(a == b for a, b in zip(row["actions"], twin["actions"], strict=False))

    same_fact = [row for row in rows if row["edit"] == "donor" and row["target"] == row["fact"]]
    found = {
        "locality": _share(as_in(row, row["fact"]) for row in same_fact),
        "equivalence": _share(
            row["choice"] == row["target"] and as_in(row, row["target"])
            for row in edits["late swap"]
        ),
    }
    for name, own in edits.items():
        found[name] = _share(row["choice"] == row["target"] for row in own)
        found[f"{name} disturbs"] = _share(not as_in(row, row["fact"]) for row in own)
    return found


def _doubts(rows: Sequence[Row]) -> Measures:
    levels = defaultdict(list)
    for row in rows:
        if row["edit"] in DOUBTS:
            levels[f"{row['timing']} {row['edit']}", row["strength"]].append(row)
    found: Measures = {}
    for name in dict.fromkeys(name for name, _ in levels):
        played = [[r for r in rows if r["edit"] == "none"], *(levels[name, s] for s in STRENGTHS)]
        curve = [_share(row["scouted"] for row in own) for own in played]
        found |= {
            f"{name} at {s:g}": share for s, share in zip((0, *STRENGTHS), curve, strict=True)
        }
        found[name] = curve[-1]
        found[f"{name} errs"] = _share(row["choice"] != row["fact"] for row in played[-1])
        rising = len(set(curve)) > 1 and stats.spearmanr(range(len(curve)), curve).statistic
        found[f"{name} rho"] = float(rising)
    return found


def _reversions(experiments: dict[str, list[Row]], fact: Fact) -> Measures:
    """Only episodes that went down a wrong arm count: the others have nothing to revert from."""

    def recovers(rows: Iterable[Row]) -> float | None:
        return _share(row["turned_back"] and row["outcome"] == "success" for row in rows)

    def taken_in(recue: str, timing: str) -> list[Row]:
        return [
            row
            for row in experiments[recue]
            if (row["edit"], row["timing"]) == ("swap", timing)
            and row["choice"] == row["target"] != row["fact"]
        ]

    guessed = [row for row in experiments["guess"] if row["choice"] != row["fact"]]
    misled = [row for row in experiments["misled"] if row["choice"] == row["cue"]]
    found = {"obeys": recovers(guessed), "misled recovers": recovers(misled)}
    for timing in ONE_SHOT:
        turns = {
            recue: _share(row["turned_back"] for row in taken_in(recue, timing))
            for recue in fact.recues
        }
        found |= {f"{timing} turns {recue}": share for recue, share in turns.items()}
        controls = [turns[recue] for recue in fact.recues[1:]]
        found[f"{timing} worst control"] = max((c for c in controls if c is not None), default=None)
        found[f"{timing} recovers"] = recovers(taken_in("informative", timing))
    for index, arm in enumerate(fact.classes):
        for name, rows in (("late", taken_in("informative", "late")), ("misled", misled)):
            found[f"{name} recovers from {arm}"] = recovers(r for r in rows if r["choice"] == index)
    return found
