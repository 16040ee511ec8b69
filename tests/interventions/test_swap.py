from dataclasses import replace

import numpy as np
import pytest
import torch

import probes
import relay_env
from agents.recurrent import Architecture, Policy
from agents.sites import Seen
from interventions import motor_push, random_swap, record, swap
from interventions.recording import moments_of
from interventions.swap import logit_slopes
from relay_env import InputError
from relay_env.tmaze.parallel import BELIEFS

ROLE = "walker_0"
EPISODES = relay_env.episodes(36, world="tmaze3", kind="cued")


@pytest.fixture(scope="module")
def made():
    agent = Policy(Architecture.for_world("lstm", EPISODES[0].make(), ROLE)).agent()
    data = record(agent, EPISODES, role=ROLE, label=BELIEFS, when="choosing")
    return agent, data, probes.fit(data, top=2), torch.tensor(data.values["h"])


def test_classes_are_recorded_at_the_event_as_if_one_by_one(made):
    agent, data, _, _ = made
    assert data.labels.tolist() == [0, 1, 2] * 12
    assert data.extras["clock"][:, 0].tolist() == [one.start().maze.length for one in EPISODES]
    alone = record(agent, EPISODES[7:8], role=ROLE, label=BELIEFS, when="choosing")
    np.testing.assert_allclose(alone.values["c"][0], data.values["c"][7], atol=1e-5)
    with pytest.raises(InputError, match="exactly one"):
        record(agent, EPISODES, role=ROLE, label=BELIEFS[:2])
    with pytest.raises(InputError, match="when"):
        record(agent, EPISODES, role=ROLE, when="never")


def test_a_swap_sets_the_class_and_nothing_else(made):
    _, _, found, z = made
    edit, subspace = swap(found, 2), found["h"].subspace
    after = edit("h", z, Seen())
    assert set(subspace.probabilities(after.numpy()).argmax(1)) == {2}
    np.testing.assert_allclose(
        subspace.removed(after.numpy()), subspace.removed(z.numpy()), atol=1e-5
    )
    torch.testing.assert_close(edit("h", after, Seen()), after)
    torch.testing.assert_close(swap(found, 2, strength=0.5)("h", z, Seen()), (z + after) / 2)
    torch.testing.assert_close(
        swap(found, {"h": z[4].numpy()}, sites=["h"])("h", z, Seen())[4], z[4]
    )


@pytest.mark.parametrize("rank", [1, 2])
def test_a_random_swap_has_the_same_norm_and_rank_elsewhere(made, rank):
    _, _, found, z = made
    edit = swap(found, 0, rank=rank)
    real, one, two = (
        e("h", z, Seen()) - z for e in (edit, random_swap(edit), random_swap(edit, 1))
    )
    torch.testing.assert_close(one.norm(dim=1), real.norm(dim=1))
    assert {int(torch.linalg.matrix_rank(change, rtol=1e-3)) for change in (real, one)} == {rank}
    assert torch.cosine_similarity(one, real).abs().max() < 0.3
    assert torch.cosine_similarity(one, two).abs().max() < 0.3


def test_a_motor_push_follows_the_heads_weights(made):
    agent, _, found, z = made
    [[moment]] = moments_of(agent, EPISODES[:1], ROLE, "belief", "choosing")
    edit, weights = swap(found, 1), agent.module.head.weight.detach()
    push = motor_push(edit, logit_slopes(agent, moment.request, ["h", "c"]), 2, [0, 1])
    toward, length = weights[2] - weights[:2].mean(0), (edit("h", z, Seen()) - z).norm(dim=1)
    expected = length[:, None] * toward / toward.norm()
    torch.testing.assert_close(push("h", z, Seen()) - z, expected, atol=1e-4, rtol=0)
    assert torch.equal(push("c", z, Seen()), z)


def test_bad_swaps_are_named(made):
    agent, _, found, _ = made
    old = replace(found, probes={s: replace(p, subspace=None) for s, p in found.probes.items()})
    for message, call in {
        "class": lambda: swap(found, 3),
        "rank": lambda: swap(found, 0, rank=3),
        "finite": lambda: swap(found, 0, strength=np.inf),
        "site": lambda: swap(found, 0, sites=["x"]),
        "width": lambda: swap(found, {"h": np.zeros(3)}),
        "fit it again": lambda: swap(old, 0),
        "other weights": lambda: swap(found, 0).check(Policy(agent.module.architecture, 1).agent()),
    }.items():
        with pytest.raises(InputError, match=message):
            call()
