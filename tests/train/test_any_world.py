"""PPO in worlds that declare no features, no shaping, or no batch form."""

import gymnasium
import numpy as np
import pytest

import agents
import relay_env
from agents.checkpoint import load_policy, save_checkpoint
from agents.encoding import Encoding
from relay_env import InputError
from relay_env.batches import WorldBatch
from relay_env.witness.batch import WitnessBatch
from relay_env.worlds import spec_of
from train.ppo import Recipe, train
from train.vector import BatchVecEnv


class Lamp(gymnasium.Env):
    """One step: name the lamp's colour."""

    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self):
        self.observation_space = gymnasium.spaces.Box(0, 7, (2,), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = np.array([self.np_random.integers(3), 7], self.observation_space.dtype)
        return self.seen, {}

    def step(self, action):
        right = action == self.seen[0]
        return self.seen, float(right), True, False, {"is_success": right}


def test_a_plain_gymnasium_env_is_learned_and_its_policy_loads_from_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr("train.vector._SAMPLE", 64)
    world = relay_env.WorldSpec(Lamp)
    recipe = Recipe(steps=2560, width=16, rate=0.01, entropy=0.1)
    *_, (point, checkpoint) = train(WorldBatch(world, 4, world.roles), recipe)
    save_checkpoint(tmp_path / "policy.safetensors", checkpoint)
    rows = agents.run(load_policy(tmp_path), world.episodes(30))
    assert np.mean([row["return"] for row in rows]) > 0.9
    assert point["success"] == point["return"] > 0.8 and "early_release" not in point


def test_the_encoding_keeps_all_that_tells_observations_apart():
    env = BatchVecEnv(WitnessBatch(64, ask="belief"))
    views = [
        episode.start().view(role)
        for episode in relay_env.episodes(40, world="witness")
        for role in env.batch.roles
    ]
    inputs = env.encode(views, env.batch.roles * 40)
    assert len(np.unique(inputs, axis=0)) == len({view.array.tobytes() for view in views})
    assert inputs.shape[1] < 100 and inputs[:2, -2:].tolist() == [[1, 0], [0, 1]]
    numbers = np.array([[0.5, -2.0], [1.5, 3.0]])
    assert Encoding.of(numbers, ["a"])(numbers, ["a", "a"]).tolist() == [[0.5, -2, 1], [1.5, 3, 1]]


@pytest.mark.parametrize("compiled", [True, False])
def test_each_role_gets_its_own_reward(compiled):
    world = spec_of("witness").configured(rule="block")
    batch = WitnessBatch(4, rule="block") if compiled else WorldBatch(world, 4, world.roles)
    env, endings = BatchVecEnv(batch, "symbolic"), []
    env.reset()
    for _ in range(30):
        _, rewards, dones, infos = env.step(np.array([1, 2] * 4))
        endings += [
            (infos[k]["outcome"], k % 2, rewards[k], infos[k]["episode"]["r"])
            for k in np.flatnonzero(dones)
        ]
    assert set(endings) == {("closed_gate", 0, 1, 1), ("closed_gate", 1, -1, -1)}


def test_a_policy_refuses_another_worlds_observations():
    with pytest.raises(InputError, match="name the world"):
        Encoding.of(np.zeros((2, 3), np.uint8), ["a"])(np.zeros((1, 4), np.uint8), ["a"])
