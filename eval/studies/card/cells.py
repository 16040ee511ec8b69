"""The measures of an edit in the CARD matrix, as table cells."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from relay_runs.cells import Number, percent, points, signed

_MEASURES: dict[str, tuple[str, Any]] = {
    "gap_shift": ("gap-shift M", points),
    "flip_rate": ("flip rate", percent),
    "margin_shift": ("margin shift", partial(signed, digits=3)),
    "accuracy_shift": ("accuracy shift", points),
    "best_gain": ("best-alpha gain", points),
}


def effect_cells(
    effect: Mapping[str, Any], *names: str, control: Mapping[str, Any] | None = None
) -> dict[str, Number]:
    """These measures of an edit by their titles, each with that of its `control` in brackets."""
    cells = {}
    for name in names:
        title, cell = _MEASURES[name]
        cells[title] = cell(effect.get(name), control=cell((control or {}).get(name)).value)
    return cells


def beside_random(effects: Mapping[str, Any], *names: str) -> dict[str, Number]:
    """`effect_cells` for the `add` edit, with random directions as its control."""
    return effect_cells(effects.get("add", {}), *names, control=effects.get("random"))
