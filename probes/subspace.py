"""The subspace in which a site holds a fact of two or more classes, and its linear decoder."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from probes.linear import Floats

_BINS = 10


class Subspace(NamedTuple):
    """`basis` is (classes - 1, width), and `means` and `weights` are (classes, width).

    The basis is orthonormal, with the direction along which the classes differ most first. Rows
    that the site has no use for are zero. False and True are the classes 0 and 1. A learned
    subspace may have any number of rows.
    """

    basis: NDArray[np.float32]
    means: NDArray[np.float32]
    weights: NDArray[np.float32]
    biases: NDArray[np.float32]

    @classmethod
    def of_decoder(cls, weights: Floats, biases: Floats, means: Floats) -> "Subspace":
        _, sizes, rows = np.linalg.svd(weights - weights.mean(axis=0), full_matrices=False)
        rows = rows[: len(weights) - 1][sizes[: len(weights) - 1] > 1e-6 * sizes[0]]
        basis = np.zeros((len(weights) - 1, weights.shape[1]))
        if len(rows):
            basis[: len(rows)] = np.linalg.svd((means - means.mean(axis=0)) @ rows.T)[2] @ rows
        basis *= np.where(basis @ (means[-1] - means[0]) < 0, -1, 1)[:, None]
        return cls(*(one.astype(np.float32) for one in (basis, means, weights, biases)))

    @classmethod
    def of_basis(cls, basis: NDArray[Any], means: NDArray[Any]) -> "Subspace":
        """A given basis. It decodes by the nearest class mean inside it."""
        centre = means.mean(axis=0, dtype=np.float64)
        inside = (means - centre) @ basis.T
        weights = inside @ basis
        biases = -np.square(inside).sum(axis=1) / 2 - weights @ centre
        return cls(*(part.astype(np.float32) for part in (basis, means, weights, biases)))

    def probabilities(self, values: NDArray[Any]) -> Floats:
        """(samples, classes), from (samples, width)."""
        return np.asarray(softmax(values.astype(np.float64) @ self.weights.T + self.biases, axis=1))

    def removed(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        return values - values @ self.basis.T @ self.basis

    def scores(self, values: NDArray[Any], labels: NDArray[Any]) -> dict[str, float]:
        """Balanced accuracy, the mean AUROC of each class against the rest, and calibration."""
        chances = self.probabilities(values)
        right, sure = chances.argmax(axis=1) == labels, chances.max(axis=1)
        bins = np.minimum(sure * _BINS, _BINS - 1).astype(int)
        from sklearn.metrics import roc_auc_score  # loading a probe set does without it

        each = [roc_auc_score(labels == k, chances[:, k]) for k in range(len(self.means))]
        return {
            "accuracy": class_mean(right, labels),
            "auroc": float(np.mean(each)),
            "calibration_error": float(np.abs(np.bincount(bins, right - sure)).sum() / len(labels)),
        }


def class_mean(right: NDArray[np.bool_], labels: NDArray[Any]) -> float:
    """A share in which all classes weigh equally."""
    return float(np.mean([right[labels == k].mean() for k in np.unique(labels)]))


def fit_subspace(values: NDArray[Any], labels: NDArray[Any], method: str, scale: bool) -> Subspace:
    """Multinomial logistic regression with C=1 and balanced classes, or the nearest class mean."""
    centre = values.mean(axis=0, dtype=np.float64)
    x = values - centre
    means = np.stack([x[labels == k].mean(axis=0) for k in np.unique(labels)])
    spread = float(np.sqrt(np.square(x).mean()))
    if spread <= 1e-6 * np.abs(centre).max():
        return Subspace.of_decoder(0 * means, np.zeros(len(means)), means + centre)
    factor = 1 / spread if scale else 1.0
    if method == "logistic":
        from sklearn.linear_model import LogisticRegression

        model = LogisticRegression(class_weight="balanced", max_iter=1000).fit(x * factor, labels)
        weights, biases = model.coef_ * factor, model.intercept_
        if len(means) == 2:
            weights, biases = np.vstack([0 * weights, weights]), np.append(0, biases)
    else:
        weights = means * factor**2
        biases = -(weights * means).sum(axis=1) / 2
    return Subspace.of_decoder(weights, biases - weights @ centre, means + centre)
