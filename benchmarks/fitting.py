"""Fitting a probe at every head of a 7B model, beside a loop over scikit-learn."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.timing import Figure, race, require_same
from probes import linear

HEADS, WIDTH = 28, 128
SAMPLES = 500  # as many as fit one of CARD's probes
SOLVERS = {"lbfgs": "its default solver", "newton-cholesky": "newton-cholesky"}


def figures(layers: int) -> Iterator[Figure]:
    labels = np.arange(SAMPLES) % 2 == 0
    found: dict[str, list[Any]] = {name: [] for name in ("ours", *SOLVERS)}

    def ours(x: linear.Floats) -> float:
        found["ours"] += list(linear.logistic(x, labels)[0])
        return 1 / layers

    def loop(solver: str, x: linear.Floats) -> float:
        model = LogisticRegression(class_weight="balanced", solver=solver, max_iter=1000)
        found[solver] += [model.fit(head, labels).coef_[0] for head in x]
        return 1 / layers

    contestants = {"ours": ours, **{solver: partial(loop, solver) for solver in SOLVERS}}
    costs = race(contestants, (_layer(seed, labels) for seed in range(layers)))
    unit = {name: w / np.linalg.norm(w, axis=1, keepdims=True) for name, w in found.items()}
    for solver, name in SOLVERS.items():
        cosine = np.vecdot(unit["ours"], unit[solver]).min()
        require_same(f"our directions and those of {solver}", 1 - cosine, 1e-2)
        yield Figure(
            f"probes at {layers} x {HEADS} x {WIDTH}",
            f"scikit-learn, {name}",
            costs["ours"],
            costs[solver],
            5,
            note=f"least cosine between the directions: {cosine:.5f}",
        )


def _layer(seed: int, labels: linear.Labels) -> linear.Floats:
    """Heads as `probes.fit` hands them on: centred and scaled.

    Each has a spectrum between flat and steep, and a label between absent and plain.
    """
    rng = np.random.default_rng(seed)
    spectrum = np.arange(1, WIDTH + 1) ** -rng.uniform(0, 1, (HEADS, 1, 1))
    signal = rng.normal(size=(HEADS, 1, WIDTH)) * rng.uniform(0, 0.4, (HEADS, 1, 1))
    x = (rng.normal(size=(HEADS, SAMPLES, WIDTH)) + labels[:, None] * signal) * spectrum
    x -= x.mean(axis=1, keepdims=True)
    return np.asarray(x / x.std(axis=(1, 2), keepdims=True))
