"""The quick search, and its fall-back, find scikit-learn's optimum."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from probes import linear


@pytest.mark.parametrize(("samples", "share"), [(20, 0.5), (300, 0.1)])
def test_hard_sites_beside_easy_ones_match_scikit_learn(samples, share):
    rng = np.random.default_rng(0)
    labels = np.arange(samples) < share * samples
    noise = rng.normal(size=(samples, 32))
    outlier = noise.copy()
    outlier[0] *= 200
    sites = {
        "no signal": noise,
        "separable": noise + 20 * labels[:, None],
        "steep spectrum": (noise + labels[:, None]) * np.logspace(1.5, -3, 32),
        "off centre": noise + 100,
        "one far sample": outlier,
    }
    weights, biases = linear.logistic(np.stack([*sites.values(), 0 * noise]), labels)
    peer = LogisticRegression(class_weight="balanced", solver="newton-cholesky", tol=1e-12)
    for (name, x), w, bias in zip(sites.items(), weights, biases, strict=False):
        peer.fit(x, labels)
        assert np.linalg.norm(w - peer.coef_[0]) < 2e-3 * np.linalg.norm(w), name
        np.testing.assert_allclose(x @ w + bias, peer.decision_function(x), rtol=1e-2, atol=5e-3)
    assert not weights[-1].any()


def test_a_site_does_not_depend_on_its_neighbours():
    x = np.random.default_rng(0).normal(size=(3, 60, 8)) * [[[1]], [[50]], [[0.01]]]
    labels = np.arange(60) % 3 == 0
    alone = np.concatenate([linear.logistic(one[None], labels)[0] for one in x])
    np.testing.assert_allclose(linear.logistic(x, labels)[0], alone, rtol=1e-4)
