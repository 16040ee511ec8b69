import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from relay_env import InputError
from relay_env.chain import codes as c
from relay_env.chain import features as f
from relay_env.chain.gym import RoleEnv
from relay_env.chain.partners import RoleBatch
from relay_env.recall.batch import RecallBatch
from relay_env.recall.gym import RecallEnv
from relay_env.world import expert_actions
from tests.relay_env.play import ROLES, started

MAZE = """
    1#a#2#.#.#G
    .#.A.#.B.#.
    3..#..b#...
"""


@pytest.mark.parametrize("role", ROLES)
def test_a_role_passes_the_checker_and_wins_with_its_partners(role, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    env = gymnasium.make("RelayChain/Role-v0", role=role).unwrapped
    check_env(env)
    _, info = env.reset(seed=3)
    while "outcome" not in info:
        *_, info = env.step(expert_actions(env.world)[role])
    assert info["outcome"] == "success"


def outcomes_in_step(batch, envs, steps):
    """Plays a noisy expert in both forms, and holds each result of one against the other's."""
    rng, outcomes = np.random.default_rng(0), set()
    views, _ = batch.reset(seed=5)
    single = [env.reset(seed=5 + i)[0] for i, env in enumerate(envs)]
    for _ in range(steps):
        assert np.array_equal(views[:, 0], single)
        actions = [
            rng.integers(6) if rng.random() < 0.15 else expert_actions(env.world)[env.role]
            for env in envs
        ]
        views, rewards, terminated, truncated, info = batch.step(np.array(actions)[:, None])
        finals = iter(info["final_obs"][:, 0])
        for i, env in enumerate(envs):
            single[i], *results, own = env.step(actions[i])
            assert results == [rewards[i], terminated[i], truncated[i]]
            assert own.get("outcome", "") == info["outcome"][i]
            if "outcome" in own:
                assert np.array_equal(next(finals), single[i])
                outcomes.add(own["outcome"])
                single[i], _ = env.reset()
    return outcomes


@pytest.mark.parametrize("layout", [None, MAZE], ids=["generated", "maze"])
@pytest.mark.parametrize("role", ROLES)
def test_compiled_partners_play_as_the_scripted_ones(role, layout):
    envs = [RoleEnv(role, layout=layout) for _ in range(4)]
    assert "success" in outcomes_in_step(RoleBatch(4, [role], layout=layout), envs, 150)


def test_the_recall_batch_plays_as_the_single_world():
    envs = [RecallEnv(max_cycles=42) for _ in range(6)]
    assert {"success", "timeout"} <= outcomes_in_step(RecallBatch(6, max_cycles=42), envs, 150)


def test_skipping_the_ending_keeps_the_return():
    def first_episodes(batch):
        views, _ = batch.reset(seed=0)
        returns, steps, running = np.zeros(64), np.zeros(64), np.ones(64, bool)
        rng = np.random.default_rng(0)
        while running.any():
            rings = (views[..., c.SIGHT] > c.SELF).any(axis=(2, 3))
            actions = np.where(rings, c.RELEASE * rng.integers(2, size=(64, 1)), 0)
            actions = np.where(rings, actions, rng.integers(1, 5, (64, 1)))
            views, rewards, terminated, truncated, _ = batch.step(actions)
            returns, steps = returns + rewards * running, steps + running
            running &= ~(terminated | truncated)
        return returns, steps

    whole, skipped = (first_episodes(RecallBatch(64, skip_ending=one)) for one in (False, True))
    assert np.allclose(whole[0], skipped[0]) and (whole[0] > 0).any() and (whole[0] < -1).any()
    assert (skipped[1] <= whole[1]).all() and (skipped[1] < whole[1]).sum() > 10


def bearing(here, there):
    down, across = there[0] - here[0], there[1] - here[1]
    if (distance := abs(down) + abs(across)) > 5:
        return [0] * 6
    return np.float32([1, down < 0, down > 0, across < 0, across > 0, distance / 5]).tolist()


@pytest.mark.parametrize("seed", range(4))
def test_features_give_the_bearings_of_what_is_in_sight_and_nothing_else(seed):
    env = started(seed=seed)
    while env.agents:
        found = f.features(np.stack([env.view(role).array for role in ROLES]), ROLES)
        traveller, cell = env.position("traveller_0"), env.layout.cell
        passed = (traveller[1] > 3) + (traveller[1] > 7)
        targets = [cell(c.LEVER), cell(c.LEVER + 1), cell(c.GATE + passed)]
        for index, (role, own) in enumerate(zip(ROLES, found, strict=True)):
            here = env.position(role)
            assert own[f.TARGET :][:6].tolist() == bearing(here, targets[index])
            assert (own[f.ROW : f.COL].argmax(), own[f.COL :].argmax()) == here
            if index < 2:
                assert own[f.GATE :][:6].tolist() == bearing(here, cell(c.GATE + index))
                assert own[f.TRAVELLER :][:6].tolist() == bearing(here, traveller)
                visible = own[f.TRAVELLER] and traveller[1] not in (3, 7)
                assert (
                    own[f.TRAVELLER_ROOM :][:3].tolist()
                    == (np.eye(3)[passed - index] * visible).tolist()
                )
        assert found[2, f.STAGE + passed] == 1
        env.step(expert_actions(env))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: RoleBatch(2, "holder_0"), "list of different roles"),
        (lambda: RoleBatch(2, ["holder_2"]), "role must be one of"),
        (lambda: RoleEnv("holder_2"), "role must be one of"),
        (lambda: f.features(np.zeros((1, 11, 11, 4), np.uint8), ["walker_0"]), "walker_0"),
        (lambda: f.features(np.zeros((1, 32, 32, 3), np.uint8), ["holder_0"]), "symbolic views"),
    ],
)
def test_bad_arguments(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


@pytest.mark.parametrize("kind", [RoleBatch, RecallBatch])
def test_bad_actions(kind):
    batch = kind(2)
    batch.reset(seed=0)
    for actions, cause in (([0, 0], "shape"), ([[0.5], [0]], "integers"), ([[6], [0]], "0 to 5")):
        with pytest.raises(InputError, match=cause):
            batch.step(actions)
