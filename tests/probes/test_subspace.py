from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import subspace_angles

import interventions
import probes
from probes import Activations, ProbeSet
from probes.classes import toward
from probes.subspace import Subspace
from relay_env import InputError
from relay_runs.arrays import load_arrays

CORNERS = np.array([[6, 0], [-6, 0], [0, 4]]) @ np.eye(8)[:2]


def three_classes():
    rng, labels = np.random.default_rng(0), np.arange(360) % 3
    noise = rng.normal(5, 0.4, (2, 360, 8)).astype(np.float32)
    values = {"noise": noise[0], "fact": noise[1] + CORNERS[labels], "flat": np.ones((360, 8))}
    return Activations(values, labels, np.arange(360) // 3, classes=("a", "b", "c"))


@pytest.mark.parametrize("method", ["logistic", "mean-difference"])
def test_a_planted_plane_is_found(method):
    data = three_classes()
    found = probes.fit(data, method=method)
    subspace = found["fact"].subspace
    assert found.top == ("fact",) and found["fact"].test == 1
    assert found["noise"].test < 0.5 and found["fact"].shuffled < 0.7
    assert subspace_angles(subspace.basis.T, np.eye(8)[:, :2]).max() < 0.1
    np.testing.assert_allclose(subspace.basis @ subspace.basis.T, np.eye(2), atol=1e-5)
    assert abs(subspace.basis[0, 0]) > 0.99
    np.testing.assert_allclose(subspace.means, CORNERS + 5, atol=0.2)
    assert not found["flat"].subspace.basis.any()
    assert np.abs(subspace.removed(CORNERS)).max() < 0.5


def test_the_test_families_touch_no_subspace():
    data, held = three_classes(), range(30)
    spoiled = data.values["fact"].copy()
    spoiled[:90] = 100
    one, other = (
        probes.fit(own, test_families=held)["fact"].subspace
        for own in (data, replace(data, values={**data.values, "fact": spoiled}))
    )
    np.testing.assert_equal(one, other)


def test_a_binary_subspace_is_the_probe_itself():
    data = three_classes()
    data = replace(data, labels=data.labels == 2, classes=())
    probe, z = probes.fit(data)["noise"], data.values["noise"]
    said = (z - probe.centre) @ probe.direction > probe.threshold
    np.testing.assert_array_equal(probe.subspace.probabilities(z)[:, 1] > 0.5, said)
    assert abs(probe.subspace.basis[0] @ probe.direction) == pytest.approx(1)


def test_scores_against_a_count_by_hand():
    decoder = Subspace.of_decoder(np.array([[0.0], [1.0]]), np.zeros(2), np.array([[-1.0], [1.0]]))
    logits = np.log([[19], [19], [19], [1 / 3], [1 / 3]])  # 95% sure of True; 75% of False
    scores = decoder.scores(logits, np.array([1, 1, 0, 0, 0]))
    error = (3 * (0.95 - 2 / 3) + 2 * 0.25) / 5
    assert scores == pytest.approx({"accuracy": 5 / 6, "auroc": 5 / 6, "calibration_error": error})


def test_only_the_nonlinear_probe_reads_an_exclusive_or():
    x = np.random.default_rng(0).choice([-1.0, 1.0], (400, 2))
    noisy = x + np.random.default_rng(1).normal(0, 0.2, x.shape)
    scores = probes.fit(
        Activations({"s": noisy}, x.prod(1) > 0, np.arange(400)), nonlinear=True
    ).scores
    assert scores["nonlinear"] > 0.97
    assert max(scores["best_site"], scores["nonlinear_shuffled"]) < 0.8


def test_files_keep_classes_and_only_then_need_the_newer_format(tmp_path):
    data = three_classes()
    data.save(tmp_path / "a")
    loaded = Activations.load(tmp_path / "a")
    assert loaded.classes == data.classes and loaded.labels.tolist() == data.labels.tolist()
    found = probes.fit(loaded)
    found.save(tmp_path / "p")
    np.testing.assert_equal(ProbeSet.load(tmp_path / "p")["fact"].subspace, found["fact"].subspace)
    with pytest.raises(InputError, match="upgrade"):
        load_arrays(tmp_path / "p", "probe set", 1)
    probes.fit(replace(data, labels=data.labels == 0, classes=())).save(tmp_path / "p")
    assert load_arrays(tmp_path / "p", "probe set", 1)[1]["top"] == ["fact"]


def test_unnamed_and_missing_classes_are_refused():
    with pytest.raises(InputError, match="booleans"):
        replace(three_classes(), classes=())
    with pytest.raises(InputError, match="0 d"):
        probes.fit(replace(three_classes(), classes=("a", "b", "c", "d")))


@pytest.mark.parametrize("target", range(3))
def test_an_edit_toward_a_named_class_makes_every_sample_decode_as_it(target):
    data = three_classes()
    fitted, values = probes.fit(data), data.values["fact"]
    with pytest.raises(InputError, match="say which to push toward"):
        interventions.add(fitted, 1)
    turned = toward(fitted, "abc"[target])
    pushed = values + interventions.add(turned, 5).shifts["fact"].numpy()
    assert (fitted["fact"].subspace.probabilities(pushed).argmax(1) == target).all()
    assert ((turned.reader.read(data.values) > 0.5) == (data.labels == target)).all()
