"""The question that a run of episodes asks, and its answer."""

from collections.abc import Mapping
from typing import Any

from eval.report.caveats import direction, listed
from relay_env import WorldSpec
from relay_runs.cells import number, signed

Figures = Mapping[str, Any]


def endings(figures: Figures) -> str:
    counts = (f"{end.replace('_', ' ')} ({n:,})" for end, n in figures["outcomes"].items())
    return f"The episodes ended in {', '.join(counts)}."


def opening(
    who: str, summary: Figures, world: WorldSpec, role: str | None = None
) -> tuple[str, str]:
    """`who` is the agent in its `role`, by default the world's first."""
    conditions = summary["conditions"]
    if "none" in conditions and not conditions["none"]["all"]["return"]["n"]:
        return f"How well does {who} play?", "This run cannot tell: no episode had all its answers."
    scripted = world.beside(world.role(role))
    tried = {n: own for n, own in conditions.items() if n != "none" and n not in scripted}
    if not tried or "none" not in conditions:
        name = "none" if "none" in conditions else next(iter(conditions))
        others = [f"{_return(own)} for {n}" for n, own in conditions.items() if n != name]
        beside = " and ".join(filter(None, [", ".join(others[:-1]), *others[-1:]]))
        answer = (
            f"Its mean return is {_return(conditions[name])}{f', against {beside}' * bool(beside)}."
        )
        if len(groups := [g for g in world.groups if g != "all" and g in conditions[name]]) > 1:
            each = (f"{group} {number(conditions[name][group]['return'])}" for group in groups)
            answer += f" By {world.group_by}: {', '.join(each)}."
        return f"How well does {who} play?", f"{answer} {endings(conditions[name])}"
    if "primary" in summary:
        return f"Does steering {who} along its probes change how well it plays?", _steered(summary)
    return f"Do these conditions change how well {who} plays?", _changed(tried, conditions["none"])


def _return(figures: Figures) -> str:
    return str(number(figures["all"]["return"]))


def _steered(summary: Figures) -> str:
    primary, conditions = summary["primary"], summary["conditions"]
    if not conditions[primary["condition"]]["edited_steps"]:
        return "This run cannot tell, as the edit never applied."
    moved = direction(primary["return"]) and primary["wilcoxon_p"] < 0.05
    answer = (
        f"{'Yes' if moved else 'No change was shown'}: from '{primary['against']}' to "
        f"'{primary['condition']}' the return changes by {signed(primary['return'])} "
        f"(p = {primary['wilcoxon_p']:.2g})."
    )
    offset = summary.get("primary_offset")
    if moved and offset and direction(offset["return"]) == direction(primary["return"]):
        answer += f" But a mere 'offset' gives {signed(offset['return'])}, with no belief."
    if conditions.get("bridge", {}).get("edited_steps"):
        answer += (
            " A bridge from the probe to the answer gives a return of "
            f"{_return(conditions['bridge'])}, against {_return(conditions['none'])} with no edit."
        )
    return answer


def _changed(tried: Mapping[str, Figures], plain: Figures) -> str:
    changes = {n: own["change"] for n, own in tried.items() if own["change"]["holm_p"] < 0.05}
    if not changes:
        return (
            f"No change was shown. With no edit the return is {_return(plain)}, and under "
            f"{listed(list(tried))} it differs by no more than chance could explain."
        )
    largest = max(changes, key=lambda name: abs(changes[name]["return"]["value"]))
    return (
        f"Yes, {len(changes)} of the {len(tried)} do. With no edit the return is {_return(plain)}, "
        f"and '{largest}' changes it most, by {signed(changes[largest]['return'])}."
    )
