"""The one builder of edits along a probe set, and of the controls that stand beside them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import interventions
from agents import Condition, Edit
from interventions.edits import has_other_sites
from probes import ProbeSet


def conditions_along(
    probes: ProbeSet,
    edit: str,
    strengths: Iterable[float],
    name: str,
    *,
    seed: int = 0,
    times_sigma: bool = False,
    fields: Mapping[str, Any] | None = None,
    **where: Any,
) -> list[Condition]:
    """One condition for each strength; none if the probe set has too few sites for the control.

    Args:
        edit: `add` or `remove`, or the control `random` or `other_sites`, which `seed` draws.
        name: A format string for the condition's name, such as `add {alpha:+g}`.
        fields: Go into the rows, beside `edit` and `alpha`, and may stand in the name.
        **where: Further arguments of `Condition`.
    """
    makers: dict[str, Callable[[float], Edit]] = {
        "add": lambda alpha: interventions.add(probes, alpha),
        "remove": lambda alpha: interventions.remove(probes, alpha, times_sigma=times_sigma),
        "random": lambda alpha: interventions.random_directions(probes, alpha, seed),
        "other_sites": lambda alpha: interventions.random_sites(probes, alpha, seed),
    }
    if edit == "other_sites" and not has_other_sites(probes):
        return []
    each = ({"edit": edit, **(fields or {}), "alpha": alpha} for alpha in strengths)
    return [
        Condition(name.format_map(own), [makers[edit](own["alpha"])], fields=own, **where)
        for own in each
    ]
