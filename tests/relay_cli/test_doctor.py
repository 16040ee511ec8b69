"""`relay doctor` and the choice of threads, on machines that the tests describe."""

import os
import sys

import psutil
import pytest
import torch

from relay_cli import doctor
from relay_cli import main as entry
from relay_runs import hardware


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def describe(loads, quota="max 100000", own=range(8), physical=8):
        (tmp_path / "cpu.max").write_text(quota)
        monkeypatch.setattr(hardware, "_QUOTA", tmp_path / "cpu.max")
        monkeypatch.setattr(psutil, "cpu_percent", lambda *_, **__: loads)
        monkeypatch.setattr(psutil, "cpu_count", lambda **_: physical)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(own), raising=False)
        monkeypatch.setattr(os, "environ", {"PATH": str(tmp_path)})

    return describe


@pytest.mark.parametrize(
    ("described", "threads"),
    [
        ({"loads": [2] * 8}, None),
        ({"loads": [100] * 5 + [0] * 3}, "3"),
        ({"loads": [100] * 8}, "1"),
        ({"loads": [0] * 8, "quota": "200000 100000"}, "2"),
        ({"loads": [100] * 4 + [0] * 4, "own": [4, 5]}, None),
        ({"loads": [100] * 2 + [0] * 6, "physical": 4}, None),
    ],
)
def test_a_command_takes_only_the_cores_that_are_free(machine, monkeypatch, described, threads):
    machine(**described)
    monkeypatch.delitem(sys.modules, "numpy")
    entry._choose_threads()
    assert os.environ.get("OMP_NUM_THREADS") == threads
    os.environ["OMP_NUM_THREADS"] = "7"
    entry._choose_threads()
    assert os.environ["OMP_NUM_THREADS"] == "7"


def test_a_sound_machine_has_a_line_for_each_topic(machine, monkeypatch, capsys):
    machine([0] * 8)
    monkeypatch.setattr(doctor, "requires", lambda _: ["numpy>=1", "absent; extra == 'dev'"])
    assert entry.main(["doctor"]) == 0
    topics = [line.split()[0] for line in capsys.readouterr().out.splitlines() if line[0] != " "]
    assert topics == ["driver", "torch", "devices", "dtype", "threads", "models", "packages"]


def test_each_fault_is_named_with_its_remedy(machine, tmp_path, monkeypatch, capsys):
    machine([100] * 8)
    os.environ |= {"OMP_NUM_THREADS": "4", "CUDA_VISIBLE_DEVICES": "0"}
    monkeypatch.setattr(doctor, "_driver", lambda: [["NVIDIA H100", "81559 MiB", "535.54"]])
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: None)
    monkeypatch.setattr(doctor, "requires", lambda _: ["numpy>=99", "absent>=1"])
    (tmp_path / "pygame-2.6.dist-info").mkdir()
    (tmp_path / "pygame-2.6.dist-info" / "METADATA").write_text("Name: pygame\nVersion: 2.6\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert entry.main(["doctor"]) == 1
    printed = capsys.readouterr().out
    said = ("535.54", "cannot use this machine's NVIDIA H100", "Lower OMP_NUM_THREADS")
    said += ("pip uninstall pygame pygame-ce", "pip install 'numpy>=99'", "absent is not installed")
    assert [words for words in said if words not in printed] == []


def test_the_doctor_runs_where_other_commands_refuse(tmp_path, monkeypatch, capsys):
    (tmp_path / "train.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "train", raising=False)
    assert entry.main(["doctor"]) == 1
    assert "train.py hides relay-chain's package" in capsys.readouterr().out
