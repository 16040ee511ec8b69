"""PPO in worlds that declare no features, no shaping, or no batch form."""

import gymnasium
import numpy as np
import pytest
from pettingzoo.classic import tictactoe_v3

import agents
import relay_env
from agents.checkpoint import load_policy, save_checkpoint
from agents.encoding import Encoding
from agents.recurrent import Architecture, Policy
from relay_env import InputError
from relay_env.batches import WorldBatch
from relay_env.witness.batch import WitnessBatch
from relay_env.worlds import spec_of
from tests.outside import Echo, Hunt, Knockout
from train.imitation import demonstrate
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


class Prizes(Echo):
    """Action 0 is never legal, and action 1 pays more than action 2."""

    def __init__(self):
        super().__init__(gymnasium.spaces.Discrete(3), info={"action_mask": [0, 1, 1]})

    def step(self, action):
        return 0, float(action == 1), True, False, {}


@pytest.mark.parametrize("recurrent", [False, True])
def test_ppo_samples_and_learns_only_among_legal_actions(recurrent, monkeypatch):
    monkeypatch.setattr("train.vector._SAMPLE", 8)
    batch, chosen = WorldBatch(relay_env.WorldSpec(Prizes), 4, ["agent_0"]), []
    step = batch.step
    batch.step = lambda actions: chosen.extend(np.ravel(actions)) or step(actions)
    [(point, checkpoint)] = train(batch, Recipe(256, recurrent, width=4, rate=0.1))
    assert set(chosen) == {1, 2} and point["entropy"] <= np.log(2)
    masked, better, worse = checkpoint.weights["action_net.bias"].tolist()
    assert masked == 0 and better > 0 > worse


def test_a_role_is_trained_though_some_episodes_end_before_its_turn():
    class Folding(Knockout):
        def reset(self, seed=None, options=None):
            super().reset()
            self.time = 0 if seed == world.episodes(3, "fit")[2].seed % 2**31 else 4

    world = relay_env.WorldSpec(Knockout)
    assert WorldBatch(relay_env.WorldSpec(Folding), 1, ["c"]).actions == ("0", "1", "2")


def test_each_role_of_a_team_learns_from_its_own_ending(monkeypatch):
    monkeypatch.setattr("train.vector._SAMPLE", 8)
    env = BatchVecEnv(WorldBatch(relay_env.WorldSpec(Hunt), 1, ["hare", "fox", "cub"]))
    env.reset()
    infos = [env.step(np.zeros(3, int))[3] for _ in range(5)][-1]
    assert [(info["outcome"], info["TimeLimit.truncated"]) for info in infos] == [
        ("terminated", False),
        *[("truncated", True)] * 2,
    ]


def test_a_declared_choice_is_encoded_by_its_space_and_a_stored_encoding_stands(monkeypatch):
    monkeypatch.setattr("train.vector._SAMPLE", 4)
    parts = {"speed": gymnasium.spaces.Box(0, 1), "cell": gymnasium.spaces.Discrete(50, start=-1)}
    seen = {"speed": np.array([0.5], np.float32), "cell": 40}
    world = relay_env.WorldSpec(lambda: Echo(seen=seen, space=gymnasium.spaces.Dict(parts)))
    batch = WorldBatch(world, 1, world.roles)
    assert BatchVecEnv(batch).reset().tolist() == [[0.5, *np.eye(50)[41], 1]]
    numbers = {"shape": [2], "entries": [0, 1], "values": None, "roles": ["agent_0"]}
    with monkeypatch.context() as patch:
        patch.setattr(Encoding, "of", lambda *_: Encoding(**numbers))
        [(_, checkpoint)] = train(batch, Recipe(32, width=4))
    [(_, resumed)] = train(batch, Recipe(64, width=4), resumed=checkpoint)
    assert resumed.config["encoding"] == numbers


def test_imitation_takes_a_masked_board_and_learns_nothing_from_the_other_players_turns():
    first_free = lambda env, role: env.observe(role)["action_mask"].argmax()  # noqa: E731
    episodes = relay_env.WorldSpec(tictactoe_v3.env, expert=first_free).episodes(1)
    shown = demonstrate(episodes, "player_2")
    assert shown.actions[:, 0].tolist() == [-1, 1, -1, 3, -1, 5, -1]
    assert shown.take(np.array([0])).actions[:, 0].tolist() == [-1, 1, -1, 3, -1, 5]
    policy = Policy(Architecture.for_world("gru", episodes[0].make(), "player_2"))
    assert agents.run({"player_2": policy.agent()}, episodes)[0]["decisions"]
