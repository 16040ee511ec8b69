"""Linear models on arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas, lapack
from scipy.special import expit

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Labels = NDArray[np.bool_]

_PENALTIES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
_FOLDS = 5
_SAMPLES_AT_ONCE = 2000
_FEATURES_AT_ONCE = 512
_ROUNDS = (16, 12, 12)  # steps between two looks at the curvature
_TOLERANCE = 1e-4  # of the length of the weights


def class_weights(labels: Labels) -> Floats:
    """Weights with a mean of 1, of which each class gets half."""
    share = labels.mean()
    return np.where(labels, 0.5 / share, 0.5 / (1 - share))


def balanced_accuracy(said: NDArray[np.bool_], labels: Labels) -> Floats:
    """`said` is (..., samples)."""
    return np.asarray(((said == labels) * class_weights(labels)).mean(axis=-1))


def logistic(x: Floats, labels: Labels) -> tuple[Floats, Floats]:
    """L2 logistic regression with C=1 and balanced classes, for many sites at once.

    `x` is (sites, samples, width). Returns weights (sites, width) and biases (sites,). A quick
    search in float32 settles most sites, and Newton's method in float64 takes the rest.
    """
    w = np.zeros((len(x), x.shape[2] + 1))
    left = np.arange(len(x))
    with np.errstate(all="ignore"):  # a search that overflows has not settled
        rough = np.ones((*x.shape[:2], w.shape[1]), np.float32)
        rough[..., :-1] = x
        for steps in _ROUNDS:
            w[left], settled = _descend(rough, labels, w[left].astype(np.float32), steps)
            if settled.all():
                return w[:, :-1], w[:, -1]
            if settled.any():
                left, rough = left[~settled], rough[~settled]
    w[left] = _newton(x[left], labels)
    return w[:, :-1], w[:, -1]


def _descend(x: Singles, labels: Labels, w: Singles, steps: int) -> tuple[Singles, Labels]:
    """Conjugate gradients from `w`, preconditioned by the curvature there; and which sites settled.

    The last column of `x` is all ones. A step costs a small share of a Newton step.
    """
    weight = class_weights(labels).astype(np.float32)
    penalty = np.append(np.ones(x.shape[2] - 1), 1e-10).astype(np.float32)
    logits = np.matvec(x, w)
    direction, before, progress = np.zeros_like(w), np.zeros_like(w), np.ones(len(w), np.float32)
    for step in range(steps + 1):
        p = 0.5 + 0.5 * np.tanh(0.5 * logits)
        curve = weight * p * (1 - p)
        slope = np.vecmat(weight * (p - labels), x) + penalty * w
        # The penalty alone curves the loss by 1, so the slope bounds the distance to the optimum.
        settled = np.vecdot(slope, slope) <= _TOLERANCE**2 * (w**2 @ penalty)
        if step == steps or settled.all():
            break
        if step == 0:
            roots = np.stack([_inverse_root(*site, penalty) for site in zip(x, curve, strict=True)])
        downhill = np.vecmat(np.matvec(roots, slope), roots)
        keep = np.maximum(np.vecdot(downhill, slope - before) / progress, 0)
        direction = downhill + keep[:, None] * direction
        before, progress = slope, np.vecdot(downhill, slope)
        along = np.matvec(x, direction)
        bend = np.vecdot(curve, along**2) + direction**2 @ penalty
        length = (np.vecdot(slope, direction) / bend)[:, None]
        w = np.where(settled[:, None], w, w - length * direction)
        logits = np.where(settled[:, None], logits, logits - length * along)
    return w, settled & np.isfinite(np.vecdot(w, w))


def _inverse_root(x: Singles, curve: Singles, penalty: Singles) -> Singles:
    """R, such that R.T @ R is the inverse of one site's Hessian."""
    scaled = x * np.sqrt(curve)[:, None]
    hessian = blas.ssyrk(1.0, scaled.T, lower=True)
    hessian.flat[:: len(hessian) + 1] += penalty
    factor, _ = lapack.spotrf(hessian, lower=True, overwrite_a=True)
    return np.asarray(lapack.strtri(factor, lower=True, overwrite_c=True)[0])


def _newton(x: Floats, labels: Labels) -> Floats:
    """Weights, with the bias last."""
    x = np.concatenate([x, np.ones((*x.shape[:2], 1))], axis=2)
    weight, sign = class_weights(labels), np.where(labels, 1.0, -1.0)
    penalty = np.append(np.ones(x.shape[2] - 1), 1e-10)
    w = np.zeros((len(x), x.shape[2]))

    def logits(w: Floats) -> Floats:
        return np.asarray((x @ w[..., None])[..., 0])

    def loss(w: Floats) -> Floats:
        return np.asarray(np.logaddexp(0, -sign * logits(w)) @ weight + 0.5 * w**2 @ penalty)

    for _ in range(100):
        p = expit(logits(w))
        slope = ((weight * (p - labels))[:, None] @ x)[:, 0] + penalty * w
        curve = (x * (weight * p * (1 - p))[..., None]).swapaxes(1, 2) @ x + np.diag(penalty)
        step = np.linalg.solve(curve, slope[..., None])[..., 0]
        if (slope * step).sum(axis=1).max() < 1e-9:
            break
        before = loss(w)
        for _ in range(30):
            if not (worse := loss(w - step) > before + 1e-9).any():
                break
            step[worse] /= 2
        w -= step
    return w


def mean_difference(x: Floats, labels: Labels) -> tuple[Floats, Floats]:
    """The line between the class means, cut halfway. Shapes are those of `logistic`."""
    true, false = x[:, labels].mean(axis=1), x[:, ~labels].mean(axis=1)
    return true - false, -((true - false) * (true + false) / 2).sum(axis=1)


def ridge(x: NDArray[Any], labels: Labels, families: NDArray[Any]) -> tuple[Floats, float]:
    """Ridge regression on standardised features; cross-validation by family picks the penalty.

    It is solved over samples, since there are far more features. With so few samples it gave fewer
    false alarms than logistic regression, which fits the nearest cases alone. That solution
    costs the cube of the samples, so very many are split by family and their fits are averaged.
    """
    index = np.unique(families, return_inverse=True)[1]
    count = min(-(-len(x) // _SAMPLES_AT_ONCE), (index.max() + 1) // _FOLDS)
    if count <= 1:
        return _ridge(x, labels, families)
    parts = (index % count == k for k in range(count))
    weights, biases = zip(*(_ridge(x[k], labels[k], families[k]) for k in parts), strict=True)
    return np.mean(weights, axis=0), float(np.mean(biases))


def _ridge(x: NDArray[Any], labels: Labels, families: NDArray[Any]) -> tuple[Floats, float]:
    blocks = [slice(k, k + _FEATURES_AT_ONCE) for k in range(0, x.shape[1], _FEATURES_AT_ONCE)]
    centre = x.mean(axis=0, dtype=np.float64)
    spread = np.concatenate([x[:, block].std(axis=0, dtype=np.float64) for block in blocks])
    varies = spread > 1e-6 * np.abs(centre)
    factor = np.where(varies, 1 / np.where(varies, spread, 1), 0) / np.sqrt(max(varies.sum(), 1))
    z = np.empty(x.shape, np.float32)
    for block in blocks:  # so that no float64 copy of the whole is made
        z[:, block] = (x[:, block] - centre[block]) * factor[block]
    kernel, target = (z @ z.T).astype(np.float64), labels - labels.mean()
    fold = np.unique(families, return_inverse=True)[1] % _FOLDS

    def dual(rows: Labels, penalty: float) -> Floats:
        system = kernel[np.ix_(rows, rows)] + penalty * np.eye(rows.sum())
        return np.linalg.solve(system, target[rows])

    def error(penalty: float) -> float:
        folds = [fold == k for k in np.unique(fold)]
        misses = [kernel[np.ix_(out, ~out)] @ dual(~out, penalty) - target[out] for out in folds]
        return float(np.square(np.concatenate(misses)).sum())

    weights = dual(fold >= 0, min(_PENALTIES, key=error)).astype(np.float32) @ z * factor
    return weights, float(labels.mean() - weights @ centre)
