import numpy as np
import pytest
import torch

import relay_env
import train.imitation
from agents.checkpoint import load_checkpoint
from agents.recurrent import Architecture, Policy
from relay_env import InputError
from train.imitation import demonstrate, imitate
from train.recipes import Schedule

EPISODES = relay_env.episodes(12, world="tmaze3", split="fit")


def test_demonstrations_replay_with_each_frame_stored_once():
    shown = demonstrate(EPISODES, "walker_0")
    assert len(shown.frames.unique(dim=0)) == len(shown.frames)
    taken = shown.take(np.array([7, 2]))
    for column, episode in enumerate((EPISODES[7], EPISODES[2])):
        world = episode.start()
        for index, action in zip(taken.index[:, column], taken.actions[:, column], strict=True):
            if action >= 0:
                np.testing.assert_array_equal(taken.frames[index], world.view("walker_0").array)
                info = world.step({"walker_0": int(action)})[4]
        assert info["walker_0"]["outcome"] == "success"


def test_a_stopped_run_ends_with_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(train.imitation, "_SAVE_EVERY", 7)
    shown = demonstrate(EPISODES, "walker_0")

    def training(name):
        policy = Policy(Architecture.for_world("lstm", EPISODES[0].make(), "walker_0"))
        return imitate(policy, shown, Schedule(12, 5), tmp_path / name)

    list(training("whole"))
    assert next(training("cut"))["step"] == 10
    assert not (tmp_path / "cut").exists()
    assert load_checkpoint(tmp_path / "unfinished-cut").progress == {"step": 7}
    batches = []
    take = type(shown).take
    monkeypatch.setattr(type(shown), "take", lambda *given: batches.append(1) or take(*given))
    list(training("cut"))
    assert len(batches) == 5
    whole, cut = (load_checkpoint(tmp_path / name).weights for name in ("whole", "cut"))
    assert all(torch.equal(whole[name], cut[name]) for name in whole)


@pytest.mark.parametrize("bad", [{"updates": 0}, {"learning_rate": float("nan")}])
def test_a_bad_schedule_is_named(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        Schedule(**bad)
