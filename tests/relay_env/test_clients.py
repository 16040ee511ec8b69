"""The worlds under the libraries that people bring."""

import pickle

import gymnasium
import numpy as np
import pytest
import supersuit as ss
import torch
from stable_baselines3 import PPO
from torchrl.envs import PettingZooWrapper, check_env_specs

from relay_env import NumericInfo
from relay_env.chain.parallel import RelayChain
from relay_env.recall.parallel import Recall
from relay_env.signalling.parallel import SignallingGame
from relay_env.tmaze.parallel import TMaze
from relay_env.world import expert_actions

every_world = pytest.mark.parametrize("make", [RelayChain, Recall, TMaze, SignallingGame])


def scaled(env):
    return ss.normalize_obs_v0(ss.dtype_v0(env, np.float32))


WRAPPERS = {
    "flatten": ss.flatten_v0,
    "normalize": scaled,
    "indicator": lambda env: ss.agent_indicator_v0(scaled(env)),
    "stack": lambda env: ss.frame_stack_v1(env, 3),
    "skip": lambda env: ss.frame_skip_v0(env, (2, 4)),
    "delay": lambda env: ss.delay_observations_v0(env, 2),
    "sticky": lambda env: ss.sticky_actions_v0(env, 0.3),
    "max": lambda env: ss.max_observation_v0(env, 2),
    "clip": ss.clip_reward_v0,
    "pad": lambda env: ss.pad_action_space_v0(ss.pad_observations_v0(env)),
    "black_death": ss.black_death_v3,
    "grey_and_small": lambda env: ss.resize_v1(ss.color_reduction_v0(env, "full"), 32, 32),
}


def next_starts(world, count=12):
    """Twelve, because a T-maze or a signalling trial has few first observations."""
    return b"".join(
        observation.tobytes() for _ in range(count) for observation in world.reset()[0].values()
    )


def rest(env):
    return env.step(dict.fromkeys(env.agents, 0))


@every_world
@pytest.mark.parametrize("resets", [0, 1])
def test_supersuit_copies_of_an_unseeded_world_differ(make, resets):
    world = make()
    next_starts(world, resets)
    copies = ss.concat_vec_envs_v1(ss.pettingzoo_env_to_vec_env_v1(world), 4)
    starts = np.stack([copies.reset()[0] for _ in range(24)], axis=1)
    assert len({copy.tobytes() for copy in np.split(starts, 4)}) == 4


@every_world
def test_clones_and_copies_of_a_seeded_world_keep_its_future(make):
    world = make()
    assert next_starts(world.clone()) == next_starts(world)
    world.reset(seed=3)
    world.reset()
    assert next_starts(pickle.loads(pickle.dumps(world))) == next_starts(world)


@every_world
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_supersuit_wrappers_play_to_the_end_within_their_spaces(make, wrapper):
    drawn = wrapper == "grey_and_small" and make is not TMaze
    settings = {"obs": "pixels", "frame_size": 64} if drawn else {}
    if make is not SignallingGame:
        settings["max_cycles"] = 6
    env = WRAPPERS[wrapper](make(**settings))
    observations, _ = env.reset(seed=0)
    while env.agents:
        assert all(observations[role] in env.observation_space(role) for role in env.agents)
        observations, _, terminated, truncated, _ = rest(env)
    assert all(terminated[role] or truncated[role] for role in env.possible_agents)


@every_world
def test_a_wrappers_draws_follow_the_seed_and_change_no_episode(make):
    world, untouched = make(), make()
    draws = []
    for seed in (1, 2, 1):
        world.reset(seed=seed)
        draws.append(world.np_random.random())
    untouched.reset(seed=1)
    assert draws[0] == draws[2] != draws[1]
    assert next_starts(world) == next_starts(untouched)


@every_world
def test_stable_baselines_trains_through_supersuit(make):
    env = ss.pettingzoo_env_to_vec_env_v1(ss.flatten_v0(scaled(make())))
    env = ss.concat_vec_envs_v1(env, 2, base_class="stable_baselines3")
    small = {"net_arch": [4], "ortho_init": False}
    model = PPO("MlpPolicy", env, n_steps=100, batch_size=200, n_epochs=1, policy_kwargs=small)
    before = model.policy.action_net.bias.detach().clone()
    model.learn(1)
    assert model.rollout_buffer.episode_starts[1:].any(axis=0).all()
    assert not torch.equal(model.policy.action_net.bias, before)


@every_world
def test_torchrl_ends_episodes_with_the_worlds_outcome(make):
    env = PettingZooWrapper(NumericInfo(make()), categorical_actions=True)
    check_env_specs(env)
    plain = make()
    plain.reset(seed=4)
    state, outcomes = env.reset(seed=4), []
    while plain.agents:
        actions = expert_actions(plain)
        *_, infos = plain.step(actions)
        for group, roles in env.group_map.items():
            state[group, "action"] = torch.tensor([actions[role] for role in roles])
        state = env.step(state)["next"]
        outcomes.append(plain.outcomes[int(state[group, "info", "outcome"][0])])
        assert bool(state["done"]) == (not plain.agents)
    assert outcomes[-1] == infos[roles[0]]["outcome"] != ""
    assert not any(outcomes[:-1])


@pytest.mark.parametrize("name", ["RelayChain/Role-v0", "RelayChain/Recall-v0"])
def test_an_async_vector_env_gives_the_text_or_names_the_remedy(name):
    with pytest.raises(ValueError, match="shared_memory=False"):
        gymnasium.make_vec(name, 1, "async", obs="text")
    envs = gymnasium.make_vec(name, 1, "async", {"shared_memory": False}, obs="text")
    texts, _ = envs.reset(seed=5)
    envs.close()
    assert texts[0] == gymnasium.make(name, obs="text").reset(seed=5)[0]
