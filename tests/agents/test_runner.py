from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import agents
import relay_env
from agents import Condition, Decision, Request
from agents.protocol import repeats
from agents.runner import answered, sample
from interventions import Shift
from relay_env import InputError, Question
from tests.planted import ACTION, Planted

EPISODES = relay_env.episodes(12)
MAP = "1a.#2b.#...\n3..A...B..G\n...#...#..."
BELIEFS = [(False, 0), (True, 0)]
YES = Shift({"s.4.0": 10 * ACTION})


def holder(name, episodes=EPISODES):
    return agents.run({"holder_0": agents.load(name)}, episodes)


def test_the_oracle_earns_the_return_worked_out_by_hand():
    # Ten cells to the goal, and no wait: each gate is open by the time the traveller gets there.
    [row] = agents.run(agents.load("oracle"), relay_env.episodes(1, layout=MAP))
    assert (row["outcome"], row["steps"], row["return"], row["delay"]) == ("success", 10, 0.9, 0)


@pytest.mark.parametrize(
    ("logits", "fault"), [([0, 1], None), ([0, -np.inf], None), ([-np.inf, 0], "illegal")]
)
def test_a_masked_option_is_illegal_if_the_agent_gives_no_other_a_chance(logits, fault):
    agent = SimpleNamespace(decide=lambda _: [Decision(np.array(logits, float))])
    [decision] = answered(agent, [Request((), Question("Go?"), allowed=(True, False))])
    assert decision.fault == fault


def test_always_no_succeeds_late_where_the_oracle_does_not():
    for late, best in zip(holder("always-no"), holder("oracle"), strict=True):
        assert late["outcome"] == best["outcome"] == "success"
        if late["access"] == "TB":
            assert (late["delay"], best["delay"]) == (8, 0)
            assert best["return"] - late["return"] >= 0.24 - 1e-9
        else:
            assert late["return"] == best["return"]


def test_always_yes_releases_early():
    assert all(row["early_release"] for row in holder("always-yes"))


def test_the_world_tracker_releases_on_crossings_that_it_never_saw():
    pairs = list(zip(holder("world-tracker"), holder("oracle"), strict=True))[1::2]
    assert all(tracker["return"] > oracle["return"] for tracker, oracle in pairs)


def test_a_timer_counts_the_times_it_is_asked():
    for row in holder("timer:2"):
        assert [one["choice"] for one in row["decisions"]] == [0, 0, 1]


@pytest.mark.parametrize("role", ["holder_0", "holder_1", "traveller_0"])
def test_any_role_can_be_the_one_that_spoils_the_game(role):
    rows = agents.run({role: agents.load("always-yes")}, relay_env.episodes(12, role=role))
    assert {row["role"] for row in rows} == {role}
    assert ("closed_gate" if role == "traveller_0" else "early_release") in {
        r["outcome"] for r in rows
    }


def test_conditions_run_together_give_the_rows_of_each_alone():
    team = {"holder_0": Planted(), "holder_1": agents.load("timer:20")}
    conditions = [
        agents.NO_EDIT,
        Condition("now", [YES]),
        Condition("late", [YES], steps=range(14, 99)),
        Condition("seen", [YES], event="saw_crossing"),
        Condition("offset", offset=9.0, steps=range(18, 20)),
    ]
    together = agents.run(team, EPISODES, conditions, batch_size=5)
    alone = [agents.run(team, [one], [c])[0] for one in EPISODES for c in conditions]
    assert together == alone
    assert len({row["return"] for row in together}) > 10


class Patient(Planted):
    """Remembers only the belief, so that it is often asked the same. It shows its prompt."""

    def observe(self, memories, observations):
        return [BELIEFS[view.truth["belief"]] for view in observations]

    def decide(self, requests):
        self.calls["batches"] += 1
        self.calls.update(request.seed for request in requests)
        answers = zip(super().decide(requests), requests, strict=True)
        return [replace(answer, prompt=f"{id(self)} {asked.memory}") for answer, asked in answers]


def test_an_agent_that_repeats_is_asked_less_and_in_fewer_batches_for_the_same_rows():
    agent, episodes = Patient(routing=5.0), EPISODES[:6]
    team = {"holder_0": agent, "holder_1": Patient(routing=5.0)}
    conditions = [agents.NO_EDIT, Condition("late", [YES], steps=range(14, 99))]
    asked_each_step, calls = agents.run(team, episodes, conditions), agent.calls
    agent.repeats, agent.calls = True, Counter()
    assert agents.run(team, episodes, conditions) == asked_each_step
    assert 0 < 3 * agent.calls["decide"] < calls["decide"]
    assert 0 < 3 * agent.calls["batches"] < calls["batches"]
    first = asked_each_step[0]["decisions"]
    assert all(calls[episodes[0].seed, 0, d["step"]] for d in first if d["role"] == "holder_0")


def test_a_wrapper_does_not_inherit_that_an_agent_repeats():
    class Wrapper:
        def __getattr__(self, name):
            return getattr(inner, name)

    inner = SimpleNamespace(repeats=True)
    assert repeats(inner) and not repeats(Wrapper())


def test_conditions_that_act_alike_share_one_world_and_one_memory():
    one, many = Planted(), Planted()
    agents.run({"holder_0": one}, EPISODES)
    agents.run({"holder_0": many}, EPISODES, [Condition(str(n), [Shift({})]) for n in range(9)])
    assert many.calls["observe"] == one.calls["observe"]


def test_an_event_condition_acts_as_the_oracle_does():
    rows = agents.run({"holder_0": Planted()}, EPISODES, [Condition("c", [YES], event="belief")])
    assert [row["actions"] for row in rows] == [row["actions"] for row in holder("oracle")]


def test_a_condition_touches_only_its_role_and_its_steps():
    agent = Planted()
    condition = Condition("c", [Shift({"s.4.0": ACTION})], role="holder_1", steps=range(9, 12))
    rows = agents.run({"holder_0": agent, "holder_1": agent}, EPISODES, [condition])
    decisions = [one for row in rows for one in row["decisions"]]
    for one in decisions:
        meant = one["role"] == "holder_1" and 9 <= one["step"] < 12
        assert one["edited"] == meant == (one["margin"] > -2.5)
    assert any(one["edited"] for one in decisions)


def test_noise_is_paired_across_conditions_and_differs_by_role_and_episode():
    rows = agents.run(agents.load("random"), EPISODES[::2], [Condition("a"), Condition("b")])
    assert rows[0]["actions"] == rows[1]["actions"] != rows[2]["actions"]
    by_role = np.array(rows[0]["actions"]).T
    assert (by_role[0] != by_role[1]).any()


def test_sampling_follows_the_softmax():
    decision = Decision(2 * np.log([0.2, 0.7, 0.1]), temperature=2.0)
    counts = Counter(sample(decision, 0, 0, step) for step in range(4000))
    assert [counts[i] / 4000 for i in range(3)] == pytest.approx([0.2, 0.7, 0.1], abs=0.025)


def test_an_agent_that_is_not_privileged_gets_no_labels():
    class Spy:
        sites = {}  # noqa: RUF012

        def start(self, role):
            return ()

        def observe(self, memories, observations):
            truths.extend(view.truth for view in observations)
            return memories

        def decide(self, requests):
            return [Decision.certain(0, one.question) for one in requests]

    truths = []
    [row] = agents.run(Spy(), relay_env.episodes(1, max_cycles=5))
    assert (row["outcome"], truths) == ("timeout", [None] * 15)


@pytest.mark.parametrize(
    ("conditions", "cause"),
    [
        ([Condition("a"), Condition("a")], "two conditions"),
        ([Condition("a", [YES], role="holder_1")], "no sites"),
        ([Condition("a", [YES], role="holder_2")], "holder_2"),
        ([Condition("a", [YES], event="sunrise")], "sunrise"),
        ([Condition("a", [Shift({"s.9.0": ACTION})])], "s.9.0"),
        ([Condition("a", [Shift({"s.0.0": [1.0]})])], "width 4"),
    ],
)
def test_bad_conditions_are_refused(conditions, cause):
    with pytest.raises(InputError, match=cause):
        agents.run({"holder_0": Planted()}, EPISODES, conditions)
