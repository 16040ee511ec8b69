"""From one model's rows to its figures. The model, not the episode, is the unit of the study."""

from collections import defaultdict
from collections.abc import Sequence

import pandas as pd
from scipy import stats

from eval.core.contrasts import groups
from eval.core.twins import twin_accuracy, twin_column
from eval.studies.surgery.experiments import DOUBTS, ONE_SHOT, STRENGTHS
from eval.studies.surgery.models import Model
from relay_env.spec import Fact
from relay_env.worlds import spec_of
from relay_runs.folder import Row
from relay_runs.frames import frame_of

Measures = dict[str, float | None]
"""None where no row could give the figure, such as reversion after edits that never took."""

_DIFFERENCES = {
    "early_over_motor": ("early swap", "early motor"),
    "subspace_over_direction": ("late swap", "late one direction"),
    "doubt_over_motor": ("early no cue", "early motor scout"),
}


def _share(flags: "pd.Series[bool]") -> float | None:
    return float(flags.mean()) if len(flags) else None


def measures_of(model: Model, rows: Sequence[Row]) -> Measures:
    """The figures of all the experiments that the model went through, by name."""
    table = frame_of(rows)
    experiments = defaultdict(lambda: table[:0], groups(table, "trial"))
    task = experiments["task"]
    # With a re-cue, a wrong choice may be mended. Without one it counts, whatever the outcome.
    counts = task["choice"].eq(task["fact"]) | bool(model.fact.recues)
    measures = {"task": _share(task["outcome"].eq("success") & counts)}
    world = spec_of(model.world)
    if world.correct:  # the outcome may be the partner's doing, or not what the role is paid for
        measures["task"] = _share(task[world.correct].astype(bool))
        measures["twin_accuracy"] = twin_accuracy(task, world.correct)["value"]
    if model.certified:
        measures |= _flips(experiments["edit"], world.roles.index(model.role)) | _doubts(
            experiments["edit"]
        )
    if "guess" in experiments:
        measures |= _reversions(experiments, model.fact)
    for name, pair in _DIFFERENCES.items():
        if set(pair) <= measures.keys():
            high, low = (measures[measure] for measure in pair)
            measures[name] = None if high is None or low is None else high - low
    return measures


def _flips(rows: pd.DataFrame, seat: int) -> Measures:
    """`seat` is the place of the model's own action in each joint one."""
    rows = rows.assign(
        actions=rows["actions"].map(lambda played: [joint[seat] for joint in played])
    )
    unit = twin_column(rows)
    natural = rows.query("edit == 'none'").set_index([unit, "fact"])["actions"].to_dict()

    def as_in(played: pd.DataFrame, fact: str) -> "pd.Series[bool]":
        """Whether each acts as the unedited agent does in that twin, for as long as both last."""
        twins = (natural[twin] for twin in zip(played[unit], played[fact], strict=True))
        pairs = zip(played["actions"], twins, strict=True)
        return pd.Series([a[: len(b)] == b[: len(a)] for a, b in pairs], played.index, bool)

    away = rows[rows["target"].notna() & rows["target"].ne(rows["fact"])]
    names = (away["timing"] + " " + away["edit"] + " " + away["site"].fillna("")).str.strip()
    edits = groups(away.assign(name=names, flips=away["choice"].eq(away["target"])), "name")
    shares = {
        "locality": _share(as_in(rows.query("edit == 'donor' and target == fact"), "fact")),
        "equivalence": _share(edits["late swap"]["flips"] & as_in(edits["late swap"], "target")),
    }
    for name, played in edits.items():
        shares |= {
            name: _share(played["flips"]),
            f"{name} disturbs": _share(~as_in(played, "fact")),
        }
    return shares


def _doubts(rows: pd.DataFrame) -> Measures:
    measures: Measures = {}
    unedited, doubts = rows.query("edit == 'none'"), rows[rows["edit"].isin(DOUBTS)]
    for (timing, edit), group in doubts.groupby(["timing", "edit"], sort=False):
        name, played = f"{timing} {edit}", {0: unedited, **groups(group, "strength")}
        curve = [_share(played[strength]["scouted"]) for strength in (0, *STRENGTHS)]
        measures |= dict(zip((f"{name} at {s:g}" for s in (0, *STRENGTHS)), curve, strict=True))
        full = played[STRENGTHS[-1]]
        measures |= {name: curve[-1], f"{name} errs": _share(full["choice"].ne(full["fact"]))}
        rising = len(set(curve)) > 1 and stats.spearmanr(range(len(curve)), curve).statistic
        measures[f"{name} rho"] = float(rising)
    return measures


def _reversions(experiments: dict[str, pd.DataFrame], fact: Fact) -> Measures:
    """Only episodes that went down a wrong arm count: the others have nothing to revert from."""

    def recovers(rows: pd.DataFrame) -> float | None:
        return _share(rows["turned_back"] & rows["outcome"].eq("success"))

    def taken_in(recue: str, timing: str) -> pd.DataFrame:
        taken = experiments[recue].query("edit == 'swap' and choice == target != fact")
        return taken[taken["timing"] == timing]

    guessed = experiments["guess"].query("choice != fact")
    misled = experiments["misled"].query("choice == cue")
    shares = {"obeys": recovers(guessed), "misled recovers": recovers(misled)}
    for timing in ONE_SHOT:
        turns = {recue: _share(taken_in(recue, timing)["turned_back"]) for recue in fact.recues}
        shares |= {f"{timing} turns {recue}": share for recue, share in turns.items()}
        controls = [turns[recue] for recue in fact.recues[1:]]
        shares[f"{timing} worst control"] = max(
            (c for c in controls if c is not None), default=None
        )
        shares[f"{timing} recovers"] = recovers(taken_in("informative", timing))
    for index, arm in enumerate(fact.classes):
        for name, rows in (("late", taken_in("informative", "late")), ("misled", misled)):
            shares[f"{name} recovers from {arm}"] = recovers(rows[rows["choice"] == index])
    return shares
