"""From labelled activations to a ProbeSet, on three sets of families that never mix."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from probes import linear
from probes.activations import Activations
from probes.intervals import intervals, worth
from probes.linear import Floats, Labels, balanced_accuracy
from probes.nonlinear import nonlinear_accuracy
from probes.probe_set import Probe, ProbeSet, Reader
from probes.splitting import Split, split_families
from probes.subspace import Subspace, class_mean, fit_subspace
from relay_env.errors import require_choice, require_int

METHODS = {"logistic": linear.logistic, "mean-difference": linear.mean_difference}
TOP_SHARE = 0.07
READER_SHARE = 0.8  # of the layers; the rest are left for a bridge to write to
_SITES_AT_ONCE = 32


def fit(
    activations: Activations,
    *,
    seed: int = 42,
    top: int | None = None,
    method: str = "logistic",
    scale: bool = True,
    test_families: Collection[int] | None = None,
    nonlinear: bool = False,
) -> ProbeSet:
    """Fit a probe at every site, and score it on families and prompts that it has not seen.

    Args:
        activations: From `interventions.record`. With named classes each site gets a subspace.
        seed: Splits the families, and shuffles the labels of the control.
        top: How many sites to keep for steering; by default 7% of them.
        method: `logistic`, or `mean-difference` for the line between the class means.
        scale: Divide each site by one factor that brings its mean variance to 1. Without it, C=1
            underfits small models.
        test_families: Those to hold out; by default a quarter. The rest is split 75/25 into
            fitting and selecting sites.
        nonlinear: Also score a small network on the top sites.
    """
    require_choice("method", method, METHODS)
    sites, labels = list(activations.values), activations.labels
    usual = max(1, round(TOP_SHARE * len(sites)))
    count = usual if top is None else require_int("top", top, 1, len(sites))
    rng = np.random.default_rng(require_int("seed", seed, 0))
    split = split_families(activations, test_families, rng)
    shuffled = labels.copy()
    for part in (split.fit, split.selection):
        shuffled[part] = rng.permutation(labels[part])

    probes, rank, shuffled_rank = {}, {}, {}
    kind = _Classes if activations.classes else _Fitted
    for names, x in _blocks(activations):
        real, null = (kind(x, y, split, method, scale) for y in (labels, shuffled))
        for i, site in enumerate(names):
            probes[site] = Probe(
                real.direction[i].astype(np.float32),
                real.centre[i].astype(np.float32),
                activations.layers.get(site, 0),
                scale=float(real.sigma[i]),
                threshold=float(real.threshold[i]),
                selection=float(real.selection[i]),
                test=float(real.test[i]),
                shuffled=float(null.test[i]),
                subspace=real.subspace(i),
            )
            rank[site], shuffled_rank[site] = real.rank(i), null.rank(i)

    chosen = tuple(sorted(sites, key=rank.__getitem__)[:count])
    by_chance = sorted(sites, key=shuffled_rank.__getitem__)[:count]
    binary = activations
    if activations.classes:
        pixels = {
            name: array for name, array in activations.extras.items() if name.endswith("pixels")
        }
        binary = replace(activations, labels=labels == 0, classes=(), extras=pixels)
    reader = _reader(binary, split.train)
    scores: dict[str, Any] = {
        "best_site": probes[chosen[0]].test,
        "top_sites": float(np.mean([probes[site].test for site in chosen])),
        "all_sites": float(np.mean([probe.test for probe in probes.values()])),
        "shuffled_labels": float(np.mean([probes[site].shuffled for site in by_chance])),
        **_controls(binary, split, reader),
        "test_worth": worth(activations.take(split.test)),
        "test_repeats": split.repeats,
        "test_left_out": split.left_out,
    }
    if nonlinear:
        joined = np.hstack([activations.values[site] for site in chosen])
        for name, taught in (("nonlinear", labels), ("nonlinear_shuffled", shuffled)):
            scores[name] = nonlinear_accuracy(joined, taught, labels, split, seed)
    families = {
        name: np.unique(activations.families[part]).tolist() for name, part in split.parts.items()
    }
    source = {
        **activations.source,
        "method": method,
        "scaled": scale,
        "seed": seed,
        "families": families,
        **({"classes": list(activations.classes)} if activations.classes else {}),
    }
    fitted = ProbeSet({site: probes[site] for site in sites}, chosen, reader, scores, source)
    return replace(fitted, scores={**scores, "intervals": intervals(fitted)})


class _Fitted:
    """Probes for a block of sites, `x` being (sites, samples, width)."""

    def __init__(self, x: Floats, labels: Labels, split: Split, method: str, scale: bool) -> None:
        self.centre = x[:, split.fit].mean(axis=1)
        x = x - self.centre[:, None]
        spread = np.sqrt(np.square(x[:, split.fit]).mean(axis=(1, 2)))
        # Rounding alone moves a constant site by about this much.
        self.varies = spread > 1e-6 * np.abs(self.centre).max(axis=1)
        factor = _over(self.varies, spread) if scale else self.varies.astype(float)
        weights, bias = METHODS[method](x[:, split.fit] * factor[:, None, None], labels[split.fit])
        weights = weights * factor[:, None]
        length = np.linalg.norm(weights, axis=1)
        self._weights, self._bias = weights, bias
        sides = (split.fit & side for side in (~labels, labels))
        self._means = np.stack([side @ x / side.sum() for side in sides], axis=1)
        self.direction, self.threshold = _over(weights, length[:, None]), _over(-bias, length)
        along = (x @ self.direction[..., None])[..., 0]
        self.sigma = along[:, split.fit].std(axis=1)
        said = along > self.threshold[:, None]
        self.selection, self.test = (
            balanced_accuracy(said[:, part], labels[part]) for part in (split.selection, split.test)
        )
        true, false = (along[:, split.selection & side].mean(axis=1) for side in (labels, ~labels))
        self.gap = _over(true - false, along[:, split.selection].std(axis=1))

    def rank(self, i: int) -> tuple[bool, float, float]:
        """Lower is better. Accuracies often tie, and then the wider gap between classes wins."""
        return not self.varies[i], -round(self.selection[i], 9), -self.gap[i]

    def subspace(self, i: int) -> Subspace:
        weights, centre = np.outer((0, 1), self._weights[i]), self.centre[i]
        biases = np.array([0, self._bias[i]]) - weights @ centre
        return Subspace.of_decoder(weights, biases, self._means[i] + centre)


class _Classes:
    """As `_Fitted`, for labels that are indices of classes."""

    def __init__(
        self, x: Floats, labels: NDArray[Any], split: Split, method: str, scale: bool
    ) -> None:
        self._found = [fit_subspace(z[split.fit], labels[split.fit], method, scale) for z in x]
        self.centre = x[:, split.fit].mean(axis=1)
        self.direction = np.stack([subspace.basis[0] for subspace in self._found])
        self.sigma = (x[:, split.fit] @ self.direction[..., None])[..., 0].std(axis=1)
        self.threshold = np.zeros(len(x))
        chances = np.stack([probe.probabilities(x[i]) for i, probe in enumerate(self._found)])
        right = chances.argmax(2) == labels
        self.selection, self.test = (
            np.array([class_mean(site[part], labels[part]) for site in right])
            for part in (split.selection, split.test)
        )
        self._sure = chances[:, split.selection, labels[split.selection]].mean(axis=1)

    def rank(self, i: int) -> tuple[bool, float, float]:
        return not self.direction[i].any(), -round(self.selection[i], 9), -self._sure[i]

    def subspace(self, i: int) -> Subspace:
        return self._found[i]


def _over(top: NDArray[Any], bottom: Floats) -> Floats:
    """A quotient that is 0 where the divisor is."""
    return np.where(bottom > 0, top / np.where(bottom > 0, bottom, 1), 0.0)


def _blocks(activations: Activations) -> Iterator[tuple[list[str], Floats]]:
    by_width = defaultdict(list)
    for site, values in activations.values.items():
        by_width[values.shape[1]].append(site)
    for sites in by_width.values():
        for first in range(0, len(sites), _SITES_AT_ONCE):
            names = sites[first : first + _SITES_AT_ONCE]
            yield names, np.stack([activations.values[site] for site in names], dtype=np.float64)


def _reader(activations: Activations, train: Labels) -> Reader:
    layer = {site: activations.layers.get(site, 0) for site in activations.values}
    layers = sorted(set(layer.values()))
    deepest = layers[max(1, int(READER_SHARE * len(layers))) - 1]
    sites = tuple(site for site in layer if layer[site] <= deepest)
    x = np.hstack([activations.values[site][train] for site in sites])
    weights, bias = linear.ridge(x, activations.labels[train], activations.families[train])
    return Reader(sites, weights.astype(np.float32), bias)


def _controls(activations: Activations, split: Split, reader: Reader) -> dict[str, Any]:
    test, train = activations.take(split.test), split.train
    taught = activations.labels[train]
    readings = {"reader": reader.read(test.values)}
    frames = {}
    if (last := activations.extras.get("pixels")) is not None:
        pixels = np.hstack([last, activations.extras.get("earlier_pixels", last[:, :0])])
        frames["pixel_frames"] = pixels.shape[1] // last.shape[1]
        weights, bias = linear.ridge(pixels[train], taught, activations.families[train])
        readings["pixels"] = pixels[split.test] @ weights + bias
    scores: dict[str, Any] = {
        "majority_class": float((test.labels == (taught.mean() > 0.5)).mean()),
        "test_samples": len(test),
        "test_true": int(test.labels.sum()),
        **frames,
    }
    if (said := test.extras.get("said")) is not None:
        agreement = float(balanced_accuracy(said, test.labels))
        scores["wording_alone"] = max(agreement, 1 - agreement)
    for name, reading in readings.items():
        scores[name] = float(balanced_accuracy(reading > 0.5, test.labels))
        scores[f"{name}_auroc"] = float(roc_auc_score(test.labels, reading))
    if (margin := test.extras.get("margin")) is not None and np.isfinite(margin).all():
        scores["answer"] = float(balanced_accuracy(margin > 0, test.labels))
        scores["answer_auroc"] = float(roc_auc_score(test.labels, margin))
        scores["answer_yes"] = float((margin > 0).mean())
    return scores
