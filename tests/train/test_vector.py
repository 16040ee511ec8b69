import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

import relay_env
from relay_env.chain import features as f
from relay_env.chain.partners import RoleBatch
from relay_env.world import expert_actions
from relay_env.worlds import spec_of
from tests.relay_env.play import MAP, ROLES, started
from train.shaping import Shaped
from train.vector import BatchVecEnv

potential = spec_of("chain").coaching.potential


def expert_game():
    """The expert's joint actions on MAP, and the last views."""
    env, plan = started(MAP), []
    while env.agents:
        plan.append(list((actions := expert_actions(env)).values()))
        views = env.step(actions)[0]
    return plan, np.stack(list(views.values()))


def test_on_the_last_step_only_the_time_out_is_flagged_and_final_views_arrive():
    plan, won = expert_game()
    env = BatchVecEnv(relay_env.BatchEnv(2, MAP, max_cycles=len(plan)), obs="symbolic")
    first = env.reset()
    for joint in plan:
        views, _, dones, infos = env.step(np.array([*joint, 0, 0, 0]))
    assert dones.all() and np.array_equal(views, first)
    assert [one["TimeLimit.truncated"] for one in infos] == [False] * 3 + [True] * 3
    assert [one["outcome"] for one in infos] == ["success"] * 3 + ["timeout"] * 3
    assert np.array_equal([one["terminal_observation"] for one in infos], [*won, *first[3:]])
    assert infos[0]["episode"] == pytest.approx({"r": 1 - len(plan) / 100, "l": len(plan)})


def test_sb3_bootstraps_a_time_out_and_not_a_success():
    plan, _ = expert_game()

    class Scripted(BatchVecEnv):
        moves = iter(plan)

        def step_async(self, actions):
            super().step_async(np.array([*next(self.moves), 0, 0, 0]))

    env = Scripted(relay_env.BatchEnv(2, MAP, max_cycles=len(plan)))
    model = PPO("MlpPolicy", env, n_steps=len(plan), batch_size=6, n_epochs=1, gamma=0.5, seed=0)
    with torch.no_grad():
        model.policy.value_net.weight.zero_()
        model.policy.value_net.bias.fill_(10)
    model.learn(1)
    assert model.rollout_buffer.rewards[-1] == pytest.approx([0.99] * 3 + [4.99] * 3)


@pytest.mark.filterwarnings("ignore:Evaluation environment")
def test_sb3_can_evaluate_on_it():
    env = BatchVecEnv(RoleBatch(2, max_cycles=3))
    returns, lengths = evaluate_policy(
        PPO("MlpPolicy", env, n_steps=32, seed=0), env, 4, return_episode_rewards=True
    )
    assert lengths == [3] * 4 and returns == pytest.approx([-0.03] * 4)


def test_training_layouts_are_not_test_layouts_and_differ_by_seed():
    def without_levers(views):
        return {
            (one[..., 0] * (one[..., 0] < 8)).tobytes() + one[..., 2].tobytes() for one in views
        }

    tests = relay_env.episodes(64, view_radius=20)
    held_out = without_levers(one.start().view("holder_0").array for one in tests)
    env, drawn = BatchVecEnv(RoleBatch(64, view_radius=20), obs="symbolic"), []
    for seed in (0, 0, 1, tests[0].seed):
        env.seed(seed)
        drawn.append(without_levers(env.reset()))
    assert drawn[0] == drawn[1] and not drawn[0] & drawn[2]
    assert not held_out & set.union(*drawn)
    assert held_out & without_levers(env.batch.reset(tests[0].seed)[0][:, 0])


@pytest.mark.parametrize("strength", [0, 0.5])
def test_shaping_adds_the_rise_in_potential_and_a_refund_for_failing(strength):
    env = Shaped(BatchVecEnv(RoleBatch(16, ROLES, max_cycles=30)), refund=0.4)
    env.strength = strength
    env.seed(0)
    rng, paid, outcomes = np.random.default_rng(0), np.zeros(48), set()
    start = potential(env.reset())
    for _ in range(90):
        seen, rewards, dones, infos = env.step(rng.integers(6, size=48))
        paid += rewards
        for i in np.flatnonzero(dones):
            rise = potential(infos[i]["terminal_observation"]) - start[i]
            aid = rise + 0.4 * (infos[i]["outcome"] in ("early_release", "closed_gate"))
            assert paid[i] == pytest.approx(infos[i]["episode"]["r"] + strength * aid, abs=1e-5)
            paid[i], start[i] = 0, potential(seen[i])
            outcomes.add(infos[i]["outcome"])
    assert outcomes == {"early_release", "closed_gate", "timeout"}


def test_the_potential_never_falls_along_the_experts_way():
    env, levels = started(seed=1), []
    while env.agents:
        views = env.step(expert_actions(env))[0]
        levels.append(potential(f.features(np.stack(list(views.values())), ROLES)))
    assert (np.diff(levels, axis=0) > -1e-6).all() and not levels[-1].any() and levels[0][2] < -0.8
