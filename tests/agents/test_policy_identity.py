"""What a policy brings apart from its weights: statistics, settings and progress."""

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

import agents
from agents import Placed, Request
from agents.checkpoint import FILE_NAME, refuse_sb3_archive, save_checkpoint
from agents.noise import noise_floor
from agents.recurrent import Architecture, Policy
from agents.sb3 import from_sb3
from interventions import Shift
from relay_env import InputError
from relay_env.chain.partners import RoleBatch
from relay_env.features import features
from tests.agents.test_sb3 import ROLE, clip, model, remembered
from train.vector import BatchVecEnv


@pytest.fixture(scope="module")
def trained():
    return model(PPO, VecNormalize(BatchVecEnv(RoleBatch(1)))).learn(64)


def logits(agent):
    views, question = clip(0)
    return agent.decide([Request(remembered(agent, views), question)])[0].logits


def test_the_statistics_of_vec_normalize_are_applied_once(trained):
    def encode(views, roles):
        return trained.env.normalize_obs(features(np.stack([view.array for view in views]), roles))

    seen = torch.as_tensor(encode(clip(0)[0][-1:], [ROLE]))
    expected = trained.policy.get_distribution(seen).distribution.logits[0].detach()
    for agent in (
        from_sb3(trained),
        from_sb3(trained, encode=encode),
        from_sb3(trained.policy, normalize=trained.env),
    ):
        np.testing.assert_allclose(logits(agent), expected, atol=1e-5)
    assert np.abs(logits(from_sb3(trained.policy)) - expected.numpy()).max() > 0.1


def test_a_saved_model_points_to_from_sb3_and_needs_its_statistics(trained, tmp_path):
    trained.save(tmp_path / "model")
    for path in (tmp_path / "model.zip", tmp_path / "model", tmp_path):
        with pytest.raises(InputError, match="from_sb3"):
            refuse_sb3_archive(path)
    assert refuse_sb3_archive(tmp_path / "absent") is None
    with pytest.raises(InputError, match=r"normalize=VecNormalize\.load"):
        from_sb3(PPO.load(tmp_path / "model", device="cpu"))


def test_equal_weights_with_other_settings_are_another_agent(trained):
    before = from_sb3(trained).identity
    assert from_sb3(trained).identity == before != from_sb3(trained, temperature=1.0).identity
    trained.env.obs_rms.mean += 1
    assert from_sb3(trained).identity != before
    env, shape = BatchVecEnv(RoleBatch(1)), ((7, 7, 2), (3, 3), 4)
    for first, second in (
        [from_sb3(model(PPO, env, activation_fn=kind)) for kind in (torch.nn.Tanh, torch.nn.ReLU)],
        [Policy(Architecture(core, *shape)).agent("same") for core in ("gru", "memoryless")],
    ):
        assert first.identity["weights"] == second.identity["weights"]
        assert first.identity != second.identity


def test_a_stored_policy_says_how_far_it_got(tmp_path):
    policy, progress = Policy(Architecture("gru", (7, 7, 2), (3, 3), 4)), {"step": 7, "steps": 100}
    save_checkpoint(tmp_path / FILE_NAME, policy.checkpoint(progress=progress))
    assert agents.load(tmp_path).progress == progress


def test_a_network_has_a_noise_floor_too(trained):
    agent, (views, question) = from_sb3(trained), clip(0)
    edits = (Placed(Shift({"latent": np.ones(64)})),)
    requests = [Request(remembered(agent, [view]), question, edits) for view in views]
    floor = noise_floor(agent, requests)
    assert (floor.prompts, floor.float32_compared) == (6, False)
    assert max(floor.margin, floor.effect) < 1e-4
