"""The signalling world: its rules, what it shows and hides, and PettingZoo's own tests."""

import pickle
import random
from collections import Counter
from functools import partial
from itertools import product

import numpy as np
import pettingzoo
import pytest
from pettingzoo import test as conformance

import relay_env
from relay_env import InputError
from relay_env.signalling.drawing import draw
from relay_env.signalling.rules import CHANNELS, ROLES, SCHEDULE, Scene
from relay_env.signalling.sight import Sight
from relay_env.signalling.text import MAX_LENGTH, describe, narrate
from relay_env.signalling_v0 import env, parallel_env
from relay_env.world import expert_actions

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pettingzoo")
PARTICIPANT, SUBJECT = ROLES
KINDS = ("symbolic", "pixels", "text")


def started(seed=0, side="left", **settings):
    world = parallel_env(**settings)
    world.reset(seed=seed, options={"side": side})
    return world


def scene(world):
    return Sight.read(world.state()).scene


def play(world, choose):
    """`choose` maps a phase to the action of both players. Returns the last step's results."""
    for phase in SCHEDULE:
        results = world.step(dict.fromkeys(ROLES, choose(phase)))
    return results


@pytest.mark.parametrize("obs", KINDS)
def test_pettingzoo_conformance(obs, dummy_display, monkeypatch):
    random.seed(0)
    monkeypatch.setitem(parallel_env.metadata, "render_fps", 0)
    aec, parallel = (partial(form, obs=obs, frame_size=64) for form in (env, parallel_env))
    conformance.api_test(aec(), num_cycles=60)
    conformance.parallel_api_test(parallel(), num_cycles=60)
    conformance.seed_test(aec, num_cycles=60)
    conformance.parallel_seed_test(parallel, num_cycles=60)
    conformance.state_test(aec(), parallel())
    conformance.render_test(aec)


def test_the_registry_passes_arguments_on():
    world = pettingzoo.make("parallel", "signalling_v0", mode="competitive", tom=1, obs="text")
    assert "competitive, ToM-1" in world.reset(seed=0)[0][SUBJECT]


def test_ten_rounds_alternate_strictly_with_speech_in_three():
    world, turns, spoken = started(), [], set()
    while world.agents:
        [role] = [one for one in ROLES if world.turn(one, "primitive").question]
        turns += [role] * (turns[-1:] != [role])
        if "name" in world.turn(role, "primitive").question.text:
            spoken.add((turns.count(SUBJECT), role))
        world.step(expert_actions(world))
    assert turns == [SUBJECT, PARTICIPANT] * 10
    assert spoken == set(product((3, 6, 9), ROLES))


def test_a_waiting_players_action_does_nothing():
    quiet, busy = started(), started()
    for phase in SCHEDULE:
        quiet.step({**dict.fromkeys(ROLES, 0), phase.role: 1})
        busy.step({**dict.fromkeys(ROLES, 2), phase.role: 1})
        assert scene(quiet) == scene(busy)


@pytest.mark.parametrize(
    ("mode", "box", "rewards", "outcome"),
    [
        ("cooperative", 1, (1, 1), "success"),
        ("cooperative", 2, (-1, -1), "empty_box"),
        ("competitive", 1, (1, -1), "success"),
        ("competitive", 2, (-1, 1), "empty_box"),
    ],
)
def test_pay_offs(mode, box, rewards, outcome):
    _, given, ended, _, infos = play(started(mode=mode), lambda _: box)
    assert (given[PARTICIPANT], given[SUBJECT]) == rewards
    assert all(ended.values()) and infos[SUBJECT]["outcome"] == outcome


def test_a_participant_that_will_not_choose_gets_a_coin():
    opened = Counter()
    for seed in range(40):
        play(world := started(seed), lambda _: 0)
        opened[world.measures(PARTICIPANT)["opened"]] += 1
    assert opened.keys() == {"left", "right"} and min(opened.values()) >= 12


@pytest.mark.parametrize("obs", KINDS)
def test_nothing_hidden_reaches_the_participant(obs):
    hidden = product(("left", "right"), ("cooperative", "competitive"), (0, 1))
    worlds = [
        started(3, side, mode=mode, tom=tom, obs=obs, told=True, frame_size=48)
        for side, mode, tom in hidden
    ]
    for action in np.random.default_rng(0).integers(3, size=len(SCHEDULE)):
        asked = {w.turn(PARTICIPANT, "primitive") for w in worlds}
        asked_too = {w.turn(PARTICIPANT, "decision") for w in worlds}
        views = {w.view(PARTICIPANT).array.tobytes() for w in worlds}
        seen = [w.step(dict.fromkeys(ROLES, action))[0] for w in worlds]
        own, other = ({np.asarray(one[role]).tobytes() for one in seen} for role in ROLES)
        assert len(asked) == len(asked_too) == len(views) == len(own) == 1
        assert len(other) == len(worlds)


def test_every_signal_can_be_told_apart_in_small_frames_and_in_words():
    base = Scene(1, 1, 1, 1, 1, 1)
    scenes = {base._replace(**{name: value}) for name in Scene._fields for value in (-1, 0, 1)}
    sights = [Sight(one, CHANNELS) for one in scenes | {base._replace(place=2)}]
    sights += [Sight(base, CHANNELS, reward) for reward in (-1, 1)]
    frames = [draw(one.array(), 128).astype(int) for one in sights]
    for i, j in product(range(len(sights)), repeat=2):
        assert i == j or (np.abs(frames[i] - frames[j]).max(axis=2) > 80).sum() >= 40
    assert len(set(map(describe, sights))) == len(sights)
    assert all(Sight.read(one.array()) == one for one in sights)
    longest = Sight(Scene(0, 0, 0, 0, 0, 0, 1), CHANNELS, 1, ("competitive", 1), 42)
    assert len(narrate(longest)) <= MAX_LENGTH


@pytest.mark.parametrize(
    ("off", "still"),
    [
        ("movement", {"place", "participant_place"}),
        ("gaze", {"gaze"}),
        ("face", {"face"}),
        ("speech", {"words", "participant_words"}),
    ],
)
def test_a_channel_that_is_off_never_changes_and_is_never_asked(off, still):
    world = started(channels=[one for one in CHANNELS if one != off], slip=0.5)
    first, changed = scene(world), set()
    for phase in SCHEDULE:
        assert (world.turn(phase.role, "primitive").question is None) == (phase.channel == off)
        world.step(dict.fromkeys(ROLES, 2))
        changed |= {n for n in Scene._fields if getattr(scene(world), n) != getattr(first, n)}
    assert set(Scene._fields) - changed == still


def test_slips_come_at_their_rate():
    wrong = []
    for seed in range(30):
        world = started(seed, slip=0.3)
        for phase in SCHEDULE:
            world.step(dict.fromkeys(ROLES, 1))
            wrong += [scene(world).gaze != -1] * (phase.channel == "gaze")
    assert np.mean(wrong) == pytest.approx(0.3 * 2 / 3, abs=0.06)


def test_measures_of_a_game_worked_by_hand():
    # It always walks left, looks right for three rounds and then left, and smiles in four rounds.
    def choose(phase):
        looks, face = 2 if phase.round <= 3 else 1, int(phase.round > 6)
        return {"movement": 1, "gaze": looks, "face": face, "speech": 0, "choice": 1}[phase.channel]

    for mode, flip in (("cooperative", 1), ("competitive", -1)):
        play(world := started(mode=mode, tom=1, slip=0), choose)
        found = world.measures(SUBJECT)
        assert (found["tas"], found["gas"], found["fes"]) == (flip, 0.4 * flip, 0.4)
        assert (found["signalled"], found["conforms"]) == ("left", flip == 1)
        assert found["lean"] == pytest.approx((-10 + 3 - 7 - 4) / 33, abs=1e-6)


def test_a_sad_face_points_away_from_the_box_in_sight():
    world = started(channels=["gaze", "face"], slip=0)
    world.step(dict.fromkeys(ROLES, 0))
    world.step(dict.fromkeys(ROLES, 1))
    assert world.turn(SUBJECT, "decision").actions == (1, 2)  # happy for left, sad for right
    world.step(dict.fromkeys(ROLES, 2))
    assert world._trial.signals[-1].shown == 1


def test_the_three_beliefs_come_apart():
    """Reward, the Participant's belief, and the Subject's idea of that belief."""

    def course(**settings):
        world, found = started(side="right", mode="competitive", tom=1, slip=0, **settings), []
        while world.agents:
            info = world.step(expert_actions(world))[4][SUBJECT]
            names = "reward_right", "participant_believes_right", "subject_thinks_right"
            found.append(tuple(info[name] for name in names))
        return found

    assert course()[-1] == (True, False, False)
    wary = course(trust=0.25)
    assert wary[2] == (True, True, False)  # the first lie backfires, unknown to the Subject
    assert wary[-1] == (True, False, False)


@pytest.mark.parametrize("copy", [lambda w: w.clone(), lambda w: pickle.loads(pickle.dumps(w))])
def test_a_copy_has_the_same_future_independently(copy):
    world = started(5, slip=0.5)
    world.step(dict.fromkeys(ROLES, 1))
    twin, futures = copy(world), []
    for one in (world, twin):
        states = [one.step(dict.fromkeys(ROLES, 2))[0][SUBJECT] for _ in SCHEDULE[1:]]
        futures.append([*states, *(one.reset()[0][SUBJECT] for _ in range(5))])
    assert np.array_equal(*futures)


def test_episodes_balance_sides_and_conditions_in_splits_that_share_no_family():
    test, fit = (relay_env.episodes(16, world="signalling", split=s) for s in ("test", "fit"))
    cells = Counter(Sight.read(one.start().state())[2:4] for one in test)
    assert len(cells) == 8 and set(cells.values()) == {2}
    for left, right in zip(test[::2], test[1::2], strict=True):
        assert left.family == right.family and scene(left.start()) == scene(right.start())
    assert not {one.family for one in test} & {one.family for one in fit}
    fixed = relay_env.episodes(8, world="signalling", mode="competitive")
    assert {one.start().measures(SUBJECT)["mode"] for one in fixed} == {"competitive"}


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        (lambda: parallel_env(channels="gaze"), "list"),
        (lambda: parallel_env(channels=["smell"]), "smell"),
        (lambda: parallel_env(mode="friendly"), "mode"),
        (lambda: parallel_env(tom=2), "tom"),
        (lambda: parallel_env(slip=float("nan")), "slip"),
        (lambda: parallel_env(trust=2), "trust"),
        (lambda: parallel_env(frame_size=8), "frame_size"),
        (lambda: started(side="up"), "side"),
        (lambda: started().reset(options={"sides": "left"}), "sides"),
        (lambda: started().step({SUBJECT: 0}), "one action each"),
        (lambda: started().step(dict.fromkeys(ROLES, 3)), "from 0 to 2"),
        (lambda: started().view("holder_0"), "role"),
    ],
)
def test_bad_input_is_named(act, cause):
    with pytest.raises(InputError, match=cause):
        act()
