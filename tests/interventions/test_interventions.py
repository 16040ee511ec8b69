from dataclasses import replace

import numpy as np
import pytest
import torch

import agents
import interventions
import probes
import relay_env
from agents import Condition
from agents.sites import Seen
from interventions import Bridge, Shift, Steered
from relay_env import InputError
from tests.planted import ACTION, BELIEF, Planted

TEST, FIT, VALIDATION = (relay_env.episodes(24, split=one) for one in ("test", "fit", "validation"))


@pytest.fixture(scope="module")
def found():
    return probes.fit(interventions.record(Planted(), FIT), top=2)


def returns(agent, *edits):
    rows = agents.run({"holder_0": agent}, TEST, [Condition("c", edits)])
    return [row["return"] for row in rows]


def test_recording_finds_the_planted_belief(found):
    assert found.top[0] == "s.0.0"
    assert found["s.0.0"].direction @ BELIEF.numpy() > 0.98


def test_each_tb_episode_gives_one_true_sample_and_fb_gives_none():
    labels = [interventions.record(Planted(), [one]).labels for one in FIT]
    assert [one.sum() for one in labels] == [1, 0] * 12
    assert all(one[-1] for one in labels[::2])


def test_the_statement_contrast_labels_the_true_statement():
    class Listener(Planted):
        def decide(self, requests):
            heard.extend((one.memory[0], "should not" in one.question.text) for one in requests)
            return super().decide(requests)

    heard = []
    recorded = interventions.record(Listener(), FIT, contrast="statement")
    assert recorded.labels.tolist() == [belief != negated for belief, negated in heard]
    assert recorded.labels.mean() == 0.5


def test_add_and_remove_follow_their_formulas(found):
    z, probe = torch.tensor([[1.0, -2.0, 3.0, 0.5]]), found["s.0.0"]
    u = torch.tensor(probe.direction)

    def applied(edit):
        return edit("s.0.0", z, Seen())

    torch.testing.assert_close(applied(interventions.add(found, -3)), z - 3 * probe.scale * u)
    torch.testing.assert_close(applied(interventions.add(found, 0)), z)
    torch.testing.assert_close(applied(interventions.remove(found)) @ u, torch.zeros(1))
    torch.testing.assert_close(applied(interventions.remove(found, 2)) @ u, -z @ u)
    paper = applied(interventions.remove(found, times_sigma=True))
    torch.testing.assert_close(paper @ u, (1 - probe.scale) * z @ u)


def test_random_controls_are_matched_to_the_edit(found):
    real = interventions.add(found, 10).shifts
    plus, minus, other = (
        interventions.random_directions(found, *a).shifts for a in ((10, 1), (-10, 1), (10, 2))
    )
    assert list(plus) == list(real)
    for site in real:
        torch.testing.assert_close(plus[site].norm(), real[site].norm())
        torch.testing.assert_close(plus[site], -minus[site])
        assert not torch.allclose(plus[site], other[site])
    elsewhere = interventions.random_sites(found, 10).writes
    assert len(elsewhere) == 2
    assert not set(elsewhere) & set(real)


def test_steering_moves_a_routed_agent_and_leaves_an_unrouted_one(found):
    top = replace(found, top=("s.0.0",))
    routed, deaf = Planted(routing=6.0), Planted()
    assert returns(routed) == returns(agents.load("oracle"))
    assert returns(routed, interventions.add(top, -10)) == returns(agents.load("always-no"))
    assert returns(routed, interventions.add(top, 10)) == returns(agents.load("always-yes"))
    assert returns(deaf, interventions.add(top, 10)) == returns(deaf)


@pytest.mark.parametrize(("bias", "holds"), [(-3.0, False), (1.5, True)])
def test_the_bridge_makes_a_stuck_agent_act_as_the_oracle(found, tmp_path, bias, holds):
    agent = Planted(bias=bias)
    interventions.bridge(agent, found, VALIDATION).save(tmp_path / "bridge")
    bridge = Bridge.load(tmp_path / "bridge", found)
    assert (bridge.hold > 0) == holds
    assert returns(agent) != returns(agent, bridge) == returns(agents.load("oracle"))


def test_a_bridge_from_probes_of_noise_does_not_reach_the_oracle():
    recorded = interventions.record(Planted(), FIT)
    noise = probes.fit(
        replace(recorded, values={n: v for n, v in recorded.values.items() if n != "s.0.0"})
    )
    bridged = returns(Planted(), interventions.bridge(Planted(), noise, VALIDATION))
    assert np.mean(bridged) < np.mean(returns(agents.load("oracle"))) - 0.1


def test_probes_accept_the_same_tensors_that_another_machine_merged_otherwise(found):
    fitted, elsewhere = (
        replace(found, source={**found.source, "tensors": "same"}),
        Planted(weights="other"),
    )
    with pytest.raises(InputError, match="other weights"):
        fitted.check(elsewhere)
    elsewhere.identity = {**elsewhere.identity, "tensors": "same"}
    assert returns(elsewhere, interventions.add(fitted, 1)) == returns(elsewhere)


def test_probes_refuse_other_weights_unless_transferred(found):
    other = Planted(weights="other")
    with pytest.raises(InputError, match="other weights"):
        returns(other, interventions.add(found, 1))
    with pytest.raises(InputError, match="other weights"):
        Steered(other, Condition("c", [interventions.remove(found)]))
    assert returns(other, interventions.add(found.transferred(other), 1)) == returns(other)
    del other.sites["s.2.1"]
    with pytest.raises(InputError, match=r"s\.2\.1"):
        found.transferred(other)


@pytest.mark.parametrize(
    "when", [{}, {"steps": range(12, 15)}, {"event": "belief"}, {"role": "holder_1"}], ids=str
)
def test_the_wrapper_plays_as_the_runner_plays_the_condition(when):
    agent = Planted()
    condition = Condition("c", [Shift({"s.4.0": 2 * ACTION})], offset=2.0, **when)
    holders = ("holder_0", "holder_1")
    wrapped = agents.run(dict.fromkeys(holders, Steered(agent, condition)), TEST)
    direct = agents.run(dict.fromkeys(holders, agent), TEST, [condition])
    plain = agents.run(dict.fromkeys(holders, agent), TEST)
    actions = [[row["actions"] for row in rows] for rows in (wrapped, direct, plain)]
    assert actions[0] == actions[1] != actions[2]


def test_the_wrapper_keeps_a_scripted_agents_memory():
    timer = agents.load("timer:3")
    assert returns(Steered(timer, Condition("c"))) == returns(timer)


def test_an_edit_that_is_not_finite_is_refused(found):
    with pytest.raises(InputError, match="finite"):
        interventions.add(found, float("nan"))
