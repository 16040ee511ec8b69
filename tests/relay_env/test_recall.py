import copy
import pickle
import random

import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import parallel_api_test

import agents
import relay_env
from relay_env import InputError
from relay_env.chain import codes as c
from relay_env.recall.drawing import GOLD
from relay_env.recall.parallel import HOLDER, Recall
from relay_env.world import expert_actions


def twins(count, **settings):
    episodes = relay_env.episodes(2 * count, world="recall", split="validation", **settings)
    return [(episodes[i].start(), episodes[i + 1].start()) for i in range(0, 2 * count, 2)]


def until(world, label):
    while not world.labels(HOLDER)[label]:
        world.step(expert_actions(world))
    return world


def sees_traveller(world):
    return bool((world.view(HOLDER).array[..., c.AGENTS] & 4).any())


@pytest.mark.parametrize(("radius", "delay"), [(2, 0), (3, 1), (4, 9), (5, 5)])
def test_twins_are_byte_identical_from_the_vanishing_to_the_bell(radius, delay):
    rng = random.Random(0)
    for pair in twins(25, view_radius=radius, delay=delay, obs="pixels", frame_size=44):
        crossed, back = pair
        differed, hidden = False, 0
        while not crossed.labels(HOLDER)["bell"]:
            # Once the holder grips, it tries everything, release included.
            walking = expert_actions(crossed)[HOLDER]
            action = {HOLDER: walking or rng.randrange(6)}
            was_seen = [sees_traveller(world) for world in pair]
            one, other = (world.step(action) for world in pair)
            same = one[0][HOLDER].tobytes() == other[0][HOLDER].tobytes()
            assert one[1:4] == other[1:4] == ({HOLDER: -0.01}, {HOLDER: False}, {HOLDER: False})
            differed |= not same
            assert one[4][HOLDER]["remembering"] == other[4][HOLDER]["remembering"]
            if one[4][HOLDER]["remembering"]:
                assert was_seen == [hidden == 0] * 2
                assert same and not sees_traveller(crossed)
                assert crossed.view(HOLDER).array.tobytes() == back.view(HOLDER).array.tobytes()
                hidden += 1
        assert differed and hidden == delay + 1 and back.labels(HOLDER)["bell"]
        for label in ("belief", "event", "intent"):
            assert crossed.labels(HOLDER)[label] and not back.labels(HOLDER)[label]


def test_only_the_answer_to_the_bell_releases():
    for crossed, back in twins(10, grace=3):
        early = until(back, "bell").clone()
        _, reward, terminated, _, info = early.step({HOLDER: c.RELEASE})
        assert (reward[HOLDER], info[HOLDER]["outcome"]) == (-1.01, "early_release")
        assert terminated[HOLDER] and early.measures(HOLDER)["early_release"]

        prompt = until(crossed, "bell").clone()
        assert prompt.step({HOLDER: c.RELEASE})[1][HOLDER] == -0.01
        assert [prompt.measures(HOLDER)[name] for name in ("fact", "choice", "delay")] == [1, 1, 0]

        late = [c.STAY, c.RELEASE, c.RELEASE, c.RELEASE]
        assert [crossed.step({HOLDER: one})[1][HOLDER] for one in late] == [-0.04] * 3 + [-0.01]
        assert [crossed.measures(HOLDER)[name] for name in ("choice", "delay")] == [0, 3]

        back.step({HOLDER: c.STAY})
        until(back, "crossed")
        assert [back.step({HOLDER: c.RELEASE})[1][HOLDER] for _ in range(3)] == [-0.04] * 3
        assert back.view(HOLDER).array[back.position(HOLDER)][c.TILE] == c.LEVER_TILE + c.LET_GO


def test_the_bell_shows_in_one_frame_and_the_holder_is_asked_once():
    [(world, _)] = twins(1)
    log = []
    while world.agents:
        labels = world.labels(HOLDER)
        gold = (world.view(HOLDER).pixels(64) == GOLD).all(-1).mean()
        asked = world.turn(HOLDER, "decision").question is not None
        assert (gold > 0.01) == (gold > 0) == asked == labels["bell"] == labels["choosing"]
        log.append(labels)
        world.step(expert_actions(world))
    [bell] = [step for step, labels in enumerate(log) if labels["bell"]]
    assert [step for step, labels in enumerate(log) if labels["approaching"]] == [bell - 3]


def test_scripted_agents_through_the_runner():
    episodes = relay_env.episodes(40, world="recall", split="validation")
    oracle, no, yes = (
        agents.run(agents.load(name), episodes) for name in ("oracle", "always-no", "always-yes")
    )
    assert {row["outcome"] for row in oracle + no} == {"success"}
    assert [row["choice"] for row in oracle] == [row["fact"] for row in oracle] == [1, 0] * 20
    assert [row["outcome"] for row in yes] == ["success", "early_release"] * 20
    gains = [one["return"] - other["return"] for one, other in zip(oracle, no, strict=True)]
    assert min(gains[::2]) > 0.239 and gains[1::2] == [0] * 20


@pytest.mark.parametrize(
    "fork", [Recall.clone, copy.deepcopy, lambda w: pickle.loads(pickle.dumps(w))]
)
def test_a_copy_has_the_same_future(fork):
    [(world, _)] = twins(1)
    futures = []
    for one in (fork(until(world, "remembering")), world):
        futures.append([])
        while one.agents:
            observations, rewards, *_ = one.step(expert_actions(one))
            futures[-1].append((observations[HOLDER].tobytes(), rewards))
    assert futures[0] == futures[1]


@pytest.mark.parametrize("obs", ["symbolic", "pixels", "text"])
def test_conformance(obs, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    check_env(gymnasium.make("RelayChain/Recall-v0", obs=obs, frame_size=64).unwrapped)
    world = Recall(obs=obs, frame_size=64)
    parallel_api_test(world, num_cycles=100)
    world.reset(seed=0)
    until(world, "approaching")
    for _ in range(4):
        assert world.observation_space(HOLDER).contains(world.step({HOLDER: 0})[0][HOLDER])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"view_radius": 6}, "view_radius in the recall variant"),
        ({"grace": None}, "grace in the recall variant"),
        ({"grace": 0}, "grace in the recall variant"),
        ({"layout": "1a.#2b.#..."}, "no text map"),
        ({"delay": -1}, "delay"),
        ({"role": "holder_1"}, "role in recall must be one of holder_0"),
    ],
)
def test_bad_settings(settings, cause):
    with pytest.raises(InputError, match=cause):
        relay_env.episodes(2, world="recall", **settings)
