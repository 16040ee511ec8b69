"""A small network as a probe. It finds what no direction can, and so gives none to steer along."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from probes.splitting import Split
from probes.subspace import class_mean

HIDDEN = 32


def nonlinear_accuracy(
    values: NDArray[Any], taught: NDArray[Any], labels: NDArray[Any], split: Split, seed: int
) -> float:
    """The balanced accuracy on the test's `labels`, after learning `taught` on the fitting set."""
    x = values - values[split.fit].mean(axis=0, dtype=np.float64)
    x /= np.sqrt(np.square(x[split.fit]).mean()) or 1
    lessons = taught[split.fit].astype(int)
    network = MLPClassifier((HIDDEN,), solver="lbfgs", alpha=1.0, random_state=seed % 2**32)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        weights = len(lessons) / (np.bincount(lessons) * len(set(lessons)))
        network.fit(x[split.fit], lessons, sample_weight=weights[lessons])
    return class_mean(network.predict(x[split.test]) == labels[split.test], labels[split.test])
