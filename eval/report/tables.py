"""From a summary's figures to the lines of a table."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any

from eval.report.words import significant
from relay_env import Measure, WorldSpec
from relay_runs.cells import Number, number, percent, points, signed
from relay_runs.report import Line

p_value = partial(number, form=".2g")
_FEWEST_SAMPLES = 6  # with fewer, no paired test can give a p under 0.05
_MEASURES: dict[str, tuple[str, Callable[..., Number]]] = {
    "return": ("return", number),
    "auroc": ("AUROC", number),
    "margin_auroc": ("AUROC", number),
    "kl": ("KL (nats)", partial(number, form=".3f")),
    "answer_mass": ("probability on the answers", partial(percent, digits=1)),
    "margin_shift": ("margin shift", partial(signed, digits=3)),
    "gap": ("TB-FB gap", points),
    "gap_shift": ("gap-shift M", points),
    "accuracy_shift": ("accuracy shift", points),
    "best_gain": ("best-alpha gain", points),
    "largest_change": ("largest accuracy change (points)", points),
    "cochran_q": ("Cochran's Q", partial(number, form=".1f")),
    "cochran_p": ("p", p_value),
    "wilcoxon_p": ("Wilcoxon p", p_value),
    "sign_p": ("Sign p", p_value),
    "tocs": ("TOCS", percent),
    "margin_gap": ("margin gap", signed),
    "fes": ("FES", number),
    **{score: (score.upper(), signed) for score in ("sss", "tas", "gas")},
    **dict.fromkeys(("participant_bias", "subject_bias"), ("positional bias", signed)),
}
"""The title and the format of a figure, wherever it is shown. Any other figure is a share."""


def cells(
    figures: Mapping[str, Any], *names: str, control: Mapping[str, Any] | None = None, **titles: str
) -> Line:
    """Some of the `figures` as cells, by column. Counts and texts stay as they are.

    Args:
        names: Figures to show under their usual titles.
        control: The same figures under a control. Each stands in brackets beside its own.
        titles: Further figures, each with its title.
    """
    line: Line = {}
    for name in (*names, *titles):
        title, cell = _MEASURES.get(name, (name.replace("_", " "), percent))
        if not isinstance(figure := figures.get(name), str | int):
            figure = cell(figure, control=cell((control or {}).get(name)).value)
        line[titles.get(name) or title] = figure
    return line


def measure_cell(figure: Any, measure: Measure, count: int | None = None) -> Number:
    """An estimate in the form that its measure declares. An n other than `count` is shown."""
    shows_n = bool(figure) and count not in (None, figure["n"])
    if measure.form:
        return number(figure, measure.form, shows_n=shows_n)
    return percent(figure, shows_n=shows_n)


def measure_cells(figures: Mapping[str, Any], world: WorldSpec, count: int) -> Line:
    """The return, the world's measures and any other rates. An n other than `count` is shown."""
    first = {"twin_accuracy": Measure("twin accuracy")} if "twin_accuracy" in figures else {}
    measures = {**first, "return": Measure("return", form=".2f"), **world.measures}
    measures |= {name: Measure(name.replace("_", " ")) for name in figures if name not in measures}
    return {m.title: measure_cell(figures.get(name), m, count) for name, m in measures.items()}


def beside_random(effects: Mapping[str, Any], *names: str) -> Line:
    """The `cells` of the edit `add`, with those of the control `random` in brackets."""
    return cells(effects.get("add", {}), *names, control=effects.get("random"))


def spread(samples: Iterable[float | None], cell: Callable[..., Number] = number) -> Number:
    """The mean of those samples that have a value. A chart marks each of them."""
    values = [sample for sample in samples if sample is not None]
    return cell(fmean(values) if values else None, samples=values)


def leaves(tree: Mapping[Any, Any], depth: int) -> dict[tuple[Any, ...], Any]:
    """What lies `depth` levels down in nested mappings, by the keys that lead there."""
    flat: dict[tuple[Any, ...], Any] = {(): tree}
    for _ in range(depth):
        flat = {(*keys, key): leaf for keys, node in flat.items() for key, leaf in node.items()}
    return flat


def estimates(tree: Mapping[Any, Any], by: Sequence[str], *names: str, **titles: str) -> list[Line]:
    """A line for each group, with its `cells`, or with all its figures if none is named.

    `tree` has a level of keys for each column in `by`, and below those each group's figures.
    """
    return [
        dict(zip(by, keys, strict=True))
        | cells(figures, *(names if names or titles else figures), control=None, **titles)
        for keys, figures in leaves(tree, len(by)).items()
    ]


def pivoted(table: Mapping[tuple[Any, ...], Any], *by: str) -> list[Line]:
    """Lines from cells whose keys are a value for each column in `by`, and then their column."""
    lines: dict[tuple[Any, ...], Line] = defaultdict(dict)
    for key, cell in table.items():
        lines[key[:-1]][key[-1]] = cell
    return [dict(zip(by, names, strict=True)) | line for names, line in lines.items()]


def tested(change: Mapping[str, Any], p: float) -> Line:
    """The p-value of a paired `change`, and what it shows in words."""
    if change["n"] < _FEWEST_SAMPLES:
        return {"p": None, "what that shows": "too few to test"}
    reading = ("no change shown", "a rise", "a fall")[significant(change, p)]
    return {"p": p_value(p), "what that shows": reading}


def contrast_lines(
    contrasts: Iterable[Mapping[str, Any]], cell: Callable[..., Number] = signed
) -> list[Line]:
    """Each contrast has a `change`, shown by `cell`, its `p`, and texts that name its two sides."""
    return [
        {**contrast, "change": cell(contrast["change"])} | tested(contrast["change"], contrast["p"])
        for contrast in contrasts
    ]
