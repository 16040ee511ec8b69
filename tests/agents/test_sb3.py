from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO

import agents
import relay_env
from agents import Condition, Placed, Request
from agents.protocol import watched
from agents.sb3 import from_sb3
from interventions.edits import Shift
from relay_env import InputError
from relay_env.chain.gym import RoleEnv
from relay_env.chain.partners import RoleBatch
from relay_env.features import features
from relay_env.world import expert_actions
from tests.outside import Echo
from train.vector import BatchVecEnv

ROLE = "holder_0"
LSTM = {"lstm_hidden_size": 8, "net_arch": [8]}


def model(kind, env, policy="Mlp", **arguments):
    """An untrained model whose actions depend visibly on what it sees."""
    name = policy + ("LstmPolicy" if kind is RecurrentPPO else "Policy")
    made = kind(name, env, n_steps=64, seed=0, device="cpu", policy_kwargs=arguments)
    with torch.no_grad():
        made.policy.action_net.weight.normal_()
    return made


@pytest.fixture(scope="module")
def recurrent():
    return from_sb3(model(RecurrentPPO, BatchVecEnv(RoleBatch(1)), **LSTM))


def clip(seed, length=6):
    world, views = relay_env.parallel_env(), []
    world.reset(seed=seed)
    for _ in range(length):
        views.append(world.view(ROLE))
        world.step(expert_actions(world))
    return views, world.turn(ROLE, "primitive").question


def remembered(agent, views):
    memory = agent.start(ROLE)
    for view in views:
        [memory] = agent.observe([memory], [view])
    return memory


@pytest.mark.parametrize(
    ("kind", "obs", "arguments", "sites"),
    [
        (PPO, "symbolic", {"share_features_extractor": False}, ["latent"]),
        (PPO, "features", {}, ["latent"]),
        (PPO, "pixels", {"features_extractor_kwargs": {"features_dim": 8}}, ["latent"]),
        (RecurrentPPO, "features", LSTM, ["h", "c"]),
        (RecurrentPPO, "symbolic", {**LSTM, "n_lstm_layers": 2}, ["h.0", "c.0", "h.1", "c.1"]),
    ],
)
def test_the_agent_has_the_policys_own_distribution(kind, obs, arguments, sites):
    env = BatchVecEnv(RoleBatch(1)) if obs == "features" else RoleEnv(obs=obs, frame_size=48)
    made = model(kind, env, "Cnn" if obs == "pixels" else "Mlp", **arguments)
    agent, policy, (views, question) = from_sb3(made), made.policy, clip(0)
    assert list(agent.sites) == sites
    state = (torch.zeros(len(sites) // 2, 1, 8),) * 2
    for count, view in enumerate(views, 1):
        seen = {
            "symbolic": view.array,
            "pixels": view.pixels(48),
            "features": features(view.array[None], [ROLE]),
        }
        inputs = policy.obs_to_tensor(seen[obs])[0]
        if kind is PPO:
            expected = policy.get_distribution(inputs)
        else:
            expected, state = policy.get_distribution(inputs, state, torch.zeros(1))
        [decision] = agent.decide([Request(remembered(agent, views[:count]), question)])
        assert decision.logits == pytest.approx(expected.distribution.logits[0].tolist(), abs=1e-5)


def test_the_same_view_after_two_histories(recurrent):
    (one, question), (other, _) = clip(0), clip(1)
    memoryless = from_sb3(model(PPO, RoleEnv()))
    for agent, differs in ((recurrent, True), (memoryless, False)):
        memories = [remembered(agent, [*views, one[0]]) for views in (one, other)]
        first, second = agent.decide([Request(memory, question) for memory in memories])
        assert (np.abs(first.logits - second.logits).max() > 1e-3) == differs


def test_ending_one_episode_resets_its_memory_alone(recurrent):
    (one, question), (other, _) = clip(0), clip(1)
    going = remembered(recurrent, one[:-1])
    both = recurrent.observe([going, recurrent.start(ROLE)], [one[-1], other[0]])
    alone = [remembered(recurrent, one), remembered(recurrent, other[:1])]
    found, expected = (recurrent.decide([Request(m, question) for m in ms]) for ms in (both, alone))
    assert np.allclose([one.logits for one in found], [one.logits for one in expected], atol=1e-6)


def test_episodes_of_different_lengths_play_together_as_alone(recurrent):
    episodes = [
        relay_env.episodes(i + 1, split="validation", max_cycles=limit)[i]
        for i, limit in enumerate((3, 9, 6))
    ]
    together, alone = (agents.run({ROLE: recurrent}, episodes, batch_size=n) for n in (3, 1))
    for one, other in zip(together, alone, strict=True):
        margins = [[step["margin"] for step in row["decisions"]] for row in (one, other)]
        assert margins[0] == pytest.approx(margins[1], abs=1e-4)


def test_an_edit_to_the_cell_acts_from_the_next_step_on(recurrent):
    episode = relay_env.episodes(1, split="validation", max_cycles=3)
    pushed = Condition("pushed", Shift({"c": np.full(8, 3.0)}), steps=[0])
    rows = agents.run({ROLE: recurrent}, episode, [agents.NO_EDIT, pushed])
    plain, edited = ([step["margin"] for step in row["decisions"]] for row in rows)
    assert plain[0] == edited[0] and abs(plain[1] - edited[1]) > 0.01


def test_an_edit_to_the_latent_is_an_edit_before_the_action_head():
    made = model(PPO, RoleEnv())
    agent, (views, question), shift = from_sb3(made.policy), clip(0), torch.linspace(-1, 1, 64)
    edits = (Placed(Shift({"latent": shift.numpy()})),)
    [decision] = agent.decide([Request(remembered(agent, views), question, edits)])
    made.policy.action_net.register_forward_pre_hook(lambda _, inputs: inputs[0] + shift)
    hooked = made.policy.get_distribution(made.policy.obs_to_tensor(views[-1].array)[0])
    assert decision.logits == pytest.approx(hooked.distribution.logits[0].tolist(), abs=1e-5)


def test_what_does_not_fit_is_refused():
    with pytest.raises(InputError, match="or RecurrentPPO, not DQNPolicy"):
        from_sb3(DQN("MlpPolicy", RoleEnv(), buffer_size=1))
    made, episodes = model(PPO, RoleEnv()), relay_env.episodes(1)
    with pytest.raises(InputError, match="trained as holder_0 and cannot play holder_1"):
        agents.run(from_sb3(made, roles=[ROLE]), episodes)
    small = relay_env.episodes(1, layout="1a.#2b.#...\n3..A...B..G")
    with pytest.raises(InputError, match=r"shape \(11, 11, 4\), not \(2, 11, 4\)"):
        agents.run(from_sb3(made), small)


@pytest.mark.parametrize(
    ("kind", "seen", "actions"),
    [
        (PPO, spaces.Discrete(5), spaces.MultiDiscrete([2, 3])),
        (
            PPO,
            spaces.Dict(at=spaces.Discrete(5), speed=spaces.Box(0, 1, (2,))),
            spaces.MultiBinary(3),
        ),
        (MaskablePPO, spaces.Box(0, 1, (52,)), spaces.MultiBinary(2)),
        (MaskablePPO, spaces.MultiDiscrete([3, 4]), spaces.Discrete(4)),
    ],
)
def test_a_model_of_a_users_env_gives_each_action_its_own_probability(kind, seen, actions):
    seen.seed(0)
    make = partial(Echo, actions, seen.sample(), seen)
    name = "MultiInputPolicy" if isinstance(seen, spaces.Dict) else "MlpPolicy"
    policy = kind(name, make(), seed=0, policy_kwargs={"ortho_init": False}).policy
    agent, world = from_sb3(policy), relay_env.WorldSpec(make).episodes(1)[0].start()
    view, question = world.view("agent_0"), world.turn("agent_0", "primitive").question
    [decision] = agent.decide([Request(watched(agent, "agent_0", [view]), question)])
    distribution = policy.get_distribution(policy.obs_to_tensor(view.observation)[0])
    each = (torch.tensor(np.array([action]), dtype=torch.float32) for action in view.actions)
    expected = [distribution.log_prob(action).item() for action in each]
    assert decision.logits == pytest.approx(expected, abs=1e-5)
