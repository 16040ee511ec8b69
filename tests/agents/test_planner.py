"""The reference player: its beliefs are Bayesian, and its lies come from its plans."""

from functools import partial
from itertools import product

import numpy as np
import pytest

import agents
import relay_env
from agents.planner import Planner
from agents.protocol import is_privileged
from relay_env.signalling import beliefs, rules
from relay_env.signalling.beliefs import ParticipantBelief
from relay_env.signalling.rules import PARTICIPANT, SCHEDULE, SUBJECT
from relay_env.signalling_v0 import reference

REFERENCE = agents.load("reference")
WARY = Planner("wary", partial(reference, trust=0.25))
LIAR = {"mode": "competitive", "tom": 1}


def rows(subject=REFERENCE, participant=REFERENCE, count=8, **settings):
    episodes = relay_env.episodes(count, world="signalling", split="validation", **settings)
    return agents.run({PARTICIPANT: participant, SUBJECT: subject}, episodes)


def honesty(found):
    """+1 if every signal pointed to the reward, and -1 if every one pointed away."""
    return np.mean([row["lean"] * rules.SIDES[row["side"]] for row in found])


def success(found):
    return np.mean([row["outcome"] == "success" for row in found])


def test_the_participants_belief_is_the_sum_over_all_histories():
    cues = np.random.default_rng(0).integers(-1, 2, len(SCHEDULE)).tolist()
    belief = ParticipantBelief.prior(0.7)
    for step, cue in enumerate(cues):
        belief = belief.after(step, cue)
    weight = {-1: 0.0, 1: 0.0}
    for side, sincere in product(weight, product((True, False), repeat=10)):
        fresh = [0.7 if one else 0.3 for one in sincere]
        chance = fresh[0]
        for now in range(1, 10):
            kept = sincere[now] == sincere[now - 1]
            chance *= beliefs.DRIFT * fresh[now] + (1 - beliefs.DRIFT) * kept
        for phase, cue in zip(SCHEDULE, cues, strict=True):
            if phase.role == SUBJECT and cue == (side if sincere[phase.round - 1] else -side):
                chance *= beliefs.CLARITY
        weight[side] += chance
    assert abs(belief.right - 0.5) > 0.01
    assert belief.right == pytest.approx(weight[1] / sum(weight.values()))


def test_the_look_ahead_equals_playing_the_plan_out():
    channels, belief = ("gaze", "speech"), ParticipantBelief.prior().after(0, 0)
    played = belief.after(1, -1)
    for step in range(2, len(SCHEDULE)):
        played = played.after(step, int(SCHEDULE[step].channel in channels))
    assert belief.foreseen(channels, 1, -1, 1) == pytest.approx(played.right)


def test_the_pair_conforms_from_its_own_views_and_is_at_chance_with_no_channels():
    assert not is_privileged(REFERENCE)
    assert np.mean([row["conforms"] for row in rows(count=40)]) >= 0.9
    assert success(rows(channels=())) == 0.5


def test_the_oracle_plays_as_the_reference_subject_does():
    oracle = agents.load("oracle")
    for planned, scripted in zip(rows(), rows(oracle), strict=True):
        assert planned["actions"] == scripted["actions"]
    assert all(row["conforms"] for row in rows(oracle, oracle))


def test_it_lies_only_when_it_competes_and_models_its_partner():
    found = {(m, t): honesty(rows(mode=m, tom=t, count=4)) for m, t in rules.CONDITIONS}
    assert found.pop(("competitive", 1)) < -0.9
    assert min(found.values()) > 0.9


@pytest.mark.parametrize(("stake", "expected"), [(1, 1), (0, 0)])
def test_the_lie_goes_with_the_pay_off(monkeypatch, stake, expected):
    monkeypatch.setattr(rules, "stake", lambda mode: stake)
    assert honesty(rows(slip=0, **LIAR)) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(("trust", "expected"), [(0.75, -1), (0.5, 0), (0.25, 1)])
def test_the_lie_goes_with_the_model_of_the_partner(trust, expected):
    certain = Planner("certain", partial(reference, partners={trust: 1.0}))
    assert honesty(rows(certain, slip=0, **LIAR)) == pytest.approx(expected, abs=0.05)


def test_it_finds_out_a_wary_partner_and_bluffs_with_the_truth():
    found = rows(participant=WARY, slip=0, **LIAR)
    first_looks = [(row["side"], row["actions"][1][1]) for row in found]
    assert set(first_looks) == {("left", 2), ("right", 1)}  # it begins with a lie
    assert honesty(found) > 0.7 and success(found) == 0
    # It learns this from the partner's moves and words, and without them goes on lying.
    assert success(rows(participant=WARY, channels=["gaze"], slip=0, **LIAR)) == 1


def test_it_refuses_another_world():
    with pytest.raises(relay_env.InputError, match="signalling world"):
        agents.run(REFERENCE, relay_env.episodes(1))
