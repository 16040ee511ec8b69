from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score

import probes
from probes import Activations, ProbeSet, linear
from relay_env import InputError
from relay_runs.arrays import save_arrays


def made(seed=0, size=1.0):
    """Site `a` carries the label along its first axis, `b` is noise and `flat` never changes."""
    rng = np.random.default_rng(seed)
    labels = rng.random(400) < 0.3
    values = {name: rng.normal(0, 1, (400, 6)) for name in ("a", "b", "c")}
    values["a"][:, 0] += 4 * labels
    values["flat"] = np.full((400, 3), 0.1)
    values = {name: (size * (one + 5)).astype(np.float32) for name, one in values.items()}
    return Activations(values, labels, np.arange(400) // 4, {"c": 1, "flat": 1})


def part(data, found, name):
    return data.take(np.isin(data.families, found.source["families"][name]))


@pytest.mark.parametrize("size", [0.01, 1.0, 300.0])
def test_logistic_fits_match_scikit_learn(size):
    data = made(size=size)
    x = np.stack([data.values[name] for name in "ab"], dtype=np.float64)
    for site, weights, bias in zip(x, *linear.logistic(x, data.labels), strict=True):
        peer = LogisticRegression(class_weight="balanced", solver="newton-cholesky", tol=1e-12)
        expected = peer.fit(site, data.labels).decision_function(site)
        np.testing.assert_allclose(site @ weights + bias, expected, atol=2e-3)


@pytest.mark.parametrize("method", ["logistic", "mean-difference"])
def test_the_planted_direction_is_found_and_scored_on_held_out_families(method):
    data = made()
    found = probes.fit(data, method=method)
    probe, fit, test = found["a"], part(data, found, "fit"), part(data, found, "test")
    assert found.top == ("a",)
    assert probe.direction[0] > 0.9
    assert np.linalg.norm(probe.direction) == pytest.approx(1)
    assert probe.scale == pytest.approx((fit.values["a"] @ probe.direction).std(), rel=1e-4)
    said = (test.values["a"] - probe.centre) @ probe.direction > probe.threshold
    assert probe.test == pytest.approx(balanced_accuracy_score(test.labels, said))
    assert min(probe.test, found.scores["reader"]) > 0.9
    assert found["b"].test < 0.65


def test_shuffled_labels_are_at_chance_on_average():
    scores = [probes.fit(made(seed), seed=seed).scores["shuffled_labels"] for seed in range(12)]
    assert np.mean(scores) == pytest.approx(0.5, abs=0.08)


def test_the_three_sets_share_no_family():
    sets = probes.fit(made()).source["families"]
    assert sorted(one for families in sets.values() for one in families) == list(range(100))
    assert [len(sets[name]) for name in ("fit", "selection", "test")] == pytest.approx(
        [56, 19, 25], abs=1
    )


def test_the_test_set_touches_no_direction_scale_or_choice():
    data = made()
    first = probes.fit(data, top=3)
    held_out = np.isin(data.families, first.source["families"]["test"])[:, None]
    noise = np.random.default_rng(1)
    values = {
        n: np.where(held_out, noise.normal(0, 50, v.shape), v).astype(np.float32)
        for n, v in data.values.items()
    }
    second = probes.fit(replace(data, values=values), top=3)
    assert first.top == second.top
    assert second["a"].test < 0.7 < first["a"].test
    np.testing.assert_array_equal(first.reader.weights, second.reader.weights)
    for site in data.values:
        np.testing.assert_array_equal(first[site].direction, second[site].direction)
        assert first[site].scale == second[site].scale


def test_a_constant_site_has_a_zero_direction_and_is_chosen_last():
    found = probes.fit(made(), top=4)
    assert not found["flat"].direction.any()
    assert (found["flat"].scale, found["flat"].test, found.top[-1]) == (
        0,
        pytest.approx(0.5),
        "flat",
    )


def test_scaling_makes_the_fit_blind_to_a_sites_size():
    large, small = (probes.fit(made(size=size))["a"] for size in (1.0, 1e-3))
    np.testing.assert_allclose(large.direction, small.direction, atol=1e-3)
    raw = probes.fit(made(size=1e-3), scale=False)["a"]
    assert not np.allclose(large.direction, raw.direction, atol=1e-2)


def test_the_reader_leaves_the_last_layers_free():
    assert probes.fit(made()).reader.sites == ("a", "b")


def test_bad_input_is_refused():
    data = made()
    with pytest.raises(InputError, match="needs both"):
        probes.fit(replace(data, labels=np.zeros(400, bool)))
    with pytest.raises(InputError, match="top"):
        probes.fit(data, top=5)
    with pytest.raises(InputError, match="finite"):
        replace(data, values={"a": np.full((400, 2), np.nan, np.float32)})


def test_files_round_trip(tmp_path):
    made().save(tmp_path / "recorded")
    found = probes.fit(Activations.load(tmp_path / "recorded"))
    found.save(tmp_path / "probes.safetensors")
    loaded, direct = ProbeSet.load(tmp_path), probes.fit(made())
    assert (loaded.top, loaded.scores, loaded.source) == (direct.top, direct.scores, direct.source)
    np.testing.assert_array_equal(
        loaded.reader.read(made().values), direct.reader.read(made().values)
    )
    for site, probe in direct.probes.items():
        np.testing.assert_equal(vars(loaded[site]), vars(probe))


def test_wrong_files_are_refused_with_the_cause(tmp_path):
    file = tmp_path / "probes.safetensors"
    with pytest.raises(InputError, match="no probe set file"):
        ProbeSet.load(tmp_path)
    probes.fit(made()).save(file)
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(InputError, match="cut short"):
        ProbeSet.load(file)
    save_file({"weight": np.zeros(3)}, file)
    with pytest.raises(InputError, match="not a relay-chain probe set"):
        ProbeSet.load(file)
    save_arrays(file, "probe set", 99, {}, {})
    with pytest.raises(InputError, match="upgrade"):
        ProbeSet.load(file)
    save_arrays(file, "probe set", 1, {}, {})
    with pytest.raises(InputError, match="damaged"):
        ProbeSet.load(file)
