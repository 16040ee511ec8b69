"""PettingZoo's own games through `rollout`, `train` and `probe`, against PettingZoo's own loop."""

import pickle
import zlib
from functools import partial

import pytest
from mpe2 import simple_speaker_listener_v4
from pettingzoo.classic import chess_v6, connect_four_v3, go_v6, rps_v2, tictactoe_v3

from probes import ProbeSet
from relay_env import Label, WorldSpec
from tests.relay_cli.test_commands import relay, rows


def described(make, **parts):
    def is_odd(env, role):
        return role in env.agents and zlib.crc32(pickle.dumps(env.observe(role))) % 2

    return WorldSpec(make, labels={"odd": Label("its view's checksum is odd", is_odd)}, **parts)


NOUGHTS = described(partial(tictactoe_v3.env, screen_height=60))
FOUR = described(partial(connect_four_v3.env, screen_scaling=1), max_steps=12)
CHESS = described(partial(chess_v6.env, screen_height=32), max_steps=4)
GO = described(partial(go_v6.env, board_size=3, screen_height=40), max_steps=8)
HANDS = described(partial(rps_v2.env, max_cycles=3, screen_height=40))
TALK = described(partial(simple_speaker_listener_v4.env, max_cycles=3))


@pytest.mark.parametrize("name", ["NOUGHTS", "FOUR", "CHESS", "GO", "HANDS", "TALK"])
def test_a_game_is_trained_played_and_probed(name, tmp_path, monkeypatch):
    for constant, value in (("ROLLOUT", 4), ("WORLDS", 2)):
        monkeypatch.setattr(f"train.ppo.{constant}", value)
    monkeypatch.setattr("eval.studies.training.ppo.WORLDS", 2)
    monkeypatch.setattr("train.vector._SAMPLE", 16)
    monkeypatch.chdir(tmp_path)
    spec = globals()[name]
    role = spec.roles[-1]
    world = ["--world", f"tests.relay_cli.test_pettingzoo_games:{name}", "--role", role]
    sizes = ["--steps", 8, "--width", 8, "--episodes", 1]
    assert relay("train", "ppo", *world, *sizes, "--out", "ppo") == 0
    assert relay("rollout", *world, "--agent", "ppo", "--episodes", 2, "--out", "played") == 0
    for row in rows(tmp_path / "played"):
        env, total, joints = spec.make(), 0.0, iter(row["actions"])
        env.reset(seed=row["family"] % 2**31)
        for agent in env.agent_iter():
            seen, reward, terminated, truncated, _ = env.last()
            total += reward * (agent == role)
            if terminated or truncated:
                env.step(None)
            elif joint := next(joints, None):
                action = joint[env.possible_agents.index(agent)]
                assert not isinstance(seen, dict) or seen["action_mask"][action]
                env.step(action)
            else:
                break
        assert (row["outcome"] == "step_limit") == bool(env.agents) and not list(joints)
        assert row["return"] == pytest.approx(total)
    assert 'id="viewer"' in (tmp_path / "played/report.html").read_text()
    probe = ["--label", "odd", "--method", "mean-difference", "--episodes", 12, "--out", "probes"]
    assert relay("probe", *world, "--agent", "ppo", *probe) == 0
    assert list(ProbeSet.load("probes").top) == ["latent"]
