import random
from collections import Counter

import numpy as np
import pytest

import relay_env
from relay_env import BatchEnv, InputError
from tests.relay_env.play import KEYS, MAP, ROLES, noisy

LABELS = ("crossed", "saw_crossing", "knows")


def assert_same(views, labels, index, observations, infos):
    assert np.array_equal(views[index], [observations[role] for role in ROLES])
    for label in LABELS:
        assert labels[label][index].tolist() == [infos[role][label] for role in ROLES]


@pytest.mark.parametrize(
    "arguments",
    [{"max_cycles": 45}, {"layout": MAP, "view_radius": 3, "grace": 4, "max_cycles": 13}],
    ids=["generated", "map"],
)
def test_a_batch_equals_single_envs_across_resets(arguments):
    rng, outcomes = random.Random(0), Counter()
    batch = BatchEnv(8, **arguments)
    singles = [relay_env.parallel_env(**arguments) for _ in range(8)]
    views, info = batch.reset(seed=40)
    for index, env in enumerate(singles):
        assert_same(views, info, index, *env.reset(seed=40 + index))
    for _ in range(300):
        joint = [noisy(env, rng, 0.15) for env in singles]
        views, rewards, terminated, truncated, info = batch.step([list(a.values()) for a in joint])
        ended = 0
        for index, env in enumerate(singles):
            observations, *numbers, infos = env.step(joint[index])
            own = [rewards[index], terminated[index], truncated[index]]
            assert own == [each["holder_0"] for each in numbers]
            assert info["outcome"][index] == infos["holder_0"].get("outcome", "")
            if not env.agents:
                assert_same(info["final_obs"], info["final_info"], ended, observations, infos)
                ended += 1
                outcomes[infos["holder_0"]["outcome"]] += 1
                observations, infos = env.reset()
            assert_same(views, info, index, observations, infos)
        assert len(info["final_obs"]) == ended
    assert set(outcomes) == {"success", "timeout", "early_release", "closed_gate"}


def test_a_success_on_the_last_step_is_no_time_out():
    batch = BatchEnv(2, MAP, max_cycles=10)
    first, _ = batch.reset()
    for keys in zip("r...x.....", "r.......x.", "r" * 10, strict=True):
        views, rewards, terminated, truncated, info = batch.step(
            [[KEYS.index(key) for key in keys], [0, 0, 0]]
        )
    assert (terminated.tolist(), truncated.tolist()) == ([True, False], [False, True])
    assert (rewards.tolist(), info["outcome"].tolist()) == ([0.99, -0.01], ["success", "timeout"])
    assert info["final_obs"][:, 2, 1, 10, 2].tolist() == [4, 0]  # the traveller on the goal
    assert np.array_equal(views, first)


def test_a_step_leaves_earlier_observations_alone():
    batch = BatchEnv(2, MAP)
    kept, _ = batch.reset()
    before = kept.copy()
    moved = batch.step(np.full((2, 3), 2, np.uint8))[0]
    assert np.array_equal(kept, before) and not np.array_equal(moved, before)


@pytest.mark.parametrize(
    ("actions", "cause"),
    [
        ([0, 0, 0], r"shape \(2, 3\)"),
        (np.zeros((2, 3)), "integers"),
        ([[0, 0, 0], [0, 0]], "as many for every world"),
        ([[0, 0, 6]] * 2, "from 0 to 5"),
        ([[0, 0, -1]] * 2, "from 0 to 5"),
        ([[0, 0, 2**32]] * 2, "from 0 to 5"),
    ],
)
def test_bad_actions_are_refused(actions, cause):
    batch = BatchEnv(2)
    batch.reset(seed=0)
    with pytest.raises(InputError, match=cause):
        batch.step(actions)


@pytest.mark.parametrize("count", [0, 2.0, 10**9])
def test_a_bad_count_is_refused(count):
    with pytest.raises(InputError, match="number of worlds"):
        BatchEnv(count)


def test_a_step_needs_a_reset():
    with pytest.raises(RuntimeError, match="reset"):
        BatchEnv(1).step([[0, 0, 0]])
