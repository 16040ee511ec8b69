"""PettingZoo's own conformance tests, and its registry."""

import random
from functools import partial
from types import SimpleNamespace

import pettingzoo
import pytest
from pettingzoo import test as conformance

import relay_env
from tests.relay_env.play import KINDS, MAP, ROLES

# They advise on style: text is no array, and a frame is not of the size they expect.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pettingzoo")


@pytest.fixture(params=KINDS)
def forms(request):
    random.seed(0)
    arguments = {"obs": request.param, "frame_size": 44}
    return SimpleNamespace(
        env=partial(relay_env.env, **arguments),
        parallel_env=partial(relay_env.parallel_env, **arguments),
    )


def test_api(forms):
    conformance.api_test(forms.env(), num_cycles=100)


def test_parallel_api(forms):
    conformance.parallel_api_test(forms.parallel_env(), num_cycles=100)


def test_seed(forms):
    conformance.seed_test(forms.env, num_cycles=50)


def test_parallel_seed(forms):
    conformance.parallel_seed_test(forms.parallel_env, num_cycles=50)


def test_state(forms):
    conformance.state_test(forms.env(), forms.parallel_env())


def test_render(forms, dummy_display):
    conformance.render_test(forms.env)


def test_max_cycles(forms):
    # It plays at random and wants no early end, so no lever or gate is within its four steps.
    far = "1....a#2....b#.\n3.....A......BG"
    conformance.max_cycles_test(
        SimpleNamespace(
            env=partial(forms.env, far, frame_size=60),
            parallel_env=partial(forms.parallel_env, far, frame_size=60),
        )
    )


def test_bombardment(forms):
    conformance.bombardment_test(forms.env(), cycles=50)


def test_pixel_observations_can_be_saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    conformance.test_save_obs(relay_env.env(obs="pixels"))
    assert sorted(path.stem for path in tmp_path.rglob("*.png")) == list(ROLES)


@pytest.mark.parametrize(
    ("form", "base"), [("aec", pettingzoo.AECEnv), ("parallel", pettingzoo.ParallelEnv)]
)
def test_the_registry_passes_arguments_on(form, base):
    env = pettingzoo.make(form, "relay_chain_v0", layout=MAP, max_cycles=7)
    env.reset()
    assert isinstance(env, base)
    assert (str(env.unwrapped.layout), env.unwrapped.max_cycles) == (MAP, 7)


def test_assigning_max_cycles_moves_the_time_out():
    env = relay_env.parallel_env()
    env.max_cycles = 1
    env.reset(seed=0)
    assert all(env.step(dict.fromkeys(ROLES, 0))[3].values())
