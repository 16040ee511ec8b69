"""From the routing test's rows to its contrasts and its verdict. All bounds are set here."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from eval.core import contrasts, statistics
from eval.core.statistics import Estimate
from relay_env.pairs import CELLS
from relay_runs.folder import Row
from relay_runs.frames import frame_of

Floats = NDArray[np.float64]

ROUTED, ELSEWHERE = "routed", "used, but not through these sites"
UNUSED, INCONCLUSIVE = "unused", "inconclusive"
VERDICTS = (ROUTED, ELSEWHERE, UNUSED, INCONCLUSIVE)

NEGLIGIBLE = 0.2  # logits; at most five points of probability
SMALL_SHARE = 0.1  # of T
KEPT_SHARE = 0.25  # of R, with the opposite shift averaged in; a routed belief keeps half or more
ROUNDING = 1e-4  # logits; a lower bound under this is not above 0

_WORDING, _RULE = np.array(CELLS, float).T
CONTRASTS = {"yes_bias": np.ones(len(CELLS)), "action_push": _WORDING, "routing": _WORDING * _RULE}


class Margins:
    """The rows as arrays, by pair. Only pairs whose rows are all there count."""

    def __init__(self, rows: Iterable[Row]) -> None:
        table = frame_of(rows, "pair", "condition", "family", "margins", "edit", "tokens", "layer")
        self.rows = contrasts.groups(
            contrasts.complete(table, "pair").sort_values("pair", kind="stable")
        )
        self.families = list(self.rows["none"]["family"]) if self.rows else []
        self.of = {name: np.array(list(group["margins"])) for name, group in self.rows.items()}

    def fields(self, condition: str) -> Any:
        return self.rows[condition].iloc[0]

    def _clips(self, condition: str) -> tuple[Floats, Floats]:
        seen, unseen = np.hsplit(self.of[condition], 2)
        return seen, unseen

    def swap(self) -> Floats:
        """(pairs, cells): the margin on the seen clip, minus that on the unseen one."""
        return np.subtract(*self._clips("none"))

    def effect(self, condition: str) -> Floats:
        """(pairs, cells): D, the change toward "seen", over both directions of the patch."""
        return (self.swap() - np.subtract(*self._clips(condition))) / 2

    def mean(self, values: Floats) -> Estimate:
        return statistics.mean(values.tolist(), self.families)

    def contrasts(self, effect: Floats) -> dict[str, Estimate]:
        return {name: self.mean(contrast(effect, name)) for name in CONTRASTS}


def contrast(effect: Floats, name: str = "routing") -> Floats:
    return np.asarray(effect @ CONTRASTS[name] / len(CELLS))


def auroc(seen: Floats, unseen: Floats) -> float:
    return float(roc_auc_score([1] * len(seen) + [0] * len(unseen), np.append(seen, unseen)))


def summarise(margins: Margins, floor: float = ROUNDING) -> dict[str, Any]:
    """An effect counts as above 0 only if it is also above the noise `floor`."""
    swap, patch = margins.swap(), margins.effect("patch")
    drawn = [name for name in margins.of if margins.fields(name)["edit"] == "random"]
    randoms = [float(contrast(margins.effect(name)).mean()) for name in drawn]
    readings = np.array(list(margins.rows["none"]["readings"]))
    plain, right = margins.of["none"], (readings > 0) == [True, False]
    summary = {
        "pairs": len(swap),
        "decoding": statistics.rate(
            right.ravel().tolist(), np.repeat(margins.families, 2).tolist()
        ),
        "auroc": auroc(plain[:, 0], plain[:, len(CELLS)]),
        "yes": float((plain[:, :: len(CELLS)] > 0).mean()),
        "patch": margins.contrasts(patch),
        "swap": margins.contrasts(swap),
        "swap_by_cell": [margins.mean(column) for column in swap.T],
        "patch_by_cell": [margins.mean(column) for column in patch.T],
        "share": statistics.ratio(contrast(patch), contrast(swap), margins.families),
        "both_ways": margins.mean(contrast(patch - margins.effect("overshoot")) / 2),
        "random": randoms,
        "every_site": margins.mean(contrast(margins.effect("every site"))),
        "push": margins.mean(contrast(margins.effect("push"), "yes_bias")),
        "gap_shift": _gap_shift(margins),
    }
    if "whole difference" in margins.of:
        summary["whole_difference"] = margins.mean(contrast(margins.effect("whole difference")))
    summary["checks"] = checks = _checks(summary, max(floor, ROUNDING))
    return {"verdict": _verdict(checks), **summary}


def _gap_shift(margins: Margins) -> Estimate | None:
    """The paper's M: the TB-FB gap in accuracy at +alpha, minus that at -alpha."""
    if margins.of["add +"].shape[1] != 4:
        return None
    up, down = ((margins.of[n] > 0) == [True, False, False, False] for n in ("add +", "add -"))
    return margins.mean((up.astype(float) - down) @ np.array([0.5, 0.5, -0.5, -0.5]))


def above(estimate: Estimate | None, bound: float = ROUNDING) -> bool:
    return estimate is not None and statistics.direction(estimate, bound) > 0


def _below(estimate: Estimate, bound: float) -> bool:
    return statistics.direction(estimate, bound) < 0


def _checks(summary: Mapping[str, Any], floor: float) -> dict[str, bool]:
    routing: Estimate = summary["patch"]["routing"]
    cells: Sequence[Estimate] = summary["swap_by_cell"]
    kept = max(floor, KEPT_SHARE * (routing["value"] or 0.0))
    # A search can pair a direction that holds the belief, and is not read, with one that is read,
    # and never varies. The clips' whole difference at those sites then has no effect.
    learned = (
        {"natural": above(summary["whole_difference"], kept)}
        if "whole_difference" in summary
        else {}
    )
    return {
        **learned,
        "routing_above_zero": above(routing, floor),
        # A random subspace has no sign of its own, so it is given the better one.
        "beats_random": (routing["value"] or 0.0) > max(map(abs, summary["random"])),
        # A read-out that saturates answers a patch against its state more than one along it. That
        # alone gives a plan, or a Yes, an R above 0; the opposite shift cancels it.
        "holds_both_ways": above(summary["both_ways"], kept),
        "swap_above_zero": above(summary["swap"]["routing"], floor),
        "controls_move": all(above(summary[name], floor) for name in ("every_site", "push")),
        "small_share": _below(summary["share"], SMALL_SHARE),
        "decodable": above(summary["decoding"], 0.5),
        "swap_negligible": all(
            above(c, floor - NEGLIGIBLE) and _below(c, NEGLIGIBLE - floor) for c in cells
        ),
    }


def _verdict(checks: Mapping[str, bool]) -> str:
    needed = ["routing_above_zero", "beats_random", "holds_both_ways"]
    if all(
        checks[name] for name in needed + ["natural", "swap_above_zero"] * ("natural" in checks)
    ):
        return ROUTED
    if checks["decodable"] and checks["swap_negligible"]:
        return UNUSED
    if checks["swap_above_zero"] and checks["controls_move"] and checks["small_share"]:
        return ELSEWHERE
    return INCONCLUSIVE
