import numpy as np
import pytest
import torch

import agents
import relay_env
from agents import Request
from agents.checkpoint import FILE_NAME, save_checkpoint
from agents.recurrent import Architecture, Policy
from relay_env import InputError
from relay_env.world import expert_actions
from relay_env.worlds import roles
from train.imitation import demonstrate


def made(core, world="tmaze"):
    episodes, role = relay_env.episodes(2, world=world), roles(world)[0]
    return Policy(Architecture.for_world(core, episodes[0].make(), role), seed=3), episodes, role


def stepped(agent, episode, role):
    world, memory, logits = episode.start(), agent.start(role), []
    while world.agents:
        [memory] = agent.observe([memory], [world.view(role)])
        logits.append(
            agent.decide([Request(memory, world.turn(role, "primitive").question)])[0].logits
        )
        world.step(expert_actions(world))
    return np.array(logits)


@pytest.mark.parametrize(
    ("core", "world"),
    [
        ("gru", "tmaze"),
        ("lstm", "tmaze3"),
        ("memoryless", "tmaze"),
        ("lstm", "recall"),
        ("gru", "chain"),
    ],
)
def test_a_saved_agent_steps_as_the_policy_computes_whole_sequences(core, world, tmp_path):
    policy, episodes, role = made(core, world)
    assert 350_000 < sum(one.numel() for one in policy.parameters()) < 450_000
    save_checkpoint(tmp_path / FILE_NAME, policy.checkpoint())
    shown, logits = demonstrate(episodes, role), stepped(agents.load(tmp_path), episodes[1], role)
    whole = policy(shown.frames, shown.index).detach().log_softmax(-1)
    np.testing.assert_allclose(logits, whole[: len(logits), 1], atol=1e-4)


@pytest.mark.parametrize("core", ["gru", "lstm", "memoryless"])
def test_only_a_memory_tells_twins_apart_at_the_junction(core):
    policy, _, role = made(core)
    twins = relay_env.episodes(2, world="tmaze", kind="cued")
    left, right = (stepped(policy.agent(), one, role)[one.start().maze.length] for one in twins)
    assert np.array_equal(left, right) == (core == "memoryless")


def test_a_grid_is_seen_from_the_viewers_cell():
    grid = torch.zeros(1, 11, 11, 4, dtype=torch.uint8)
    grid[0, 4, 4, 3], grid[0, 4, 6, 0] = 2, 8
    other = grid.clone()
    other[0, 4, 6, 0], other[0, 6, 4, 0] = 0, 8
    encode = made("gru", "chain")[0].encoder
    torch.testing.assert_close(encode(grid), encode(grid.roll((3, -2), (1, 2))))
    assert not torch.allclose(encode(grid), encode(other), atol=1e-3)


def test_making_a_policy_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    assert made("gru")[0].agent().identity == made("gru")[0].agent().identity
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(("own", "message"), [("tmaze", "shape"), ("chain", "symbols")])
def test_another_world_is_refused(own, message):
    agent, [episode] = made("gru", own)[0].agent(), relay_env.episodes(1, world="recall")
    with pytest.raises(InputError, match=message):
        stepped(agent, episode, "holder_0")
