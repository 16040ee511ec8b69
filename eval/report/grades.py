"""For a world whose groups are rising steps on the same families: does each step help?"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import pandas as pd

from eval.core import contrasts, statistics
from relay_runs.cells import Cell, number, percent
from relay_runs.report import Table


def _figures(rows: pd.DataFrame, by: str, steps: Sequence[str]) -> dict[str, Any]:
    """A family passes a step if all its episodes there succeed. Only whole families count."""
    cells = contrasts.answered(rows).groupby(["family", by])["success"]
    sizes = cells.size().unstack()
    passed = (
        cells.all().unstack()[sizes == sizes.max()].reindex(columns=[*steps]).dropna().astype(int)
    )
    families = list(passed.index)
    mcnemar = {
        f"{low} to {high}": statistics.mcnemar(passed[low], passed[high])
        for low, high in pairwise(steps)
    }
    return {
        "passed": {step: statistics.rate(list(passed[step]), families) for step in steps},
        **statistics.cochran(passed.to_numpy()),
        "mcnemar_holm_p": statistics.holm(mcnemar),
    }


def grades(
    table: pd.DataFrame, by: str, steps: Sequence[str]
) -> tuple[dict[str, Any], list[Table]]:
    """Each condition's figures, and their tables. The column `by` names a row's step."""
    found = {name: _figures(rows, by, steps) for name, rows in contrasts.groups(table).items()}
    shares: list[dict[str, Cell]] = []
    tests: list[dict[str, Cell]] = []
    for condition, own in found.items():
        about = {"condition": condition, "families": own["passed"][steps[0]]["n"]}
        shares.append(about | {step: percent(share) for step, share in own["passed"].items()})
        tests.append(
            about
            | {"Cochran's Q": number(own["cochran_q"], ".1f"), "p": number(own["cochran_p"], ".2g")}
            | {f"p, {step}": number(p, ".2g") for step, p in own["mcnemar_holm_p"].items()}
        )
    share_note = "A family passes a step if all its episodes there succeed. With 95% intervals."
    test_note = (
        "Cochran's Q asks whether the steps differ at all in the families that pass them. Each "
        "later p is an exact McNemar test of one step against the next, corrected by Holm."
    )
    return found, [
        Table.of("Families that pass each step", shares, share_note, headline=True),
        Table.of("Do the steps differ?", tests, test_note, headline=True),
    ]
