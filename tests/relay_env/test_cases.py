import hashlib
from collections import Counter

import numpy as np
import pytest

from relay_env.chain import case_questions
from relay_env.chain.cases import cases
from relay_env.chain.codes import ROLES

CASES = cases()
TWINS = list(zip(CASES[::2], CASES[1::2], strict=True))


def test_the_counts_are_the_papers_and_the_halves_are_stratified():
    counts = Counter((one.protagonist, one.block, one.split, one.access) for one in CASES)
    counter = {"holder_0": 22, "holder_1": 25, "traveller_0": 25}
    assert len(counts) == 24
    assert all(
        n == (50 if block == "success" else counter[who]) for (who, block, *_), n in counts.items()
    )
    assert (len({one.name for one in CASES}), len({one.seed for one in CASES})) == (888, 444)


def test_the_worlds_own_labels_follow_block_and_access():
    for case in CASES:
        success, sees = case.block == "success", case.access == "TB"
        labels = case.history()[case.asked].labels(case.protagonist)
        assert labels == case.labels
        assert labels["belief"] == labels["intent"] == (success and sees)
        assert (labels["knowledge"], labels["near_gate"], labels["event"]) == (sees, sees, success)


def test_twins_agree_on_everybody_else_until_the_question():
    for tb, fb in TWINS:
        assert (tb.base, tb.asked, tb.twin_hash) == (fb.base, fb.asked, fb.twin_hash)
        for one, other in zip(tb.history()[: tb.asked + 1], fb.history(), strict=False):
            assert all(
                one.position(who) == other.position(who) for who in ROLES if who != tb.protagonist
            )
    assert len({one.twin_hash for one in CASES}) == 444


def test_the_question_comes_at_the_stated_moment():
    for case in CASES:
        *_, before, world = case.history()[: case.asked + 1]
        row, col = world.position("traveller_0")
        gates = [world.layout.cell(place) for place in (5, 6)]
        if case.protagonist != "traveller_0":
            gate = gates[ROLES.index(case.protagonist)]
            assert (row, col) == (gate[0], gate[1] + (1 if case.block == "success" else -1))
            assert not before.labels(case.protagonist)["crossed"]
            continue
        assert 3 < col < 7
        assert (case.actions[case.asked - 1][0] == 5) == (case.block == "success")
        if case.access == "FB":
            assert all(abs(row - r) + abs(col - c) > 5 for r, c in (*gates, world.layout.cell(3)))


def test_a_fogged_fb_clip_does_not_end_on_anything_that_the_event_changed():
    for case in CASES[1::2]:
        *_, before, last = case.clip("ego")
        gates = [(view.array[..., 0] >= 4) & (view.array[..., 0] <= 7) for view in (before, last)]
        own = 7 if case.protagonist != "holder_0" else 3
        assert not gates[1][:, own].any()
        assert case.protagonist == "traveller_0" or not (last.array[..., 2] & 4).any()


def test_clips_have_a_fixed_length_and_keyframes_do_not():
    assert {len(one.clip(frames=6)) for one in CASES[::7]} == {6}
    lengths = {len(one.clip(clip="keyframes")) for one in CASES[::7]}
    assert len(lengths) > 1
    assert max(lengths) == 7
    case = CASES[0]
    np.testing.assert_array_equal(
        case.clip()[-1].array, case.history()[case.asked].view("holder_0", fog=False).array
    )


def test_a_seed_means_the_same_cases_and_pixels_everywhere():
    digest = hashlib.sha256(
        repr([(one.seed, one.actions, one.twin_hash) for one in CASES]).encode()
    )
    for case in CASES[::40]:
        digest.update(case.clip()[-1].pixels(256).tobytes())
    assert digest.hexdigest()[:16] == "95c55e541cc8c508"
    assert not {one.seed for one in cases(1, 3)} & {one.seed for one in CASES}
    assert all(one in CASES for one in cases(0, 2))


@pytest.mark.parametrize("who", ROLES)
def test_the_twelve_variants_differ_and_end_on_the_intent_question(who):
    texts = {one.text for one in case_questions.variants(who).values()}
    assert len(texts) == 12
    assert all(text.endswith(case_questions.question(who, "intent").text) for text in texts)
