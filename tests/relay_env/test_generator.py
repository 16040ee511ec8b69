from collections import Counter

import numpy as np
import pytest

import relay_env
from relay_env.chain.maps import read_map
from tests.relay_env.play import ROLES, expert, finish, outcome, reference_of, started, stiffness


@pytest.mark.parametrize("view_radius", [2, 3, 5, 7, 9])
@pytest.mark.parametrize("holder", [0, 1])
def test_twins_differ_only_in_the_lever_and_meet_their_definition(holder, view_radius):
    env, role = relay_env.parallel_env(view_radius=view_radius), ROLES[holder]
    for seed in range(40):
        rest = []
        for access in ("TB", "FB"):
            env.reset(seed=seed, options={"access": {role: access}})
            assert reference_of(env, view_radius=view_radius).access(holder) == access
            assert env.measures(role)["access"] == access
            rest.append((str(env.layout).replace("ab"[holder], "."), stiffness(env)))
        assert rest[0] == rest[1]


@pytest.mark.parametrize("view_radius", [1, 10, 30])
def test_where_a_radius_allows_no_twins_measures_give_the_true_access(view_radius):
    env = relay_env.parallel_env(view_radius=view_radius)
    for seed in range(20):
        env.reset(seed=seed)
        world = reference_of(env, view_radius=view_radius)
        for holder in (0, 1):
            assert env.measures(ROLES[holder])["access"] == (world.access(holder) or "partial")


@pytest.mark.parametrize(("view_radius", "count"), [(5, 300), (1, 30), (2, 30), (9, 30), (30, 30)])
def test_the_expert_solves_generated_layouts(view_radius, count):
    env = relay_env.parallel_env(view_radius=view_radius)
    for seed in range(count):
        env.reset(seed=seed)
        assert outcome(finish(env)) == "success"
        for role in ROLES[:2]:
            measures = env.measures(role)
            if measures["access"] != "partial":
                assert measures["delay"] == {"TB": 0, "FB": None}[measures["access"]]


def test_a_holder_that_never_releases_succeeds_later():
    def never(env):
        return {role: 0 if action == 5 else action for role, action in expert(env).items()}

    options = {"access": {"holder_0": "TB", "holder_1": "TB"}}
    prompt, late = (finish(started(options=options), policy) for policy in (expert, never))
    assert outcome(late) == "success" and len(late) > len(prompt)


def test_generated_layouts_are_valid_varied_maps():
    env, texts, kinds = started(), set(), Counter()
    for _ in range(200):
        env.reset()
        text = str(env.layout)
        assert str(read_map(text)) == text
        assert all(row[3] in "#A" and row[7] in "#B" for row in text.splitlines())
        assert (text.count("#"), env.layout.walls.shape) == (20, (11, 11))
        texts.add(text)
        kinds[tuple(env.measures(role)["access"] for role in ROLES[:2])] += 1
    assert len(texts) == 200
    assert len(kinds) == 4 and min(kinds.values()) > 30


def test_a_try_at_a_stiff_gate_fails_four_times_in_five():
    env, failures = relay_env.parallel_env(), []
    for seed in range(4000):
        env.reset(seed=seed)
        failures.append(stiffness(env))
    failures = np.array(failures)
    for tries in range(3):
        rate = (failures > tries).sum(axis=0) / (failures >= tries).sum(axis=0)
        assert rate == pytest.approx(0.8, abs=0.025)
    assert abs(np.corrcoef(failures.T)[0, 1]) < 0.05


def test_switching_stiffness_off_changes_nothing_else():
    stiff, loose = (started(seed=0, options={"stiff": flag}) for flag in (True, False))
    assert any(stiffness(stiff)) and not any(stiffness(loose))
    for _ in range(2):
        assert str(stiff.layout) == str(loose.layout)
        stiff.reset(), loose.reset()


@pytest.mark.parametrize(
    ("seed", "places", "stiff"),
    [
        (0, [8, 2, 3, 5, 10, 1, 9, 0, 8, 6, 9, 3, 6, 7, 3, 9], [3, 9]),
        (1, [4, 2, 8, 6, 5, 1, 10, 0, 1, 4, 1, 3, 8, 7, 4, 8], [0, 0]),
        (12345, [6, 2, 4, 6, 7, 2, 8, 2, 2, 6, 0, 3, 2, 7, 7, 8], [15, 0]),
        (9223372036854775807, [9, 0, 9, 5, 8, 0, 6, 0, 8, 6, 6, 3, 6, 7, 0, 8], [6, 1]),
    ],
)
def test_a_seed_means_one_layout_for_good(seed, places, stiff):
    """Stored rows and probe sets name layouts by seed."""
    env = started(seed=seed)
    assert (env.layout.places.ravel().tolist(), stiffness(env)) == (places, stiff)
