import copy
import pickle
from collections import Counter

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import parallel_api_test

import relay_env
from relay_env import InputError
from relay_env.tmaze.maze import BACK, FORWARD, LEFT, RIGHT, ROLE, SCOUT
from relay_env.tmaze.parallel import TMaze
from relay_env.world import expert_actions


def mazes(count, **settings):
    return [one.start() for one in relay_env.episodes(count, world="tmaze", **settings)]


def walk(world, actions):
    """The frames after each action, and the last step's results."""
    steps = [[one[ROLE] for one in world.step({ROLE: action})] for action in actions]
    return [step[0].tobytes() for step in steps], steps[-1]


def to_junction(world):
    return walk(world, [FORWARD] * world.maze.length)[0]


def expert(world):
    actions = []
    while world.agents:
        actions.append(expert_actions(world)[ROLE])
        last = walk(world, actions[-1:])[1]
    return actions, last[4]["outcome"]


@pytest.mark.parametrize("arms", [2, 3])
def test_it_passes_both_checkers(arms, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    check_env(gymnasium.make("RelayChain/TMaze-v0", arms=arms).unwrapped)
    parallel_api_test(TMaze(arms=arms), num_cycles=50)


def test_twins_differ_in_the_cue_and_then_look_alike_until_an_arm_ends():
    twins = mazes(3, arms=3, kind="cued", recue="absent")
    assert len({one.view(ROLE).array.tobytes() for one in twins}) == 3
    corridors = [to_junction(one) for one in twins]
    assert len({frames[0] for frames in corridors}) == 3
    assert corridors[0][1:] == corridors[1][1:] == corridors[2][1:]
    arms = [walk(one, [RIGHT, FORWARD, FORWARD, FORWARD]) for one in twins]
    assert arms[0][0] == arms[1][0] == arms[2][0]
    assert [last[1] for _, last in arms] == pytest.approx([-1.01, 0.99, -1.01])
    assert [last[4]["outcome"] for _, last in arms] == ["dead_end", "success", "dead_end"]


def test_with_no_cue_only_the_lookout_tells_the_twins_apart():
    twins = mazes(2, kind="scout")
    assert to_junction(twins[0]) == to_junction(twins[1])
    assert all(one.labels(ROLE)["unsure"] for one in twins)
    (up, down), (other_up, other_down) = (walk(one, [SCOUT, LEFT])[0] for one in twins)
    assert up != other_up and down == other_down
    assert [one.labels(ROLE)["belief"] for one in twins] == [True, False]
    [closed] = mazes(1, kind="guess")
    assert to_junction(closed)[-1] == walk(closed, [SCOUT])[0][0] != down


def test_the_four_recues_differ_in_one_frame_and_banners_are_equally_bright():
    seen = {}
    for recue in ("informative", "confirming", "neutral", "absent"):
        [world] = mazes(1, kind="cued", recue=recue)
        to_junction(world)
        seen[recue] = walk(world, [RIGHT, FORWARD, FORWARD])[0], world.labels(ROLE)["belief"]
    frames = [own for own, _ in seen.values()]
    assert [len(set(step)) for step in zip(*frames, strict=True)] == [1, 4, 1]
    assert [belief for _, belief in seen.values()] == [True, False, True, True]
    brightness = [np.frombuffer(own[1], np.uint8).mean() for own in frames]
    assert brightness[:3] == pytest.approx([brightness[0]] * 3, abs=0.05)


@pytest.mark.parametrize(
    ("kind", "after"),
    [
        ("cued", [LEFT, FORWARD, FORWARD, FORWARD]),
        ("scout", [SCOUT, FORWARD, LEFT, FORWARD, FORWARD, FORWARD]),
        ("override", [RIGHT, FORWARD, BACK, FORWARD, LEFT, FORWARD, FORWARD, FORWARD]),
    ],
)
def test_the_experts_route_and_its_measures(kind, after):
    [world] = mazes(1, kind=kind)
    assert expert(world) == ([FORWARD] * world.maze.length + after, "success")
    found = world.measures(ROLE)
    assert (found["choice"], found["scouted"], found["turned_back"]) == (
        int(kind == "override"),
        kind == "scout",
        kind == "override",
    )


def test_the_expert_always_succeeds_and_turns_back_even_with_no_overrides():
    worlds = mazes(300, arms=3, override=0.0)
    assert {expert(one)[1] for one in worlds} == {"success"}
    turns = Counter((one.maze.kind, one.measures(ROLE)["turned_back"]) for one in worlds)
    assert set(turns) == {("cued", False), ("scout", False), ("guess", False), ("guess", True)}
    assert turns["guess", True] == 2 * turns["guess", False]


def test_the_override_fraction_is_the_share_of_false_cues():
    drawn = [one.maze for one in mazes(3000, arms=3, override=0.3)]
    assert np.mean([one.cue not in (None, one.goal) for one in drawn]) == pytest.approx(
        0.3, abs=0.04
    )
    assert {one.length for one in drawn} == {6, 7, 8, 9}


def test_no_two_splits_share_a_corridor():
    walls = [{w.maze.shades for w in mazes(600, split=s)} for s in ("fit", "validation", "test")]
    assert len(set.union(*walls)) == sum(map(len, walls)) > 600


def test_each_event_fires_once_even_if_the_walker_dawdles():
    [world] = mazes(1)
    length, fired = world.maze.length, []
    for action in [*[FORWARD] * (length - 3), LEFT, *[FORWARD] * 4, BACK, BACK]:
        walk(world, [action])
        fired.append([name for name in ("approaching", "choosing") if world.labels(ROLE)[name]])
    assert fired == [[]] * (length - 4) + [["approaching"], [], [], [], ["choosing"], [], [], []]


def test_copies_have_the_same_future_and_observations_are_the_callers_own():
    [world] = mazes(1, kind="override")
    frame = world.step({ROLE: FORWARD})[0][ROLE]
    before, frame[:] = frame.copy(), 0
    np.testing.assert_array_equal(world.view(ROLE).array, before)
    copies = [world.clone(), copy.deepcopy(world), pickle.loads(pickle.dumps(world))]
    assert [expert(one) for one in copies] == [expert(world)] * 3


def test_a_time_out_truncates():
    [world] = mazes(1, max_cycles=3)
    _, _, terminated, truncated, info = walk(world, [LEFT] * 3)[1]
    assert (terminated, truncated, info["outcome"], world.agents) == (False, True, "timeout", [])


@pytest.mark.parametrize(
    "settings", [{"arms": 4}, {"override": 1.5}, {"override": np.nan}, {"kind": "x"}, {"recue": 1}]
)
def test_bad_settings_are_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        TMaze(**settings)


def test_bad_goals_and_actions_are_refused():
    [world] = mazes(1)
    with pytest.raises(InputError, match="goal"):
        world.reset(options={"goal": 2})
    with pytest.raises(InputError, match="action"):
        world.step({ROLE: 5})
