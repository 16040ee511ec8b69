"""The figure of a belief over training: when it can be decoded, and when it is used."""

from collections.abc import Mapping, Sequence

from eval.report import charts
from eval.report.page import Page, Summary
from relay_runs.cells import number

_EMERGENCE = {
    "probe_accuracy": ("decodable: probe accuracy", 0.5),
    "answer_auroc": ("used: AUROC of the answer", 0.5),
    "clip_effect_T": ("used in all four cells: T (logits)", None),
}
"""What is logged at each checkpoint, with its title and what chance gives."""


def emergence(page: Page, curves: Mapping[str, Sequence[Summary]]) -> None:
    """From each named model's learning curve, if its checkpoints were probed."""
    logged = {
        (title, model, row["step"]): number(row[name], control=chance)
        for model, curve in curves.items()
        for row in curve
        for name, (title, chance) in _EMERGENCE.items()
        if name in row
    }
    note = (
        "At each kept checkpoint, on validation pairs. The probes are fitted anew under the belief "
        "question; the answer is that to the question of closed loop. The dashed line is chance."
    )
    if logged:
        title = "When the belief becomes decodable, and when used"
        page.figure("emergence", title, charts.curves(logged, "step"), note)
