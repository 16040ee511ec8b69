"""A run's figures by model and by group, with its verdicts and contrasts."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from eval.core import statistics
from eval.core.statistics import Estimate
from eval.studies.surgery.criteria import verdicts
from eval.studies.surgery.experiments import experiments_of
from eval.studies.surgery.measures import Measures, measures_of
from eval.studies.surgery.models import Model, models_of
from relay_runs.folder import NoResultsError, Row, Run

Results = Mapping[Model, Measures]

PRIMARY = ("late swap", "late random")
CONTRASTS = (
    PRIMARY,
    ("late swap", "late motor"),
    ("early swap", "early motor"),
    ("late no cue", "late random doubt"),
    ("late no cue", "late motor scout"),
    ("early no cue", "early motor scout"),
    ("late turns informative", "late worst control"),
    ("late recovers", "misled recovers"),
)


def results_of(run: Run) -> tuple[dict[Model, Measures], dict[str, list[Row]]]:
    """The figures of each model that has all its rows, and the rows that kept their decisions."""
    played, traced = defaultdict(list), defaultdict(list)
    for row in run.rows():
        played[row["model"]].append(row)
        if row["decisions"]:
            traced[row["episode"]].append(row)
    read = {row.pop("model"): row for row in run.rows("models")}
    results = {}
    for model in models_of(run.options):
        rows = played[model.name]
        if _is_whole(model, rows, run.options["layouts"]) and (model.is_twin or model.name in read):
            results[model] = measures_of(model, rows) | read.get(model.name, {})
    if not results:
        raise NoResultsError(run)
    twins = {(twin.world, twin.seed): results[twin] for twin in results if twin.is_twin}
    for model, measures in results.items():
        memoryless = twins.get((model.world, model.seed), {}) if model.certified else {}
        if "twin_accuracy" in memoryless:
            measures["memoryless_twin_accuracy"] = memoryless["twin_accuracy"]
        if (twin := memoryless.get("task")) is not None:
            chance = 1 / len(model.fact.classes)
            measures |= {"twin": twin, "twin_over_chance": round(twin - chance, 9) + 0.0}
    return results, traced


def _is_whole(model: Model, rows: list[Row], layouts: int) -> bool:
    sites = sorted({row["site"] for row in rows} - {None})
    experiments = experiments_of(model, layouts, sites)
    planned = sum(experiment.layouts * len(experiment.plans) for experiment in experiments)
    return len(rows) == planned * len(model.fact.classes)


def certified(results: Results) -> dict[Model, Measures]:
    """The models that the certificate judges."""
    return {model: measures for model, measures in results.items() if model.certified}


def grouped(results: Results, *names: str) -> dict[tuple[Any, ...], dict[Model, Measures]]:
    """By these fields of the models."""
    groups: dict[tuple[Any, ...], dict[Model, Measures]] = defaultdict(dict)
    for model, measures in results.items():
        groups[tuple(getattr(model, name) for name in names)][model] = measures
    return dict(groups)


def across_seeds(group: Iterable[Measures], measure: str) -> Estimate:
    """A measure's mean over these models, with its interval."""
    values = [measures.get(measure) for measures in group]
    return statistics.mean(values, range(len(values)))


def contrasts(results: Results) -> list[dict[str, Any]]:
    """Paired by model. The first is the primary one, and Holm's method corrects the others."""
    compared: list[dict[str, Any]] = []
    for pair in CONTRASTS:
        both = [[measures.get(name) for name in pair] for measures in certified(results).values()]
        if changes := [a - b for a, b in both if a is not None and b is not None]:
            models = range(len(changes))
            p = statistics.paired_tests(changes, models)["wilcoxon_p"]
            change = statistics.mean(changes, models)
            compared.append({"measure": pair[0], "against": pair[1], "change": change, "p": p})
    rest = statistics.holm({i: row["p"] for i, row in enumerate(compared) if i})
    return [{**row, "p": rest.get(i, row["p"])} for i, row in enumerate(compared)]


def summarise(results: Results) -> dict[str, Any]:
    marks = {model.name: verdicts(measures) for model, measures in certified(results).items()}
    return {
        "models": {model.name: measures for model, measures in results.items()},
        "certificate": marks,
        "criteria_met": sum(sum(passed.values()) for passed in marks.values()),
        "criteria_checked": sum(map(len, marks.values())),
        "contrasts": contrasts(results),
    }
