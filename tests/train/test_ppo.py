import numpy as np
import pytest
import torch
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy

import agents
import relay_env
from agents.checkpoint import load_checkpoint, save_checkpoint
from agents.sb3 import from_checkpoint
from relay_env.chain.partners import RoleBatch
from relay_env.recall.batch import RecallBatch
from train import ppo
from train.ppo import train
from train.recipes import Recipe


def test_a_holder_learns_to_find_its_lever_and_let_go_in_time():
    *_, (row, checkpoint) = train(RoleBatch(64), Recipe(steps=300_000))
    episodes = relay_env.episodes(60, split="validation")[::2]
    trained, idle = (
        np.mean([one["return"] for one in agents.run({"holder_0": agent}, episodes, batch_size=30)])
        for agent in (from_checkpoint(checkpoint, "ppo"), agents.load("always-no"))
    )
    assert row["success"] > 0.9 and trained > idle + 0.1


@pytest.mark.parametrize("recurrent", [False, True])
def test_resuming_from_a_file_changes_no_weight(recurrent, tmp_path, monkeypatch):
    monkeypatch.setattr(ppo, "UPDATES", 2)
    recipe = Recipe(steps=600, recurrent=recurrent, width=8)
    whole = list(train(RecallBatch(4), recipe, seed=1))
    assert [row["step"] for row, _ in whole] == [256, 512, 640]
    save_checkpoint(tmp_path / "file", whole[0][1])
    rest = list(train(RecallBatch(4), recipe, 1, load_checkpoint(tmp_path / "file")))
    assert [row for row, _ in rest] == [row for row, _ in whole[1:]]
    for name, weight in whole[-1][1].weights.items():
        assert torch.equal(weight, rest[-1][1].weights[name])
        assert not torch.equal(weight, whole[0][1].weights[name])


@pytest.mark.parametrize("later_start", [0, 1])
def test_whole_sequences_give_what_stepping_gives(later_start):
    torch.manual_seed(0)
    starts = torch.tensor([[1.0, 0, 0, 0], [0, 0, later_start, 0], [1, 0, 0, 0]]).ravel()
    arguments = torch.randn(12, 5), (torch.randn(1, 3, 6), torch.randn(1, 3, 6)), starts
    lstm = torch.nn.LSTM(5, 6)
    torch.testing.assert_close(
        ppo._WholeSequences._process_sequence(*arguments, lstm),
        RecurrentActorCriticPolicy._process_sequence(*arguments, lstm),
    )
