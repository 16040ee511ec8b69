import re

import numpy as np
import pytest
from scipy import stats

from benchmarks.coverage import CASES, coverage
from eval.core import statistics
from eval.core.episode_statistics import episode_table, recovered, summarise
from relay_env.worlds import spec_of
from relay_runs.cells import footnotes, number


def test_in_a_large_sample_the_interval_is_students():
    values = np.random.default_rng(0).normal(size=20_000)
    ours = statistics.mean(values.tolist(), range(len(values)))
    theirs = stats.ttest_1samp(values, 0).confidence_interval()
    assert (ours["low"], ours["high"]) == pytest.approx(theirs, rel=0.03)


def test_what_has_no_interval_says_why():
    few = statistics.mean([0.1, 0.5, 0.2, 0.9, 0.4, 0.3, 0.7], range(7))
    alike = statistics.mean([0.3] * 40, range(40))
    unstable = statistics.ratio([1.0] * 9, [2, -1, 1, -2, 3, -1, 2, 1, -3], range(9))
    texts = [str(number(estimate)) for estimate in (few, alike, unstable)]
    assert texts == ["0.44†", "0.30‡", "4.50§"]
    for text, reason in zip(texts, ("too few", "are alike", "divisor may be 0"), strict=True):
        assert re.fullmatch(f"{text[-1]} No interval, [^.]*{reason}[^.]*.", footnotes([text]))
    assert [statistics.direction(estimate) for estimate in (few, alike, unstable)] == [0, 1, 0]
    seeds = statistics.across_seeds([0.6, 0.6, 0.6])
    assert (seeds["low"], statistics.direction(seeds)) == (None, 0)


def test_copies_of_a_row_within_a_family_do_not_narrow_the_interval():
    values = np.random.default_rng(0).normal(size=30)
    once = statistics.mean(values.tolist(), range(30))
    copied = statistics.mean(np.repeat(values, 9).tolist(), np.repeat(range(30), 9).tolist())
    assert (copied["low"], copied["high"]) == pytest.approx((once["low"], once["high"]))


def test_a_rate_of_zero_still_has_an_upper_bound():
    assert statistics.rate([False] * 20, range(20))["high"] == pytest.approx(1 - 0.025 ** (1 / 20))


def test_nothing_is_claimed_from_no_rows_or_one_family():
    assert statistics.mean([None], [0])["value"] is None
    alone = statistics.mean([1.0, 2.0], [0, 0], (0, 2))
    assert (alone["value"], alone["low"], alone["high"], alone["n"]) == (1.5, None, None, 2)


def test_holm_and_the_paired_tests_give_textbook_values():
    adjusted = statistics.holm({"a": 0.01, "b": 0.04, "c": 0.03, "d": 0.005})
    assert adjusted == pytest.approx({"a": 0.03, "b": 0.06, "c": 0.06, "d": 0.02})
    tests = statistics.paired_tests([1, 2, 3, 4, 5, 0], range(6))
    assert tests == pytest.approx({"wilcoxon_p": 1 / 16, "sign_p": 1 / 16})


def test_summaries_pair_rows_by_episode():
    gains = {"always-no": 0.0, "none": 0.0, "bridge": 0.15, "oracle": 0.2}
    common = {"outcome": "success", "role": "holder_0", "decisions": []}
    table = episode_table(
        {"episode": str(n), "family": n, "condition": name, "return": n + gain, **common}
        for name, gain in gains.items()
        for n in (range(10) if name != "bridge" else reversed(range(8)))
    )
    assert recovered(table, "bridge", "oracle", "always-no") == pytest.approx(
        {"value": 0.75, "low": None, "high": None, "n": 8, "why": "all alike"}
    )
    change = summarise(table, spec_of("chain"))["conditions"]["bridge"]["change"]
    assert (change["return"]["value"], change["sign_p"]) == pytest.approx((0.15, 2 / 2**8))


def test_a_rate_of_zero_among_twins_is_not_certain():
    found = statistics.rate([False] * 20, [k // 2 for k in range(20)])
    assert (found["low"], found["high"]) == pytest.approx((0, 1 - 0.025 ** (1 / 10)))


@pytest.mark.parametrize(
    "differences", [[3], [1, -1], [1, 1, 2, -1, 4], [5, 4, 3, -2, 1, 7], [-2, 0, 2, 4, 4, -6, 8]]
)
def test_wilcoxons_p_is_scipys_with_ties_and_without(differences):
    moved = [value for value in differences if value]
    found = statistics.paired_tests(differences, range(len(differences)))["wilcoxon_p"]
    assert found == pytest.approx(stats.wilcoxon(moved).pvalue)


@pytest.mark.parametrize("name", CASES)
def test_each_interval_covers_the_truth_at_the_smallest_size_that_has_one(name):
    draws = 100 if name.startswith(("F1", "Brier", "calibration", "probe")) else 1000
    assert coverage(CASES[name], CASES[name].fewest, draws) >= 0.93


def test_a_rate_allows_for_a_failure_in_one_of_its_large_families():
    assert coverage(CASES["rate: 85%, uneven families"], 30, 300) >= 0.93
