"""What a user is told after each fault. tests/relay_runs/test_faults.py checks what is kept."""

import errno
import os
import socket
from unittest.mock import Mock

import numpy as np
import pytest
from huggingface_hub import constants, errors
from safetensors.numpy import save_file

from agents.checkpoint import FILE_NAME, save_checkpoint
from agents.recurrent import Architecture, Policy
from probes import Activations, fit
from relay_runs.folder import locked
from tests.relay_cli.test_commands import relay, rows


@pytest.mark.parametrize(
    ("fault", "status", "advice"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), 1, "free some space"),
        (KeyboardInterrupt(), 130, "the same command resumes it"),
    ],
)
def test_a_full_disk_or_ctrl_c_says_how_to_go_on(
    tmp_path, monkeypatch, capsys, fault, status, advice
):
    command = ["rollout", "--episodes", 6, "--batch-size", 2, "--out", tmp_path]
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", Mock(side_effect=[None, None, fault]))
        assert relay(*command) == status
    assert advice in capsys.readouterr().err
    saved = rows(tmp_path)
    assert relay(*command) == 0
    assert rows(tmp_path)[:4] == saved
    assert len(rows(tmp_path)) == len({row["episode"] for row in rows(tmp_path)}) == 6


@pytest.mark.parametrize("flags", [[], ["--shard", "1/2"]])
def test_a_second_command_on_a_folder_is_told_to_wait(tmp_path, capsys, flags):
    with locked(tmp_path):
        assert relay("rollout", "--out", tmp_path, *flags) == 2
    assert "another process is writing" in capsys.readouterr().err


def probe_set(file):
    values = np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32)
    fit(Activations({"s": values}, np.arange(16) % 2 == 0, np.arange(16) // 2)).save(file)


def checkpoint(file):
    save_checkpoint(file, Policy(Architecture("gru", (11, 11, 1), (3,), 6)).checkpoint())


def foreign(file):
    save_file({"weight": np.zeros(3)}, file)


@pytest.mark.parametrize(
    ("name", "command", "own", "other"),
    [
        ("probes.safetensors", ["steer", "--agent", "oracle", "--probes"], probe_set, checkpoint),
        (FILE_NAME, ["rollout", "--agent"], checkpoint, probe_set),
    ],
)
def test_a_truncated_or_foreign_file_is_named_with_the_remedy(
    tmp_path, capsys, name, command, own, other
):
    file = tmp_path / name

    def refusal():
        assert relay(*command, tmp_path, "--out", tmp_path / "run") == 2
        assert not (tmp_path / "run").exists()
        said = capsys.readouterr().err
        assert str(file) in said
        return said

    own(file)
    whole = file.read_bytes()
    for length in (0, 5, 100, len(whole) - 1):
        file.write_bytes(whole[:length])
        assert "Copy it again" in refusal()
    for write in (other, foreign):
        write(file)
        assert "Name the folder of the run" in refusal()


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (errors.GatedRepoError("403", response=Mock()), "gated. Ask for access"),
        (errors.RepositoryNotFoundError("404", response=Mock()), "Check the name"),
        (errors.LocalEntryNotFoundError("offline"), "hf download lab/model"),
    ],
)
def test_a_gated_or_missing_model_says_what_to_do(tmp_path, monkeypatch, capsys, error, advice):
    monkeypatch.setattr(socket, "getaddrinfo", Mock(side_effect=AssertionError("no network")))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("transformers.utils.hub.hf_hub_download", Mock(side_effect=error))
    assert relay("rollout", "--agent", "lab/model", "--out", tmp_path / "run") == 2
    assert advice in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
