import json
import os
import signal
import subprocess
import sys
import time

import pytest

from eval.card import Card, CaseOptions, RunOptions, card
from eval.core.options import stored
from eval.studies.card.dataset import Dataset, dataset
from eval.studies.card.items import case_item
from eval.studies.card.options import CONTROLS
from eval.studies.card.recordings import case_recordings, recording_names
from relay_cli import workers
from relay_cli.workers import resources
from relay_env.chain.cases import cases
from relay_runs import hardware
from relay_runs.locks import holding
from relay_runs.shards import as_shard, running
from tests.planted import Planted
from tests.relay_cli.test_commands import relay

ROLLOUT = ["rollout", "--agent", "random", "--episodes", "12", "--batch-size", "2"]


def contents(folder, *patterns):
    files = (file for pattern in patterns for file in folder.rglob(pattern))
    return {file.relative_to(folder): file.read_bytes() for file in files}


def results(folder):
    config = json.loads((folder / "config.json").read_text())
    del config["command_line"], config["working_folder"]
    return {**contents(folder, "*.jsonl", "summary.json"), "config": config}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    out = tmp_path_factory.mktemp("alone")
    assert relay(*ROLLOUT, "--out", out) == 0
    return results(out)


def test_shards_run_in_turn_and_the_last_writes_the_report(alone, tmp_path, capsys):
    for index, rows in ((3, 4), (1, 8), (2, 12)):
        assert not (tmp_path / "report.html").exists()
        assert relay(*ROLLOUT, "--out", tmp_path, "--shard", f"{index}/3") == 0
        assert len((tmp_path / "rows.jsonl").read_bytes().splitlines()) == rows
    assert "Shard 1/3 is done. Rows left to the others: 4." in capsys.readouterr().err
    assert results(tmp_path) == alone


def test_workers_give_the_same_files_beside_a_users_own_modules(
    alone, tmp_path, monkeypatch, capfd
):
    (tmp_path / "relay_cli.py").write_text("raise SystemExit('the wrong module')")
    monkeypatch.chdir(tmp_path)
    assert relay(*ROLLOUT, "--out", "run", "--workers", 2) == 0
    assert results(tmp_path / "run") == alone
    printed = capfd.readouterr()
    assert (printed.out.count("Report: "), printed.err.count("Run folder: ")) == (1, 1)


@pytest.mark.parametrize(("batches", "started"), [(1, 1), (3, 3), (5000, 8)])
def test_no_more_workers_start_than_there_are_batches_and_cores(monkeypatch, batches, started):
    """The first worker finds the batches and finishes them, while the others are still starting."""
    indexes = []

    def start(command, arguments, index, count):
        indexes.append(index)
        first = f"printf '\\0demand %s\\n' {batches} 0 >&2"
        script = "exec sleep 600" if index else first
        return subprocess.Popen(["sh", "-c", script], stderr=subprocess.PIPE, text=True)

    monkeypatch.setattr(hardware, "cores", lambda: 2)
    monkeypatch.setattr(workers, "_start", start)
    assert workers.run_workers("rollout", [], 4096) == 0
    assert indexes == list(range(started))


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_workers_end_with_their_parent(tmp_path, sent, status):
    command = [sys.executable, "-m", "relay_cli", "rollout", "--episodes", "5000", "--workers", "2"]
    with subprocess.Popen(
        [*command, "--out", tmp_path],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        while not (tmp_path / "rows.jsonl").exists():
            assert parent.poll() is None
            time.sleep(0.05)
        parent.send_signal(sent)
        said = parent.stderr.read()
    assert parent.returncode == status
    assert ("the same command resumes it" in said) == (sent == signal.SIGINT)
    while running(tmp_path):
        time.sleep(0.05)
    assert len((tmp_path / "rows.jsonl").read_bytes().splitlines()) < 5000


def test_card_and_its_controls_merge_to_the_same_files(tmp_path):
    def options(name):
        run = RunOptions(tmp_path / name, batch_size=5)
        small = {"cases": CaseOptions(bases=2), "probe_seeds": (42,), "contrast": "state"}
        return Card("planted", controls=("removal",), run=run, **small)

    card(options("alone"), agent=Planted(routing=6))
    for index in (2, 1):
        with as_shard(index, 2) as shard:
            card(options("shards"), agent=Planted(routing=6))
            shard.merge()
    alone, shards = (contents(tmp_path / one, "*.json*") for one in ("alone", "shards"))
    assert {str(file) for file in alone} >= {"rows.jsonl", "controls.jsonl", "audit.json"}
    assert shards == alone

    # A recording and a probe set that were deleted are made again, though later ones are there.
    gone = [*(tmp_path / "alone").glob("**/belief*/*.safetensors")][:1]
    gone.append(tmp_path / "alone" / "probes" / "belief-42.safetensors")
    before = [file.read_bytes() for file in gone]
    for file in gone:
        file.unlink()
    card(options("alone"), agent=Planted(routing=6))
    assert [file.read_bytes() for file in gone] == before


def test_recordings_are_named_as_they_are_made():
    options = stored(Card("planted", controls=CONTROLS, control_bases=1, captions="paper"))
    for item in (case_item(case, options) for case in cases(0, 2)[:4]):
        assert recording_names(item, options) == list(case_recordings(Planted(), item, options))


def test_the_dataset_is_listed_once_all_shards_have_written_theirs(tmp_path):
    def write(name):
        dataset(Dataset(1, 44, CaseOptions(bases=1), RunOptions(tmp_path / name, batch_size=8)))

    write("alone")
    for index in (2, 1):
        assert not list(tmp_path.glob("shards/*/metadata.jsonl"))
        with as_shard(index, 2) as shard:
            write("shards")
            shard.merge()
    alone, shards = (contents(tmp_path / one, "*.jsonl", "*.png") for one in ("alone", "shards"))
    assert shards == alone


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        ("4,5,6,7", ["4,7", "5", "6"]),
        ("GPU-a, GPU-b", ["GPU-a", "GPU-b", "GPU-a"]),
        ("-1", [None] * 3),
    ],
)
def test_each_worker_gets_its_share_of_threads_and_gpus(monkeypatch, visible, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(hardware, "threads", lambda: 8)
    shares = [resources(index, 3) for index in range(3)]
    assert [one["OMP_NUM_THREADS"] for one in shares] == ["3", "3", "2"]
    assert [one.get("CUDA_VISIBLE_DEVICES") for one in shares] == expected
    assert "CUDA_VISIBLE_DEVICES" not in resources(0, 3, ["--device", "cuda:1"])
    assert RunOptions().batch_size == (128 if expected[0] else 8)


@pytest.mark.parametrize(
    ("visible", "count", "expected"),
    [
        (None, 3, ["MIG-a1", "MIG-a2", "1"]),
        ("0", 3, ["MIG-a1", "MIG-a2", "MIG-a1"]),
        ("MIG-a2,MIG-a1", 1, ["MIG-a2"]),
    ],
)
def test_each_worker_gets_one_mig_slice(tmp_path, monkeypatch, visible, count, expected):
    listing = """GPU 0: NVIDIA H100 80GB HBM3 (UUID: GPU-a)
  MIG 3g.40gb     Device  0: (UUID: MIG-a1)
  MIG 3g.40gb     Device  1: (UUID: MIG-a2)
GPU 1: NVIDIA H100 80GB HBM3 (UUID: GPU-b)"""
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{listing}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(hardware, "_installed", hardware._installed.__wrapped__)
    assert [resources(index, count)["CUDA_VISIBLE_DEVICES"] for index in range(count)] == expected


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """An sbatch that only takes the script, and an srun that only starts the task."""
    tools = {
        "sbatch": f'grep -q partition=nowhere "$1" && echo invalid partition >&2 && exit 1\n'
        f'cp "$1" {tmp_path}/job.sh; env > {tmp_path}/env; echo Submitted batch job 7',
        "srun": 'while [ "${1#--}" != "$1" ]; do [ "$1" = --output ] && shift; shift; done\n'
        'exec "$@"',
        "scontrol": f'echo "$@" >> {tmp_path}/scontrol.log',
    }
    (tmp_path / "bin").mkdir()
    for name, text in tools.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")

    def start(task):
        ids = {"SLURM_JOB_ID": "7", "SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": str(task)}
        # The script's shell gives way to the task, so that a signal reaches it.
        script = (tmp_path / "job.sh").read_text().replace("\nsrun", "\nexec srun")
        return subprocess.Popen(["bash", "-c", script], env=os.environ | ids)

    return start


def test_jobs_are_named_and_throttled_and_inherit_nothing_of_the_job_that_submits_them(
    cluster, tmp_path, monkeypatch
):
    ours = {"SLURM_JOB_ID": "3", "SLURM_MEM_PER_CPU": "1", "SLURM_CPU_BIND": "quiet"}
    settings = {"SLURM_CONF": "/etc/other.conf", "SBATCH_ACCOUNT": "lab"}
    for name, value in (ours | settings).items():
        monkeypatch.setenv(name, value)
    assert (
        relay(*ROLLOUT, "--out", tmp_path / "big", "--slurm", "--workers", 5, "--at-once", 2) == 0
    )
    lines = set((tmp_path / "job.sh").read_text().splitlines())
    assert {"#SBATCH --array=0-4%2", "#SBATCH --job-name=relay-rollout-big"} <= lines
    passed = {line.partition("=")[0] for line in (tmp_path / "env").read_text().splitlines()}
    assert passed & {*ours, *settings} == set(settings) and os.environ["SLURM_JOB_ID"] == "3"


def test_slurm_jobs_carry_the_flags_and_are_cancelled_and_requeued(
    alone, cluster, tmp_path, capsys
):
    out = tmp_path / "a run"
    flags = ["--partition", "big", "--gpus", 2, "--time-limit", 90, "--sbatch", "mem=8G"]
    assert relay(*ROLLOUT, "--out", out, "--slurm", "--workers", 2, *flags, "exclusive") == 0
    assert "scancel 7" in capsys.readouterr().err
    lines = set((tmp_path / "job.sh").read_text().splitlines())
    wanted = "array=0-1%2 partition=big gpus-per-node=2 time=90 mem=8G exclusive requeue"
    assert {f"#SBATCH --{one}" for one in wanted.split()} <= lines

    def stopped(task, sent):
        with cluster(task) as job:
            while not list(out.glob(f".shards/{1 - task}-of-2.started")):
                assert job.poll() is None
                time.sleep(0.005)
            job.send_signal(sent)
        return job.returncode

    with holding(out / ".shards" / "rows.table", wait=True):  # so that no job ends by itself
        assert stopped(1, signal.SIGTERM) == -signal.SIGTERM  # scancel
        stopped(0, signal.SIGUSR2)  # SLURM's warning that the time is nearly up
    assert (tmp_path / "scontrol.log").read_text() == "requeue 7_0\n"
    assert cluster(0).wait() == 0  # and it takes over the cancelled job's share
    assert results(out) == alone
    assert "slurm" not in json.loads((out / "config.json").read_text())["options"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--shard 3/2", "I/N"),
        ("--shard 0/0", "I/N"),
        ("--shard half", "I/N"),
        ("--workers 0", "workers"),
        ("--workers 2 --shard 1/2", "leave out --shard"),
        ("--gpus 1", "add --slurm"),
        ("--slurm", "needs --out"),
        ("--slurm --out run --sbatch =1", "NAME=VALUE"),
        ("--slurm --out run --partition nowhere", "SLURM refused the jobs: invalid partition"),
    ],
)
def test_bad_launch_flags_name_the_cause(cluster, tmp_path, monkeypatch, capsys, flags, cause):
    monkeypatch.chdir(tmp_path)
    assert relay("rollout", *flags.split()) == 2
    assert cause in " ".join(capsys.readouterr().err.split())


def test_slurm_is_refused_where_there_is_none(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert relay("rollout", "--slurm", "--out", tmp_path / "run") == 2
    assert "no srun" in capsys.readouterr().err
