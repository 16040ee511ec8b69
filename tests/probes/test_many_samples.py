import numpy as np

from probes import linear


def test_many_samples_are_fitted_in_groups_that_all_count(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(3, 2, (900, 12))
    labels, families = x[:, 0] - x[:, 1] + rng.normal(0, 2, 900) > 0, np.arange(900) // 3
    exact = np.linalg.lstsq(np.c_[x, np.ones(900)], labels.astype(float))[0]
    sizes, solve = [], np.linalg.solve
    monkeypatch.setattr(linear, "_SAMPLES_AT_ONCE", 150)
    monkeypatch.setattr(linear, "_FEATURES_AT_ONCE", 5)
    monkeypatch.setattr(np.linalg, "solve", lambda a, b: sizes.append(len(a)) or solve(a, b))
    weights, bias = linear.ridge(x, labels, families)
    assert max(sizes) == 150
    np.testing.assert_allclose(weights, exact[:-1], atol=0.015)
    assert abs((x @ weights + bias).mean() - labels.mean()) < 0.01
