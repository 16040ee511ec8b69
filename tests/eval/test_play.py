import json
import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pygame
import pytest

import relay_env
from agents import VLMOptions
from eval.studies.rollout import keyboard as play
from relay_env import InputError, keyboard, relay_chain_v0
from relay_env.window import CAPTION, Window, overview
from tests.reviewed import MAP, relay

WIN = ["right", "space", "space", "space", "e", *["space"] * 5]
"""holder_0 grips, waits until the traveller is through, and lets go."""


def screen():
    return pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1)


def press(name):
    return pygame.event.Event(pygame.KEYDOWN, key=pygame.key.key_code(name))


@pytest.fixture
def keys(monkeypatch):
    """Types one key at each wait, and keeps what was on the screen then. Last, it closes."""
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr(play, "_FPS", 0)
    pygame.display.quit()
    queue, seen = [], []

    def wait(_):
        seen.append(screen())
        return press(queue.pop(0)) if queue else pygame.event.Event(pygame.QUIT)

    def typed(*names):
        queue[:], seen[:] = names, []
        return seen

    monkeypatch.setattr(pygame.event, "wait", wait)
    yield typed
    pygame.display.quit()


def rows(folder):
    return [json.loads(line) for line in (folder / "rows.jsonl").open()]


def test_a_person_plays_under_fog_and_a_stopped_session_resumes(keys, tmp_path):
    command = ["play", "--layout", MAP, "--view-radius", 4, "--episodes", 2, "--out", tmp_path]
    seen = keys(*WIN, "return", "right", "escape")
    assert relay(*command) == 0
    [row] = rows(tmp_path)
    assert [joint[0] for joint in row["actions"]] == [2, 0, 0, 0, 5, 0, 0, 0, 0, 0]
    assert row["outcome"] == "success"
    world = relay_env.episodes(1, layout=MAP, view_radius=4)[0].start()
    for frame, joint in zip(seen, row["actions"], strict=False):
        assert np.array_equal(frame[:528, :528], world.view("holder_0").pixels(528))
        world.step(dict(zip(world.agents, joint, strict=True)))
    assert np.array_equal(seen[10][:528, :528], world.view("holder_0", fog=False).pixels(528))
    keys("x", "d", "6")
    assert relay(*command) == 0
    assert [one["outcome"] for one in rows(tmp_path)] == ["success", "early_release"]
    assert "keyboard as holder_0" in (tmp_path / "report.html").read_text()
    assert not pygame.display.get_init()


def test_a_person_answers_only_the_roles_question_beside_a_model(keys, tiny, tmp_path):
    keys("n", "space", "y")
    vlm = VLMOptions(frame_size=64, dtype="float32")
    partners = (f"traveller_0={tiny}", "always-no")
    run = play.play(play.Play("holder_0", partners, 1, True, MAP, tmp_path, vlm=vlm))
    [row] = run.rows()
    own = [one for one in row["decisions"] if one["role"] == "holder_0"]
    assert [(one["step"], one["choice"]) for one in own] == [(1, 0), (2, 0), (3, 1)]
    assert any("margin" in one for one in row["decisions"] if one["role"] == "traveller_0")
    assert run.options["agent"]["holder_1"] == "always-no"


@pytest.mark.parametrize("world", ["recall", "tmaze", "signalling"])
def test_every_world_is_played_and_nothing_is_written_unasked(keys, tmp_path, monkeypatch, world):
    monkeypatch.chdir(tmp_path)
    seen = keys("left", "right")
    assert relay("play", "--world", world) == 0
    assert len(seen) == 3
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [("--role pilot", "pilot"), ("--agent holder_0=timer", "which you play"), ("", "no display")],
)
def test_bad_input_is_refused_before_a_window_opens(monkeypatch, capsys, flags, cause):
    monkeypatch.setattr(play, "has_display", lambda: False)
    assert relay("play", *flags.split()) == 2
    assert cause in capsys.readouterr().err


def test_every_option_has_a_key():
    keys = keyboard.bindings(["go left", "left again", "odd"])
    assert (keys[pygame.K_LEFT], keys[pygame.K_2], keys[pygame.K_3]) == (0, 1, 2)


@pytest.mark.parametrize("render_mode", [None, "human"])
def test_the_manual_policy_follows_pettingzoo(keys, render_mode):
    env = relay_chain_v0.env(MAP, render_mode=render_mode)
    env.reset()
    policy = relay_chain_v0.ManualPolicy(env, agent_id=2)
    assert policy(None, "traveller_0") == 0
    if render_mode is None:
        assert np.array_equal(screen()[:528], env.unwrapped.view("traveller_0").pixels(528))
    for name in ("right", "w", "backspace", "escape"):
        pygame.event.post(press(name))
    for _ in range(3):
        env.step(policy(None, policy.agent) if env.agent_selection == policy.agent else 0)
    assert env.unwrapped.position("traveller_0") == (1, 1)
    assert [policy(None, policy.agent) for _ in range(2)] == [1, 0]
    assert env.unwrapped.position("traveller_0") == (1, 0)
    with pytest.raises(InputError, match="holder_0"):
        policy(None, "holder_0")
    with pytest.raises(SystemExit):
        policy(None, policy.agent)
    assert not pygame.display.get_init()


def test_each_panel_of_the_overview_has_its_own_caption(keys):
    world = relay_env.episodes(1)[0].start()
    own = {role: world.view(role) for role in world.agents}
    Window("", 0).show(overview(world.view("holder_0", fog=False), own, 128))
    panels = np.split(screen()[:, -128:], 3)
    for panel, view in zip(panels, own.values(), strict=True):
        assert np.array_equal(panel[:-CAPTION], view.pixels(128))
    assert len({panel[-CAPTION:].tobytes() for panel in panels}) == 3


def test_triton_which_torch_loads_late_still_imports_after_a_window():
    if not find_spec("triton"):
        pytest.skip("triton is not installed")
    code = (
        "import numpy; from relay_env.window import Window;"
        "Window('', 0).show(numpy.zeros((8, 8, 3), 'uint8')); import triton"
    )
    kept = {name: value for name, value in os.environ.items() if not name.startswith("SDL_")}
    subprocess.run(
        [sys.executable, "-c", code], env=kept | {"SDL_VIDEODRIVER": "offscreen"}, check=True
    )
