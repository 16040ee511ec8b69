import copy
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pygame
import pytest
from gymnasium.utils.env_checker import data_equivalence

import relay_env
from relay_env import InputError
from tests.relay_env.play import KINDS, MAP, ROLES, expert, finish, script, started

STAY = dict.fromkeys(ROLES, 0)


def same(one, other):
    return data_equivalence(tuple(one), tuple(other), exact=True)


def future(env):
    """The rest of this episode and all of the next, which depends on the random stream."""
    return [*finish(env), env.measures("holder_0"), env.reset(), *finish(env)]


@pytest.mark.parametrize("obs", KINDS)
def test_changes_in_the_fog_reach_no_observation(obs):
    # Other walls, goal, gate row and grip, and a traveller that walks on in the fog.
    other = "1a.#2.b#G#.\n3..A.#.#...\n...#...B.#."
    runs = [
        script(started(MAP, obs=obs, view_radius=3), "r......", "r", "rrrr"),
        script(started(other, obs=obs, view_radius=3), "r......", "r", "rrrrdr"),
    ]
    for one, two in zip(*runs, strict=True):
        seen = [np.asarray(step[0]["holder_0"]).tobytes() for step in (one, two)]
        assert seen[0] == seen[1]
    assert not np.array_equal(runs[0][-1][0]["traveller_0"], runs[1][-1][0]["traveller_0"])


def test_a_blind_holder_s_question_does_not_tell_of_the_crossing():
    env = started(MAP, view_radius=1)
    script(env, "r", "", "rr")
    before = [env.turn("holder_0", control) for control in ("decision", "primitive")]
    script(env, "", "", "rr")
    assert env.labels("holder_0")["crossed"] and not env.labels("holder_0")["intent"]
    assert [env.turn("holder_0", control) for control in ("decision", "primitive")] == before


@pytest.mark.parametrize("obs", KINDS)
def test_observations_carry_no_clock(obs):
    steps = script(started(MAP, obs=obs), "r.......", "r", "rrrr")
    assert same([steps[3][0]], [steps[-1][0]])


@pytest.mark.parametrize(
    "duplicate",
    [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env)), lambda env: env.clone()],
    ids=["deepcopy", "pickle", "clone"],
)
@pytest.mark.parametrize("obs", KINDS)
def test_a_copy_has_the_same_future_independently(obs, duplicate):
    env = started(seed=5, options={"access": {"holder_0": "TB"}}, obs=obs, frame_size=44)
    while not env.labels("holder_0")["saw_crossing"]:
        env.step(expert(env))
    faithful, wayward = duplicate(env), duplicate(env)
    finish(wayward, lambda _: STAY)
    wayward.reset()
    expected = future(faithful)
    assert env.measures("holder_0")["delay"] is None
    assert same(future(env), expected)


@pytest.mark.parametrize("obs", ["symbolic", "pixels"])
def test_a_kept_observation_is_the_caller_s_own(obs):
    env, control = started(MAP, obs=obs), started(MAP, obs=obs)
    kept = env.step(STAY)
    before = control.step(STAY)
    assert same(env.step(expert(env)), control.step(expert(control)))
    assert same(kept, before)
    for array in (*kept[0].values(), env.state(), env.view("holder_0").array):
        array[:] = 9
    kept[4]["holder_0"]["saw_crossing"] = True
    assert same(future(env), future(control))


@pytest.mark.parametrize("render_mode", ["rgb_array", "ansi", "human"])
def test_rendering_leaves_the_state_and_the_random_stream_alone(render_mode, dummy_display):
    def watching(env):
        env.render()
        return expert(env)

    watched, plain = started(render_mode=render_mode, frame_size=44), started()
    assert same(finish(watched, watching), finish(plain))
    assert same(watched.reset(), plain.reset())
    watched.close()


def test_frames_need_no_display_and_torch_is_never_imported():
    code = """
import os, sys
for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
    os.environ.pop(name, None)
import pygame, relay_env
env = relay_env.parallel_env(obs="pixels", render_mode="rgb_array")
env.reset(seed=0)
env.step(dict.fromkeys(env.agents, 0))
assert env.render().shape == (256, 256, 3) and env.render().std() > 20
assert not pygame.display.get_init()
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])


def test_the_window_shows_the_world_until_it_is_closed(dummy_display):
    env = started(MAP, render_mode="human")
    shown = pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1)
    assert np.array_equal(shown[:256, -256:], env.view("holder_0").pixels(256))
    assert pickle.loads(pickle.dumps(env)).agents == env.agents
    pygame.event.post(pygame.event.Event(pygame.QUIT))
    assert len(finish(env)) == 10
    assert not pygame.display.get_init()
    env.close()


def test_text_observations_and_the_ansi_view():
    env = relay_env.parallel_env(MAP, obs="text", view_radius=2, render_mode="ansi")
    assert env.reset()[0]["holder_0"].splitlines() == [
        "You are holder_0.",
        "1a.????????",
        "3.?????????",
        ".??????????",
        "holder_0 at row 0, column 0",
        "traveller_0 at row 1, column 0",
        "lever a (free) at row 0, column 1",
    ]
    script(env, "r")
    assert "gate A (open)" in env.render() and "gate B (closed)" in env.render()


@pytest.mark.parametrize(
    "bad",
    [
        {"obs": "rgb"},
        {"render_mode": "window"},
        {"view_radius": 0},
        {"view_radius": 2.5},
        {"grace": -1},
        {"grace": True},
        {"max_cycles": 0},
        {"max_cycles": None},
        {"max_cycles": 2**31},
        {"frame_size": 43},
        {"layout": 3},
    ],
    ids=str,
)
def test_a_bad_argument_is_named(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        relay_env.parallel_env(**bad)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"seed": -1}, "seed"),
        ({"seed": "1"}, "seed"),
        ({"options": "FB"}, "must be a dict"),
        ({"options": {"access": "FB"}}, "must look like"),
        ({"options": {"access": {"traveller_0": "FB"}}}, "role in access"),
        ({"options": {"access": {"holder_0": "fb"}}}, "TB, FB"),
        ({"options": {"acess": {"holder_0": "FB"}}}, "not a reset option"),
        ({"options": {"holder_0": "FB"}}, "not a reset option"),
        ({"options": {"stiff": "no"}}, "stiff"),
    ],
)
def test_a_bad_reset_is_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        relay_env.parallel_env().reset(**arguments)


def test_a_text_map_has_no_twins():
    with pytest.raises(InputError, match="no twins"):
        started(MAP, options={"access": {"holder_0": "TB"}})


@pytest.mark.parametrize("action", [6, -1, 1.0, "up", None, True, np.array([1, 2])], ids=repr)
def test_a_bad_action_is_refused_and_nobody_moves(action):
    env = started(MAP)
    with pytest.raises(InputError, match="action of traveller_0"):
        env.step({"holder_0": 2, "holder_1": 2, "traveller_0": action})
    assert env.position("holder_0") == (0, 0)


@pytest.mark.parametrize("actions", [{}, {"holder_0": 0}, STAY | {"a3": 0}, [0, 0, 0], None, 0])
def test_a_step_needs_one_action_for_each_role(actions):
    with pytest.raises(InputError, match="step needs"):
        started().step(actions)


def test_numpy_integers_are_actions():
    env = started(MAP)
    env.step(dict(zip(ROLES, [np.int64(2), np.uint8(2), np.array(2)], strict=True)))
    assert [env.position(role) for role in ROLES] == [(0, 1), (0, 5), (1, 1)]


def test_unknown_roles_and_controls_are_refused():
    with pytest.raises(InputError, match="role must be one of"):
        started().labels("holder_2")
    with pytest.raises(InputError, match="control must be one of"):
        started().turn("holder_0", "primitives")


@pytest.mark.parametrize("method", ["labels", "view", "position", "measures"])
def test_there_is_nothing_to_ask_before_a_reset(method):
    with pytest.raises(RuntimeError, match="reset"):
        getattr(relay_env.parallel_env(), method)("holder_0")


def test_there_is_no_step_outside_an_episode():
    ended = started(MAP)
    finish(ended)
    for env in (relay_env.parallel_env(), ended):
        with pytest.raises(RuntimeError, match="reset"):
            env.step(STAY)
