"""How the CARD report writes its numbers."""

from collections.abc import Mapping, Sequence
from typing import Any

from eval.statistics import Estimate, percent, written


def number(value: float | None, form: str = ".2f") -> str:
    return "-" if value is None else format(value, form)


def share(value: float | None) -> str:
    return number(value, ".1%")


def points(estimate: Estimate | None) -> str:
    return written(estimate, "+.1f", 100)


def signature(cells: Sequence[float | None]) -> str:
    return "/".join("-" if one is None else f"{100 * one:.0f}" for one in cells)


def measure(name: str, estimate: Estimate) -> str:
    if name == "margin_shift":
        return written(estimate, "+.2f")
    return percent(estimate) if name == "flip_rate" else points(estimate)


def beside_null(effects: Mapping[str, Any], name: str) -> str:
    """The edit's figure with its interval, then that of random directions in brackets."""
    if "add" not in effects or effects["add"][name]["value"] is None:
        return "-"
    null = measure(name, Estimate(value=effects["random"][name]["value"], low=None, high=None, n=0))
    return f"{measure(name, effects['add'][name])} ({null})"
